#ifndef SPIRV_EXT_CONVERSION_FASTMATHMODES_H
#define SPIRV_EXT_CONVERSION_FASTMATHMODES_H

#include "Dialect/FloatControls.h"

namespace mlir::spirv_ext {

/// Whether `op` is a float instruction that a driver could fuse or reorder.
bool isFloatArithmetic(Operation *op);

/// The mask that the flags or the decoration of `op` ask for.
FastMathMode requestedMode(Operation *op);

/// In SPIR-V an instruction's own mask lets a driver fuse it with whatever made
/// its operands. Returns the instructions with an operand that may come from
/// arithmetic without `freedom`; none if no instruction asks for `freedom`.
DenseSet<Operation *> findStrictlyFed(spirv::ModuleOp module,
                                      FastMathMode freedom);

} // namespace mlir::spirv_ext

#endif
