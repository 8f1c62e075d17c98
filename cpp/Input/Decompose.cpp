#include "Input/Decompose.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

namespace mlir::spirv_ext {

/// As a slice inserted into a tensor of padding.
static void decomposePad(tensor::PadOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<OpFoldResult> sizes =
      tensor::getMixedSizes(b, op.getLoc(), op.getSource());
  SmallVector<Value> dynamicSizes;
  for (auto [dim, low, size, high] :
       llvm::enumerate(op.getMixedLowPad(), sizes, op.getMixedHighPad())) {
    auto value = [&](OpFoldResult index) {
      return getValueOrCreateConstantIndexOp(b, op.getLoc(), index);
    };
    if (op.getType().isDynamicDim(dim))
      dynamicSizes.push_back(arith::AddIOp::create(
          b, arith::AddIOp::create(b, value(low), value(size)), value(high)));
  }
  auto padding = tensor::GenerateOp::create(b, op.getType(), dynamicSizes);
  padding.getBody().takeBody(op.getRegion());
  op->replaceAllUsesWith(tensor::InsertSliceOp::create(
      b, op.getSource(), padding, op.getMixedLowPad(), sizes,
      SmallVector<OpFoldResult>(sizes.size(), b.getIndexAttr(1))));
  op.erase();
}

static void decomposeConcat(tensor::ConcatOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  for (Value input : op.getInputs().drop_front())
    for (int64_t dim = 0; dim < op.getRank(); ++dim)
      if (dim != int64_t(op.getDim()))
        cf::AssertOp::create(
            b,
            arith::CmpIOp::create(
                b, arith::CmpIPredicate::eq,
                tensor::DimOp::create(b, op.getInputs().front(), dim),
                tensor::DimOp::create(b, input, dim)),
            "the inputs of 'tensor.concat' must agree in their other sizes");
  op->replaceAllUsesWith(*op.decomposeOperation(b));
  op.erase();
}

/// As a collapse to one dimension and an expansion from it.
static LogicalResult decomposeReshape(tensor::ReshapeOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto type = cast<RankedTensorType>(op.getType());
  auto listed = op.getShape().getDefiningOp<tensor::FromElementsOp>();
  DenseIntElementsAttr known;
  matchPattern(op.getShape(), m_Constant(&known));
  if (!type.hasStaticShape() && !listed && !known)
    return op.emitOpError(
        "needs a shape that is a constant or a 'tensor.from_elements'");
  SmallVector<OpFoldResult> sizes;
  for (auto [dim, size] : llvm::enumerate(type.getShape()))
    if (ShapedType::isStatic(size))
      sizes.push_back(b.getIndexAttr(size));
    else
      sizes.push_back(
          listed ? getValueOrCreateCastToIndexLike(b, op.getLoc(),
                                                   b.getIndexType(),
                                                   listed.getElements()[dim])
                 : arith::ConstantIndexOp::create(
                       b, known.getValues<APInt>()[dim].getSExtValue()));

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
  value = tensor::CastOp::create(b, flatType(type), value);
  if (type.getRank() == 0)
    value = tensor::CollapseShapeOp::create(b, type, value, oneGroup(type));
  else
    value =
        tensor::ExpandShapeOp::create(b, type, value, oneGroup(type), sizes);
  op.replaceAllUsesWith(value);
  op.erase();
  return success();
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

LogicalResult decomposeTensorOps(func::FuncOp function) {
  // First the ops that may leave a 'tensor.pad'.
  WalkResult walk = function.walk([&](Operation *op) -> WalkResult {
    if (auto reshape = dyn_cast<tensor::ReshapeOp>(op))
      return decomposeReshape(reshape);
    if (isa<linalg::PackOp, linalg::UnPackOp>(op) && op->getNumResults() != 0)
      return decomposePacking(op);
    return success();
  });
  if (walk.wasInterrupted())
    return failure();
  function.walk([&](Operation *op) {
    if (auto pad = dyn_cast<tensor::PadOp>(op))
      return decomposePad(pad);
    if (auto concat = dyn_cast<tensor::ConcatOp>(op))
      return decomposeConcat(concat);
    if (auto softmax = dyn_cast<linalg::SoftmaxOp>(op);
        softmax && op->getNumResults() != 0) {
      OpBuilder builder(op);
      op->replaceAllUsesWith(*softmax.decomposeOperation(builder));
      return op->erase();
    }
    if (isa<arith::ConstantOp>(op) && op->getParentOp() != function &&
        isa<TensorType>(op->getResult(0).getType()))
      op->moveBefore(&function.front().front());
  });
  return success();
}

} // namespace mlir::spirv_ext
