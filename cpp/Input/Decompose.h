#ifndef SPIRV_EXT_INPUT_DECOMPOSE_H
#define SPIRV_EXT_INPUT_DECOMPOSE_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Leaves fewer kinds of op, and every tensor constant at the top.
LogicalResult decomposeTensorOps(func::FuncOp function);

} // namespace mlir::spirv_ext

#endif
