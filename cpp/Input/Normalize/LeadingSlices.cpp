#include "Input/Normalize/LeadingSlices.h"

namespace mlir::spirv_ext {

/// A front end clamps the bounds of a slice in far fewer steps.
constexpr int kMaxDepth = 32;

/// Makes `value`, which a later op in the block of `op` uses, known to `op`.
static LogicalResult moveAhead(Value value, Operation *op, int depth = 0) {
  Operation *source = value.getDefiningOp();
  if (!source || source->getBlock() != op->getBlock() ||
      source->isBeforeInBlock(op))
    return success();
  if (source == op || depth == kMaxDepth || source->getNumRegions() != 0 ||
      !isMemoryEffectFree(source))
    return failure();
  for (Value operand : source->getOperands())
    if (failed(moveAhead(operand, op, depth + 1)))
      return failure();
  source->moveBefore(op);
  return success();
}

std::optional<Int> leadingPartInUse(TensorBuilder &b, Operation *op,
                                    ArrayRef<Int> sizes, unsigned dim) {
  for (Operation *user : llvm::to_vector(op->getUsers()))
    if (auto measure = dyn_cast<tensor::DimOp>(user))
      if (uint64_t which = measure.getConstantIndex().value_or(-1);
          which < sizes.size()) {
        measure.replaceAllUsesWith(b.valueOf(sizes[which]));
        measure.erase();
      }
  Int reach = 0;
  for (Operation *user : op->getUsers()) {
    auto slice = dyn_cast<tensor::ExtractSliceOp>(user);
    if (!slice || slice->getBlock() != op->getBlock() ||
        !isOneInteger(slice.getMixedStrides()[dim]))
      return std::nullopt;
    std::optional<int64_t> offset =
        getConstantIntValue(slice.getMixedOffsets()[dim]);
    OpFoldResult size = slice.getMixedSizes()[dim];
    if (!offset ||
        (isa<Value>(size) && failed(moveAhead(cast<Value>(size), op))))
      return std::nullopt;
    reach = max(reach, b.indexOf(size) + *offset);
  }
  return reach;
}

} // namespace mlir::spirv_ext
