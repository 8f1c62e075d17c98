#ifndef SPIRV_EXT_HOST_PREPARE_H
#define SPIRV_EXT_HOST_PREPARE_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Leaves a host function with plain loops and branches, with memrefs that are
/// views of known arrays, and with tensors as its results.
LogicalResult prepareHostFunction(func::FuncOp function);

} // namespace mlir::spirv_ext

#endif
