#ifndef SPIRV_EXT_HOST_LAUNCHER_H
#define SPIRV_EXT_HOST_LAUNCHER_H

#include "Host/Buffers.h"

namespace mlir::spirv_ext {

/// Makes the kernels of one host function, and the ops that run them.
class Launcher {
public:
  Launcher(func::FuncOp host, SymbolTable &kernels)
      : host(host), kernels(kernels) {}

  /// An empty kernel. Its code may use the values of the host for now.
  gpu::GPUFuncOp begin(Location loc);
  /// Gives `kernel` those values as arguments, and runs it where `b` stands.
  /// `grid` has a count of workgroups, or three sizes. `isOwn` picks the
  /// allocations of the host that the kernel makes for itself.
  LogicalResult finish(TensorBuilder &b, gpu::GPUFuncOp kernel,
                       ArrayRef<Int> grid, ArrayRef<int32_t> threads,
                       function_ref<bool(Value)> isOwn);

  int kernelCount() const { return made.size(); }

private:
  gpu::GPUFuncOp share(gpu::GPUFuncOp kernel);

  func::FuncOp host;
  SymbolTable &kernels;
  SmallVector<gpu::GPUFuncOp> made;
};

} // namespace mlir::spirv_ext

#endif
