#include "Host/Prepare.h"

#include "Host/Choices.h"
#include "Host/FlatAllocations.h"
#include "Host/LowerAffine.h"
#include "Host/LowerRegions.h"
#include "Host/Roles.h"
#include "Host/Spread.h"
#include "Input/Normalize/Simplify.h"
#include "Shapes/Traits.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::spirv_ext {

/// The arrays of a host function are contiguous, whatever their types allow.
static void resolveMetadataOfArray(memref::ExtractStridedMetadataOp op) {
  Value source = op.getSource();
  bool isContiguous = isFunctionArgument(source) ||
                      source.getDefiningOp<bufferization::ToBufferOp>() ||
                      op.getSource().getType().getLayout().isIdentity();
  TensorBuilder b(op);
  auto [stated, offset] = op.getSource().getType().getStridesAndOffset();
  auto resolve = [&](Value result, Int ifContiguous, int64_t byType) {
    if (isContiguous || ShapedType::isStatic(byType))
      result.replaceAllUsesWith(
          b.valueOf(isContiguous ? ifContiguous : byType));
  };
  resolve(op.getOffset(), 0, offset);
  Int stride = 1;
  for (int64_t dim : llvm::reverse(llvm::seq<int64_t>(stated.size()))) {
    Int size = b.indexOf(memref::getMixedSize(b, b.getLoc(), source, dim));
    op.getSizes()[dim].replaceAllUsesWith(b.valueOf(size));
    resolve(op.getStrides()[dim], stride, stated[dim]);
    stride = stride * size;
  }
}

/// Upstream sees through every other view.
static LogicalResult skipTranspose(memref::ExtractStridedMetadataOp op,
                                   PatternRewriter &rewriter) {
  auto view = op.getSource().getDefiningOp<memref::TransposeOp>();
  if (!view)
    return rewriter.notifyMatchFailure(op, "not of a transposed view");
  auto inner = memref::ExtractStridedMetadataOp::create(rewriter, op.getLoc(),
                                                        view.getIn());
  Values results = {inner.getBaseBuffer(), inner.getOffset()};
  for (ValueRange list : {inner.getSizes(), inner.getStrides()})
    results.append(
        applyPermutationMap<Value>(view.getPermutation(), Values(list)));
  rewriter.replaceOp(op, results);
  return success();
}

static void resolveMetadata(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.walk(
      [&](memref::ExtractStridedMetadataOp op) { ops.push_back(op); });
  if (ops.empty())
    return;
  RewritePatternSet patterns(function.getContext());
  memref::populateResolveExtractStridedMetadataPatterns(patterns);
  patterns.add(skipTranspose);
  (void)applyOpPatternsGreedily(
      ops, std::move(patterns),
      GreedyRewriteConfig().enableFolding(false).setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
  function.walk(resolveMetadataOfArray);
}

static void returnTensors(func::FuncOp function) {
  Operation *exit = function.front().getTerminator();
  ImplicitLocOpBuilder b(exit->getLoc(), exit);
  for (OpOperand &result : exit->getOpOperands())
    if (isMemRef(result.get()))
      result.set(bufferization::ToTensorOp::create(
          b, tensorTypeOf(result.get()), result.get()));
  function.setType(
      b.getFunctionType(function.getArgumentTypes(), exit->getOperandTypes()));
}

/// Only a kernel can follow some views. So a tensor reaches such a view through
/// a copy.
static void copyAroundOpaqueViews(Operation *op) {
  bool isRead = isa<bufferization::ToTensorOp>(op);
  if (!isRead && !isa<bufferization::MaterializeInDestinationOp>(op))
    return;
  OpOperand &view = op->getOpOperands().back();
  auto type = dyn_cast<MemRefType>(view.get().getType());
  if (!type || isRaisable(view.get()))
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Value plain = memref::AllocOp::create(
      b, memref::getMixedSizes(b, b.getLoc(), view.get()),
      type.getElementType());
  plain = castMemRef(b, plain,
                     MemRefType::get(type.getShape(), type.getElementType()));
  if (!isRead)
    b.setInsertionPointAfter(op);
  memref::CopyOp::create(b, isRead ? view.get() : plain,
                         isRead ? plain : view.get());
  view.set(plain);
}

/// As views that tensors have too.
static void restateReshape(memref::ReshapeOp op) {
  auto from = cast<MemRefType>(op.getSource().getType()),
       to = cast<MemRefType>(op.getType());
  if (from.getRank() == 0 || to.getRank() == 0)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<OpFoldResult> sizes;
  for (auto [dim, size] : llvm::enumerate(to.getShape())) {
    sizes.push_back(b.getIndexAttr(size));
    if (ShapedType::isStatic(size))
      continue;
    Value given = memref::LoadOp::create(
        b, op.getShape(), arith::ConstantIndexOp::create(b, dim).getResult());
    sizes.back() = given.getType().isIndex()
                       ? given
                       : arith::IndexCastOp::create(b, b.getIndexType(), given);
  }
  auto allOf = [](MemRefType type) {
    return llvm::to_vector<2>(llvm::seq(type.getRank()));
  };
  Value view = op.getSource();
  if (from.getRank() > 1)
    view = memref::CollapseShapeOp::create(b, view, ArrayRef{allOf(from)});
  // Neither count may be static unless the other is.
  for (int64_t count :
       {ShapedType::kDynamic,
        to.hasStaticShape() ? to.getNumElements() : ShapedType::kDynamic})
    view = castMemRef(b, view,
                      MemRefType::get(count, to.getElementType(), AffineMap(),
                                      to.getMemorySpace()));
  if (to.getRank() > 1)
    view =
        memref::ExpandShapeOp::create(b, to, view, ArrayRef{allOf(to)}, sizes);
  op.replaceAllUsesWith(view);
  op.erase();
}

LogicalResult prepareHostFunction(func::FuncOp function) {
  for (Value array : llvm::make_filter_range(function.getArguments(), isMemRef))
    if (repeatsElements(cast<MemRefType>(array.getType())))
      return emitError(array.getLoc())
             << "the elements of an array cannot overlap, as those of "
             << array.getType() << " may";
  function.walk(restateReshape);
  lowerBranchOps(function);
  restateAffineParallel(function);
  function.walk([](Operation *op) {
    if (isParallelLoop(op) && !op->getParentOfType<gpu::LaunchOp>() &&
        (hasHugeTrips(op) || holds<gpu::LaunchOp>(op)))
      takeTripsInOrder(op);
  });
  returnTensors(function);
  simplify(function);
  stateBounds(function);
  resolveMetadata(function);
  if (failed(resolveChoices(function)))
    return failure();
  function.walk(copyAroundOpaqueViews);
  return success();
}

} // namespace mlir::spirv_ext
