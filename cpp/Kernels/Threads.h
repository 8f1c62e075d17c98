// What a kernel asks about its threads, and what they do together.

#ifndef SPIRV_EXT_KERNELS_THREADS_H
#define SPIRV_EXT_KERNELS_THREADS_H

#include "Kernels/Memory.h"

namespace mlir::spirv_ext {

using WorkgroupSize = std::array<int32_t, 3>;

/// The lanes that the widest cluster of `kernel` spans; 1 if it has none.
int64_t widestCluster(gpu::GPUFuncOp kernel);

/// Rewrites reductions and shuffles. It may add `gpu` ids and barriers, and
/// workgroup memory.
LogicalResult lowerCollectives(gpu::GPUFuncOp kernel, const Target &target,
                               WorkgroupSize size);

/// Rewrites the `gpu` ids, sizes and barriers as SPIR-V.
LogicalResult lowerThreadOps(gpu::GPUFuncOp kernel, const Target &target,
                             WorkgroupSize size, Globals &globals);

/// Reports that `op` needs `capability`, unless the target has it.
LogicalResult require(Operation *op, const Target &target,
                      spirv::Capability capability);

} // namespace mlir::spirv_ext

#endif
