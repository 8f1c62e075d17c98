#include "Input/Import/GpuOps.h"
#include "Target/Spaces.h"

namespace mlir::spirv_ext {

/// Returns whether `op` is now needless.
static bool restate(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case([&](gpu::AllocOp op) {
        op.getMemref().replaceAllUsesWith(memref::AllocOp::create(
            b, op.getType(), op.getDynamicSizes(), op.getSymbolOperands()));
        return true;
      })
      .Case([&](gpu::MemcpyOp op) {
        memref::CopyOp::create(b, op.getSrc(), op.getDst());
        return true;
      })
      .Case([&](gpu::MemsetOp op) {
        linalg::FillOp::create(b, op.getValue(), op.getDst());
        return true;
      })
      .Case([&](bufferization::CloneOp op) {
        auto type = dyn_cast<MemRefType>(op.getType());
        if (!type || !isa<MemRefType>(op.getInput().getType()))
          return false;
        Value fresh = memref::AllocOp::create(
            b, memref::getMixedSizes(b, b.getLoc(), op.getInput()),
            type.getElementType());
        memref::CopyOp::create(b, op.getInput(), fresh);
        op.replaceAllUsesWith(castMemRef(b, fresh, type));
        return true;
      })
      .Case([&](bufferization::DeallocOp op) {
        for (Value owns : op.getResults())
          owns.replaceAllUsesWith(
              arith::ConstantOp::create(b, b.getBoolAttr(false)));
        return true;
      })
      .Case<gpu::LaunchOp, gpu::LaunchFuncOp>([](auto op) {
        op.getAsyncDependenciesMutable().clear();
        return false;
      })
      .Default([](Operation *op) {
        return isa<gpu::WaitOp, gpu::DeallocOp, gpu::HostRegisterOp,
                   gpu::HostUnregisterOp, gpu::SetDefaultDeviceOp,
                   memref::DeallocOp, memref::PrefetchOp,
                   bufferization::DeallocTensorOp>(op);
      });
}

void simplifyHostOps(FunctionOpInterface function) {
  SmallVector<Operation *> needless;
  function->walk([&](Operation *op) {
    if (restate(op))
      needless.push_back(op);
  });
  for (Operation *op : llvm::reverse(needless)) {
    // Only a loop or a branch can still hold a token, and is refused for it.
    if (!op->use_empty())
      continue;
    SetVector<Value> operands(llvm::from_range, op->getOperands());
    op->erase();
    // Registering needs a cast to a memref without a rank.
    for (Value operand : operands)
      if (operand.use_empty() && operand.getDefiningOp<memref::CastOp>())
        operand.getDefiningOp()->erase();
  }
}

} // namespace mlir::spirv_ext
