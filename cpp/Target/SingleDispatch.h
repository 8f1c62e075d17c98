// Format 1 of the launch description has no steps: its one dispatch receives
// every buffer of the program, in a fixed order.

#ifndef SPIRV_EXT_TARGET_SINGLEDISPATCH_H
#define SPIRV_EXT_TARGET_SINGLEDISPATCH_H

#include "Dialect/Program.h"

namespace mlir::spirv_ext {

/// Whether `program` changes an argument or launches a kernel of the user's,
/// which only format 3 can say.
bool isHostFunction(ProgramOp program);

/// Whether `program` does no more than check sizes, allocate its results and
/// launch one kernel, to which any device can bind all of its buffers.
bool isSingleDispatch(ProgramOp program);

/// If it is, gives its kernel, which is among `kernels`, the program's name and
/// the buffers of format 1.
void bindSingleDispatch(ProgramOp program, SymbolTable &kernels);

} // namespace mlir::spirv_ext

#endif
