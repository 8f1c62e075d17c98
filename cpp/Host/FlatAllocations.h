#ifndef SPIRV_EXT_HOST_FLATALLOCATIONS_H
#define SPIRV_EXT_HOST_FLATALLOCATIONS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Writes the bound of each dynamic size of the allocations in `root` beside
/// it, where no later rewrite of the ops that lead there can hide it.
void stateBounds(Operation *root);
/// Gives each allocation of a kernel a static size and the default layout.
LogicalResult flattenAllocations(gpu::GPUFuncOp kernel);

} // namespace mlir::spirv_ext

#endif
