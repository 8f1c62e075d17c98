// How a tensor lies in memory, seen through the ops that a kernel fuses.

#ifndef SPIRV_EXT_ANALYSIS_STRIDES_H
#define SPIRV_EXT_ANALYSIS_STRIDES_H

#include "Shapes/Traits.h"

namespace mlir::spirv_ext {

/// The last dimension whose size is not 1. The tensor must have one dimension
/// or more, here and below.
unsigned innermostDim(Value tensor);
/// The count of dimensions whose size is not 1; 0 for a scalar.
int64_t longDimsOf(Value value);
/// The dimension along which its elements come from neighbours in memory.
unsigned contiguousDim(Value tensor);
/// The index that an operand of a linalg op has in that dimension.
AffineExpr contiguousIndex(OpOperand &operand);
/// False if an operand only repeats itself along a loop of its linalg op.
bool variesAlong(OpOperand &operand, unsigned loop);

} // namespace mlir::spirv_ext

#endif
