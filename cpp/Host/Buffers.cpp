#include "Host/Buffers.h"

#include "Shapes/Traits.h"
#include "mlir/Interfaces/ValueBoundsOpInterface.h"

namespace mlir::spirv_ext {

static bool isPlainView(Operation *op) {
  if (auto view = dyn_cast_if_present<memref::SubViewOp>(op))
    return llvm::all_of(view.getMixedStrides(), [](OpFoldResult stride) {
      return getConstantIntValue(stride).value_or(1) > 0;
    });
  return isa_and_present<memref::CastOp, memref::CollapseShapeOp,
                         memref::ExpandShapeOp, memref::TransposeOp,
                         memref::AssumeAlignmentOp, memref::MemorySpaceCastOp>(
      op);
}

bool isViewOp(Operation *op) {
  return isPlainView(op) ||
         isa_and_present<memref::SubViewOp, memref::ReinterpretCastOp,
                         memref::ViewOp, memref::ExtractStridedMetadataOp,
                         vector::TypeCastOp>(op);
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

bool repeatsElements(MemRefType type) {
  SmallVector<int64_t> strides;
  int64_t offset, reach = 0;
  if (failed(type.getStridesAndOffset(strides, offset)))
    return true;
  SmallVector<std::pair<int64_t, int64_t>> dims;
  for (auto [stride, size] : llvm::zip_equal(strides, type.getShape()))
    if (ShapedType::isStatic(stride) && size != 1)
      dims.push_back({std::abs(stride), std::max<int64_t>(size, 1)});
  llvm::sort(dims);
  return llvm::any_of(dims, [&](auto dim) {
    return dim.first <=
           std::exchange(reach, reach + dim.first * (dim.second - 1));
  });
}

RankedTensorType tensorTypeOf(Value memref) {
  auto type = cast<ShapedType>(memref.getType());
  return RankedTensorType::get(type.getShape(), type.getElementType());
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

bool isStorableScalar(Value value) {
  return isa<IntegerType, IndexType, FloatType, ComplexType>(value.getType()) &&
         isStorable(value);
}

bool isAllocation(Operation *op) {
  return isa_and_present<memref::AllocOp, memref::AllocaOp>(op);
}

bool isParallelLoop(Operation *op) {
  return isa<scf::ForallOp, scf::ParallelOp>(op) && op->getNumResults() == 0;
}

std::optional<int64_t> boundOf(Value value, std::optional<int64_t> dim) {
  // Upstream aborts when it is asked for a size of integer arithmetic's result.
  auto isOpaque = [](Value each, std::optional<int64_t> dim,
                     ValueBoundsConstraintSet &) {
    return dim && each.getDefiningOp() &&
           each.getDefiningOp()->hasTrait<OpTrait::Elementwise>() &&
           !each.getDefiningOp<arith::SelectOp>();
  };
  return ValueBoundsConstraintSet::computeConstantBound(
      presburger::BoundType::UB, {value, dim}, isOpaque, /*closedUB=*/true);
}

static double mostAlong(Value shaped, int64_t dim) {
  auto type = cast<ShapedType>(shaped.getType());
  if (!type.isDynamicDim(dim))
    return type.getDimSize(dim);
  std::optional<int64_t> bound = boundOf(shaped, dim);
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

} // namespace mlir::spirv_ext
