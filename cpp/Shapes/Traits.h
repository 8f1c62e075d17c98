// What kind of work an op of a tensor function is.

#ifndef SPIRV_EXT_SHAPES_TRAITS_H
#define SPIRV_EXT_SHAPES_TRAITS_H

#include "Dialect/Program.h"

namespace mlir::spirv_ext {

inline bool isTensor(Value value) { return isa<TensorType>(value.getType()); }
inline bool isFunctionArgument(Value value) {
  return isa<BlockArgument>(value) &&
         isa<func::FuncOp>(value.getParentBlock()->getParentOp());
}
inline bool isControlFlow(Operation *op) {
  return isa<scf::ForOp, scf::IfOp, scf::WhileOp>(op);
}
/// Whether `value` is a tensor constant that needs memory.
bool isConstantTable(Value value);
/// Whether `op` is an `index` constant that a device cannot hold.
bool isWideIndex(Operation *op);
/// Whether memory can hold the elements of `value`.
bool isStorable(Value value);

/// Whether `op` changes only the shape, and keeps the elements in their order.
bool isReshape(Operation *op);
Value skipReshapes(Value value);
/// Whether `op` only picks or repeats elements.
bool isView(Operation *op);
/// Whether `op` only gives each element a wider type.
bool isWidening(Operation *op);
bool isReduction(Operation *op);

/// Whether the elements of an operand matter, and not only its shape.
bool needsElements(OpOperand &operand);
/// The operands of `op`, and those of the ops in it that come from outside.
SmallVector<OpOperand *> outerOperands(Operation *op);
/// The values of those that `op` uses at its own position: not the tensors that
/// it indexes.
SetVector<Value> valuesUsedBy(Operation *op, bool includeOperands);

/// Roughly the instructions that `op` takes for each element, in fours.
int64_t costOf(Operation *op);
/// That of a division or a function, where a plain op costs 1.
constexpr int64_t kFunctionCost = 24;
/// Beyond this cost a kernel is bound by arithmetic, and not by memory.
constexpr int64_t kMemoryBoundCost = 64;

} // namespace mlir::spirv_ext

#endif
