#include "Host/Roles.h"

#include "Dialect/Program.h"
#include "Host/Spread.h"

namespace mlir::spirv_ext {

/// In points of a linalg op: the most for one workgroup, and for one thread.
constexpr double kWorkgroupWork = 1 << 24, kThreadWork = 1 << 12;

bool hasHugeTrips(Operation *loop) {
  double points = mostPoints(loop);
  return !holds(loop, [](Operation *op) { return op->hasAttr("mapping"); }) &&
         std::isfinite(points) && points > kWorkgroupWork;
}

bool suitsOneThread(Value memref) {
  return mostElements(memref) <= kThreadWork;
}

static bool allocatesMuch(Operation *op) {
  return isAllocation(op) && !suitsOneThread(op->getResult(0));
}

bool isVectorCode(Operation *root) {
  auto needsManyThreads = [](Operation *op) {
    return isa<gpu::LaunchOp, scf::ForallOp>(op) || isParallelLoop(op) ||
           allocatesMuch(op);
  };
  auto movesVectors = [](Operation *op) {
    return isa_and_present<vector::VectorDialect>(op->getDialect()) &&
           llvm::any_of(op->getOperandTypes(),
                        llvm::IsaPred<TensorType, MemRefType>);
  };
  return !holds(root, needsManyThreads) && holds(root, movesVectors) &&
         mostPoints(root) <= kThreadWork;
}

/// Whether `op` itself can become an op on tensors.
static bool staysOnHost(Operation *op) {
  if (isViewOp(op) || isAllocation(op) || isa<DataOp>(op) || touchesTensors(op))
    return true;
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return (structured ? hasOwnResults(structured) && !holds(op, isPrint)
                     : isa<linalg::SoftmaxOp, memref::CopyOp, memref::LoadOp,
                           memref::StoreOp, memref::DimOp, affine::AffineLoadOp,
                           affine::AffineStoreOp>(op)) &&
         llvm::all_of(llvm::make_filter_range(op->getOperands(), isMemRef),
                      isRaisable);
}

Role roleOf(Operation *op) {
  if (isa<gpu::LaunchOp>(op) || isParallelLoop(op))
    return Role::Launch;
  if (!isFlow(op) && (staysOnHost(op) || isa<cf::AssertOp>(op)))
    return Role::Host;
  if (isFlow(op) && (holds(op, touchesTensors) ||
                     (!isVectorCode(op) && holds(op, [](Operation *each) {
                       return isa<gpu::LaunchOp, linalg::LinalgOp,
                                  linalg::SoftmaxOp, memref::CopyOp>(each) ||
                              isParallelLoop(each) || allocatesMuch(each);
                     }))))
    return Role::Flow;
  return holds(op,
               [](Operation *each) {
                 return touchesMemRefs(each) || isPrint(each);
               })
             ? Role::Serial
             : Role::Pure;
}

} // namespace mlir::spirv_ext
