#include "Input/Normalize/Normalize.h"
#include "Input/Normalize/Scatter.h"
#include "Input/Normalize/Simplify.h"
#include "Numerics/Formats/Format.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

namespace mlir::spirv_ext {

/// As a slice inserted into a tensor of padding. Negative padding crops.
static void decomposePad(tensor::PadOp op) {
  TensorBuilder b(op);
  Indices sizes, starts, kept, offsets;
  bool crops = false;
  for (auto [mixedLow, size, mixedHigh] :
       llvm::zip_equal(op.getMixedLowPad(), b.sizesOf(op.getSource()),
                       op.getMixedHighPad())) {
    Int low = b.indexOf(mixedLow), high = b.indexOf(mixedHigh);
    sizes.push_back(low + size + high);
    if (((low >= 0) & (high >= 0)).is(true)) {
      starts.push_back(0);
      kept.push_back(size);
      offsets.push_back(low);
      continue;
    }
    crops = true;
    starts.push_back(min(max(-low, 0), size));
    kept.push_back(max(size + min(high, 0) - starts.back(), 0));
    offsets.push_back(min(max(low, 0), sizes.back()));
  }
  Value padding =
      b.tabulate(sizes, op.getType().getElementType(), [&](const Indices &at) {
        return b.call(op.getRegion().front(), b.valuesOf(at));
      });
  Value source = crops ? b.slice(op.getSource(), starts, kept) : op.getSource();
  b.replace(op, b.castTo(op.getType(), b.insert(source, padding, offsets)));
}

static void decomposeConcat(tensor::ConcatOp op) {
  TensorBuilder b(op);
  unsigned dim = op.getDim();
  auto shapes = llvm::map_to_vector(
      op.getInputs(), [&](Value input) { return b.sizesOf(input); });
  Indices sizes = shapes.front(), offsets = {0};
  for (const Indices &shape : llvm::drop_begin(shapes)) {
    b.requireEqual(
        without(shapes.front(), dim), without(shape, dim),
        "the inputs of 'tensor.concat' must agree in their other sizes");
    offsets.push_back(sizes[dim]);
    sizes[dim] = sizes[dim] + shape[dim];
  }
  Value whole = b.unread(sizes, op.getType().getElementType());
  for (auto [input, offset] : llvm::zip_equal(op.getInputs(), offsets))
    whole = b.insert(input, whole, with(Indices(sizes.size(), 0), dim, offset));
  b.replace(op, b.castTo(op.getType(), whole));
}

/// Whether `size` is plainly made of the sizes of tensors, and so is not -1.
static bool isMadeOfSizes(Value size, int depth = 6) {
  if (std::optional<int64_t> known = getConstantIntValue(size))
    return *known >= 0;
  Operation *op = size.getDefiningOp();
  if (isa_and_present<arith::IndexCastOp, arith::ExtSIOp, arith::AddIOp,
                      arith::MulIOp, arith::DivSIOp, arith::DivUIOp,
                      arith::FloorDivSIOp>(op))
    return depth > 0 && llvm::all_of(op->getOperands(), [&](Value operand) {
             return isMadeOfSizes(operand, depth - 1);
           });
  return isa_and_present<tensor::DimOp>(op);
}

/// The sizes of the result, in which -1 stands for what the others leave.
static Indices reshapedSizes(TensorBuilder &b, tensor::ReshapeOp op) {
  Indices sizes;
  SmallVector<Bool> isOpen;
  Int others = 1;
  for (auto [dim, size] :
       llvm::enumerate(cast<ShapedType>(op.getType()).getShape())) {
    Value listed = ShapedType::isStatic(size)
                       ? b.valueOf(size)
                       : knownElement(b, op.getShape(), dim);
    listed = listed ? listed : b.extract(op.getShape(), Int(dim));
    sizes.push_back(b.indexOf(listed));
    isOpen.push_back(isMadeOfSizes(listed) ? Bool(false) : sizes.back() == -1);
    others = others * select(isOpen.back(), 1, sizes.back());
  }
  Int rest = product(b.sizesOf(op.getSource()));
  rest = rest / max(others, 1);
  for (auto [size, open] : llvm::zip_equal(sizes, isOpen))
    size = select(open, rest, size);
  return sizes;
}

/// As a collapse to one dimension and an expansion from it.
static void decomposeReshape(tensor::ReshapeOp op) {
  TensorBuilder b(op);
  auto type = cast<RankedTensorType>(op.getType());
  SmallVector<OpFoldResult> sizes;
  for (auto [dim, size] : llvm::enumerate(reshapedSizes(b, op)))
    sizes.push_back(type.isDynamicDim(dim) ? OpFoldResult(b.valueOf(size))
                                           : b.getIndexAttr(size.literal));

  auto flatType = [](RankedTensorType type) {
    return type.clone(type.hasStaticShape() ? type.getNumElements()
                                            : ShapedType::kDynamic);
  };
  auto oneGroup = [](RankedTensorType type) {
    return SmallVector<ReassociationIndices>(
        type.getRank() != 0, llvm::to_vector<2>(llvm::seq(type.getRank())));
  };
  // Without dimensions, a tensor expands to the flat one and collapses from it.
  Value value = op.getSource();
  auto source = cast<RankedTensorType>(value.getType());
  if (source.getRank() == 0)
    value = tensor::ExpandShapeOp::create(b, flatType(source), value,
                                          oneGroup(source));
  else
    value = tensor::CollapseShapeOp::create(b, flatType(source), value,
                                            oneGroup(source));
  value = b.castTo(flatType(type), value);
  if (type.getRank() == 0)
    value = tensor::CollapseShapeOp::create(b, type, value, oneGroup(type));
  else
    value =
        tensor::ExpandShapeOp::create(b, type, value, oneGroup(type), sizes);
  b.replace(op, value);
}

static LogicalResult decomposePacking(Operation *op) {
  IRRewriter rewriter(op);
  auto pack = dyn_cast<linalg::PackOp>(op);
  bool isLowered =
      pack ? succeeded(linalg::lowerPack(rewriter, pack,
                                         /*lowerPadLikeWithInsertSlice=*/false))
           : succeeded(
                 linalg::lowerUnPack(rewriter, cast<linalg::UnPackOp>(op),
                                     /*lowerUnpadLikeWithExtractSlice=*/false));
  if (!isLowered)
    return op->emitOpError("needs tiles of a constant size");
  return success();
}

static LogicalResult decomposeSoftmax(linalg::SoftmaxOp op) {
  TensorBuilder b(op);
  auto type = cast<RankedTensorType>(op->getResultTypes()[0]);
  const Format *format = Format::of(type);
  if (!format || getElementTypeOrSelf(op.getInput()) != type.getElementType())
    return op.emitOpError(
        "needs one supported float type for its input and its output");
  // The steps need a zero, a sign, and a NaN for the maximum to start from.
  bool needsF32 = !format->hasNaN() || !format->isSigned();
  if (needsF32) {
    Value input = op.getInput();
    op.getInputMutable().assign(arith::ExtFOp::create(
        b, cast<ShapedType>(input.getType()).clone(b.getF32Type()), input));
    op.getOutputMutable().assign(b.empty(b.sizesOf(input), b.getF32Type()));
  }
  OpBuilder plain(op);
  Value result = op.decomposeOperation(plain)->front();
  if (needsF32)
    result = arith::TruncFOp::create(
        b, cast<ShapedType>(result.getType()).clone(type.getElementType()),
        result);
  b.replace(op, b.castTo(type, result));
  return success();
}

/// The dimensions of a tensor that the last ones of `windows` run along. The
/// indexed ones are there, with a size of 1, or else all left out.
static SmallVector<int64_t> windowDims(Value whole, Value windows,
                                       Value indices,
                                       ArrayRef<int64_t> indexed) {
  auto rank = [](Value tensor) {
    return cast<ShapedType>(tensor.getType()).getRank();
  };
  auto dims = llvm::to_vector(llvm::seq(rank(whole)));
  if (rank(windows) != rank(indices) - 1 + rank(whole))
    llvm::erase_if(
        dims, [&](int64_t dim) { return llvm::is_contained(indexed, dim); });
  return dims;
}

static void decomposeGather(tensor::GatherOp op) {
  TensorBuilder b(op);
  SmallVector<int64_t> window =
      windowDims(op.getSource(), op, op.getIndices(), op.getGatherDims());
  Indices whole = b.sizesOf(op.getSource()), sizes = b.sizesOf(op.getIndices());
  sizes.pop_back();
  unsigned batchRank = sizes.size();
  for (int64_t dim : window)
    sizes.push_back(llvm::is_contained(op.getGatherDims(), dim) ? 1
                                                                : whole[dim]);
  Value result =
      b.tabulate(sizes, op.getType().getElementType(), [&](const Indices &at) {
        Indices source(whole.size(), 0);
        for (auto [number, dim] : llvm::enumerate(window))
          source[dim] = at[batchRank + number];
        for (auto [number, dim] : llvm::enumerate(op.getGatherDims()))
          source[dim] = b.indexOf(b.extract(
              op.getIndices(), inserting(ArrayRef(at).take_front(batchRank),
                                         batchRank, number)));
        return b.extract(op.getSource(), source);
      });
  b.replace(op, b.castTo(op.getType(), result));
}

static void decomposeScatter(tensor::ScatterOp op) {
  TensorBuilder b(op);
  Indices batch = b.sizesOf(op.getIndices());
  batch.pop_back();
  b.requireEqual(
      batch, ArrayRef<Int>(b.sizesOf(op.getSource())).take_front(batch.size()),
      "'tensor.scatter' must have indices for each update");
  auto start = [&](const Indices &at, unsigned number) {
    return b.checkedIndexOf(
        b.extract(op.getIndices(), inserting(at, at.size(), number)));
  };
  Value result =
      emitScatter(b, {op.getSource(), op.getDest(),
                      windowDims(op.getDest(), op.getSource(), op.getIndices(),
                                 op.getScatterDims()),
                      llvm::to_vector(op.getScatterDims()), start});
  b.replace(op, b.castTo(op.getType(), result));
}

static void decomposeRank(tensor::RankOp op) {
  TensorBuilder b(op);
  b.replace(op, b.valueOf(op.getTensor().getType().getRank()));
}

/// As a choice among all sizes, unless it names one.
static void decomposeDim(tensor::DimOp op) {
  std::optional<int64_t> dim = op.getConstantIndex();
  if (dim && *dim >= 0 && *dim < op.getSource().getType().getRank())
    return;
  TensorBuilder b(op);
  Int chosen(b, b.valueOf(0));
  for (auto [number, size] : llvm::enumerate(b.sizesOf(op.getSource())))
    chosen = select(Int(b, op.getIndex()) == number, size, chosen);
  b.replace(op, chosen.value);
}

LogicalResult decomposeTensorOps(func::FuncOp function) {
  // First the ops that upstream decomposes, since they may leave the others.
  WalkResult walk = function.walk([&](Operation *op) -> WalkResult {
    if (op->getNumResults() == 0)
      return success();
    if (auto softmax = dyn_cast<linalg::SoftmaxOp>(op))
      return decomposeSoftmax(softmax);
    return isa<linalg::PackOp, linalg::UnPackOp>(op) ? decomposePacking(op)
                                                     : success();
  });
  if (walk.wasInterrupted())
    return failure();
  function.walk([](Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case<tensor::PadOp>(decomposePad)
        .Case<tensor::ConcatOp>(decomposeConcat)
        .Case<tensor::ReshapeOp>(decomposeReshape)
        .Case<tensor::GatherOp>(decomposeGather)
        .Case<tensor::ScatterOp>(decomposeScatter)
        .Case<tensor::RankOp>(decomposeRank)
        .Case<tensor::DimOp>(decomposeDim);
  });
  return success();
}

} // namespace mlir::spirv_ext
