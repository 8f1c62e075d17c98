// Ways to do without f64.

#ifndef SPIRV_EXT_INPUT_PRECISION_DOUBLES_H
#define SPIRV_EXT_INPUT_PRECISION_DOUBLES_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Replaces the f64 constants that are only truncated or compared with, and
/// changes no result.
void narrowConstants(func::FuncOp function);

/// Computes the f64 values inside `function` in f32.
LogicalResult demoteDoubles(FunctionOpInterface function);

} // namespace mlir::spirv_ext

#endif
