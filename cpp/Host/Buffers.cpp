#include "Host/Buffers.h"

#include "Shapes/Traits.h"
#include "mlir/Interfaces/ValueBoundsOpInterface.h"

namespace mlir::spirv_ext {

static bool isPlainView(Operation *op) {
  return isa_and_present<memref::SubViewOp, memref::CastOp,
                         memref::CollapseShapeOp, memref::ExpandShapeOp,
                         memref::TransposeOp, memref::AssumeAlignmentOp,
                         memref::MemorySpaceCastOp>(op);
}

bool isViewOp(Operation *op) {
  return isPlainView(op) ||
         isa_and_present<memref::ReinterpretCastOp, memref::ViewOp,
                         memref::ExtractStridedMetadataOp, vector::TypeCastOp>(
             op);
}

Value rootOf(Value memref) {
  while (isViewOp(memref.getDefiningOp()))
    memref = memref.getDefiningOp()->getOperand(0);
  return memref;
}

bool isRaisable(Value memref) {
  while (isPlainView(memref.getDefiningOp()))
    memref = memref.getDefiningOp()->getOperand(0);
  return !isViewOp(memref.getDefiningOp()) &&
         !isa<VectorType>(cast<ShapedType>(memref.getType()).getElementType());
}

RankedTensorType tensorTypeOf(Value memref) {
  auto type = cast<ShapedType>(memref.getType());
  return RankedTensorType::get(type.getShape(), type.getElementType());
}

bool holds(Operation *root, function_ref<bool(Operation *)> test) {
  return root
      ->walk([&](Operation *op) { return WalkResult(failure(test(op))); })
      .wasInterrupted();
}

bool touchesMemRefs(Operation *op) {
  return llvm::any_of(op->getOperands(), isMemRef) ||
         llvm::any_of(op->getResults(), isMemRef);
}

bool touchesTensors(Operation *op) {
  return llvm::any_of(op->getOperands(), isTensor) ||
         llvm::any_of(op->getResults(), isTensor);
}

bool hasBuffers(func::FuncOp function) {
  return llvm::any_of(function.getArguments(), isMemRef) ||
         holds(function, [](Operation *op) {
           return isa_and_present<bufferization::BufferizationDialect>(
                      op->getDialect()) ||
                  (touchesMemRefs(op) && !op->getParentOfType<UpdateOp>());
         });
}

bool isParallelLoop(Operation *op) {
  return isa<scf::ForallOp, scf::ParallelOp>(op) && op->getNumResults() == 0;
}

static std::optional<int64_t>
boundOf(const ValueBoundsConstraintSet::Variable &variable) {
  return ValueBoundsConstraintSet::computeConstantBound(
      presburger::BoundType::UB, variable, nullptr, /*closedUB=*/true);
}

static double mostAlong(Value shaped, int64_t dim) {
  auto type = cast<ShapedType>(shaped.getType());
  if (!type.isDynamicDim(dim))
    return type.getDimSize(dim);
  std::optional<int64_t> bound =
      boundOf(ValueBoundsConstraintSet::Variable(shaped, dim));
  return bound ? std::max<double>(*bound, 0) : INFINITY;
}

double mostElements(Value shaped) {
  double count = 1;
  for (int64_t dim : llvm::seq(cast<ShapedType>(shaped.getType()).getRank()))
    count *= std::max(mostAlong(shaped, dim), 1.0);
  return count;
}

double mostPoints(Operation *root) {
  double most = 0;
  root->walk([&](linalg::LinalgOp op) {
    double points = 1;
    for (unsigned loop : llvm::seq(op.getNumLoops())) {
      Value operand;
      unsigned dim;
      if (succeeded(op.mapIterationSpaceDimToOperandDim(loop, operand, dim)))
        points *= std::max(mostAlong(operand, dim), 1.0);
    }
    most = std::max(most, points);
  });
  return most;
}

/// A flat allocation, and a view of it that has the type of `memref`.
static FailureOr<Value> allocateFlat(TensorBuilder &b, Value memref,
                                     ValueRange dynamicSizes, Attribute space) {
  auto type = cast<MemRefType>(memref.getType());
  SmallVector<int64_t> stated;
  int64_t offset;
  if (failed(type.getStridesAndOffset(stated, offset)))
    return emitError(memref.getLoc(),
                     "workgroup and private memory need a strided layout");
  offset = std::max<int64_t>(offset, 0);
  Indices sizes(type.getRank(), 0), strides = sizes;
  Int stride = 1;
  double mostStride = 1, end = offset + 1;
  auto nextSize = dynamicSizes.end();
  for (int64_t dim : llvm::reverse(llvm::seq(type.getRank()))) {
    sizes[dim] =
        type.isDynamicDim(dim) ? Int(b, *--nextSize) : type.getDimSize(dim);
    std::optional<int64_t> bound =
        sizes[dim].value ? boundOf(sizes[dim].value) : sizes[dim].literal;
    if (ShapedType::isStatic(stated[dim]))
      stride = stated[dim], mostStride = stated[dim];
    else if (!stride.value)
      stride = {b, b.valueOf(stride)};
    if (!bound || mostStride < 0)
      return emitError(memref.getLoc(),
                       "workgroup and private memory need sizes that have a "
                       "constant bound, as "
                       "'affine.min' gives, and no negative stride");
    strides[dim] = stride;
    end += mostStride * std::max<int64_t>(*bound - 1, 0);
    stride = stride * sizes[dim], mostStride *= std::max<int64_t>(*bound, 1);
  }
  // A later stage refuses what is too large.
  auto flat = MemRefType::get(std::min(end, 0x1p30), type.getElementType(),
                              AffineMap(), space);
  bool isOffsetStated = ShapedType::isStatic(type.getStridesAndOffset().second);
  Value view = memref::ReinterpretCastOp::create(
      b, inSpace(type, space), memref::AllocOp::create(b, flat),
      isOffsetStated ? OpFoldResult(b.getIndexAttr(offset)) : b.valueOf(offset),
      b.mixed(sizes), b.mixed(strides));
  return castMemRef(b, view, type);
}

LogicalResult flattenAllocations(gpu::GPUFuncOp kernel) {
  auto isFlat = [](Value memref) {
    auto type = cast<MemRefType>(memref.getType());
    return type.hasStaticShape() && type.getLayout().isIdentity();
  };
  SmallVector<Value> memrefs(
      kernel.front().getArguments().drop_front(kernel.getNumArguments()));
  kernel.walk([&](Operation *op) {
    if (isa<memref::AllocOp, memref::AllocaOp>(op))
      memrefs.push_back(op->getResult(0));
  });
  for (Value memref : llvm::make_filter_range(memrefs, std::not_fn(isFlat))) {
    Operation *op = memref.getDefiningOp();
    auto type = cast<MemRefType>(memref.getType());
    bool isShared =
        llvm::is_contained(kernel.getWorkgroupAttributions(), memref);
    TensorBuilder b(op ? op : &kernel.front().front());
    if (!op && !type.hasStaticShape())
      return emitError(memref.getLoc(), "an attribution needs a static shape");
    FailureOr<Value> view = allocateFlat(
        b, memref,
        op ? op->getOperands().take_front(type.getNumDynamicDims())
           : ValueRange(),
        isShared ? workgroupSpace(b.getContext()) : type.getMemorySpace());
    if (failed(view))
      return failure();
    memref.replaceAllUsesWith(*view);
    // An attribution stays, with nothing in it.
    if (op)
      b.replace(op, *view);
    else
      memref.setType(MemRefType::get(0, type.getElementType(), AffineMap(),
                                     type.getMemorySpace()));
  }
  return success();
}

} // namespace mlir::spirv_ext
