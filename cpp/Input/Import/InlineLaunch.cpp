#include "Emit/Blocks.h"
#include "Input/Import/GpuOps.h"

namespace mlir::spirv_ext {

LogicalResult inlineLaunch(gpu::LaunchFuncOp op, gpu::GPUFuncOp kernel) {
  gpu::KernelDim3 grid = op.getGridSizeOperandValues(),
                  block = op.getBlockSizeOperandValues();
  auto contradicts = [](DenseI32ArrayAttr stated, gpu::KernelDim3 given) {
    return stated &&
           llvm::any_of(llvm::zip(stated.asArrayRef(),
                                  std::array{given.x, given.y, given.z}),
                        [](auto pair) {
                          auto [size, value] = pair;
                          return getConstantIntValue(value).value_or(size) !=
                                 size;
                        });
  };
  DenseI32ArrayAttr known = kernel.getKnownBlockSizeAttr();
  if (!known)
    known = spirv::lookupLocalWorkGroupSize(kernel);
  if (contradicts(known, block) ||
      contradicts(kernel.getKnownGridSizeAttr(), grid))
    return op.emitOpError("has other sizes than its kernel states");
  if (op.hasClusterSize() || !op->use_empty())
    return op.emitOpError(
        "can have no clusters, and give its token to no loop or branch");

  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<Value> sizes = {grid.x,  grid.y,  grid.z,
                              block.x, block.y, block.z};
  for (auto [number, size] : llvm::enumerate(sizes)) {
    std::optional<int64_t> constant = getConstantIntValue(size);
    if (!constant && number >= 3 && known && known.size() == 3) {
      constant = known[number - 3];
      Value stated = arith::ConstantOp::create(
          b, b.getIntegerAttr(size.getType(), *constant));
      cf::AssertOp::create(
          b, arith::CmpIOp::create(b, arith::CmpIPredicate::eq, size, stated),
          "a launch must have the workgroup size that its kernel states");
    }
    if (constant)
      size = arith::ConstantIndexOp::create(b, *constant);
    else if (!size.getType().isIndex())
      size = arith::IndexCastOp::create(b, b.getIndexType(), size);
  }
  auto launch = gpu::LaunchOp::create(
      b, sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], sizes[5],
      op.getDynamicSharedMemorySize(), Type(), ValueRange(),
      ValueRange(kernel.getWorkgroupAttributions()).getTypes(),
      ValueRange(kernel.getPrivateAttributions()).getTypes());
  SmallVector<Value> arguments(op.getKernelOperands());
  llvm::append_range(arguments, launch.getBody().getArguments().drop_front(
                                    gpu::LaunchOp::kNumConfigRegionAttributes));
  b.setInsertionPointToStart(&launch.getBody().front());
  cloneBlock(b, kernel.front(), arguments);
  gpu::TerminatorOp::create(b);
  op.erase();
  return success();
}

} // namespace mlir::spirv_ext
