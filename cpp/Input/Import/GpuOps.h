// Leaves fewer kinds of op of the gpu dialect, and of those that go with them.

#ifndef SPIRV_EXT_INPUT_IMPORT_GPUOPS_H
#define SPIRV_EXT_INPUT_IMPORT_GPUOPS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// The host's steps run in order, on memory that the runtime frees. So this
/// drops tokens, waits and deallocations, and makes memref ops of the rest.
void simplifyHostOps(FunctionOpInterface function);

/// Replaces `op` by a `gpu.launch` with a copy of the body of `kernel`.
LogicalResult inlineLaunch(gpu::LaunchFuncOp op, gpu::GPUFuncOp kernel);

/// Makes an allocation of each global and argument in workgroup memory, and of
/// `gpu.dynamic_shared_memory`, in `function` and in its launches.
LogicalResult allocateWorkgroupMemory(FunctionOpInterface function);

/// Makes a `gpu.printf` of a `vector.print`, and checks the format of either.
LogicalResult restatePrint(Operation *op);

} // namespace mlir::spirv_ext

#endif
