#include "Host/Spread.h"

#include "Emit/Blocks.h"
#include "Host/Softmax.h"
#include "Input/Normalize/Workgroups.h"
#include "Target/Layout.h"

namespace mlir::spirv_ext {

/// For work whose size is not known, and for any that has no mapping.
constexpr int64_t kGuessedThreads = 64, kMostThreads = 256;
/// Less work than this is not worth a workgroup.
constexpr int64_t kLeastSharedWork = 32;

Trips::Trips(TensorBuilder &b, Operation *op)
    : b(b), body(op->getRegion(0).front()),
      order(llvm::to_vector(llvm::seq(body.getNumArguments()))) {
  if (auto forall = dyn_cast<scf::ForallOp>(op);
      forall && forall.getMapping()) {
    SmallVector<DeviceMappingAttrInterface> axes =
        forall.getDeviceMappingAttrs();
    if (axes.size() == order.size())
      llvm::stable_sort(order, [&](unsigned x, unsigned y) {
        return axes[x].getMappingId() > axes[y].getMappingId();
      });
  }
  auto loop = cast<LoopLikeOpInterface>(op);
  for (unsigned dim : order) {
    firsts.push_back(b.indexOf((*loop.getLoopLowerBounds())[dim]));
    steps.push_back(max(b.indexOf((*loop.getLoopSteps())[dim]), 1));
    counts.push_back(divideUp(
        max(b.indexOf((*loop.getLoopUpperBounds())[dim]) - firsts.back(), 0),
        steps.back()));
  }
}

void Trips::take(Int number) {
  Values indices(order.size());
  for (auto [dim, first, step, trip] :
       llvm::zip_equal(order, firsts, steps, unflatten(number, counts)))
    indices[dim] = b.valueOf(first + trip * step);
  spliceBlock(b, body, indices);
}

Values stridedLoop(TensorBuilder &b, Int first, Int end, Int stride,
                   ValueRange start,
                   function_ref<Values(Int, ValueRange)> body) {
  SmallVector<Value> bounds = b.valuesOf({first, end, stride});
  auto op = scf::ForOp::create(b, bounds[0], bounds[1], bounds[2], start,
                               [](OpBuilder &, Location, Value, ValueRange) {});
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(op.getBody());
  scf::YieldOp::create(b,
                       body({b, op.getInductionVar()}, op.getRegionIterArgs()));
  return op.getResults();
}

/// Those from `first` on, in strides of `stride`.
static void takeTrips(TensorBuilder &b, Operation *loop, Int first,
                      int64_t stride) {
  Trips trips(b, loop);
  stridedLoop(b, first, trips.count(), stride, {},
              [&](Int trip, ValueRange) { return trips.take(trip), Values(); });
}

void takeTripsInOrder(Operation *loop) {
  TensorBuilder b(loop);
  takeTrips(b, loop, 0, 1);
  b.replace(loop, {});
}

static bool isShareable(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return isParallelLoop(op) || (structured && hasOwnResults(structured));
}

bool isFlow(Operation *op) {
  return isa<scf::ForOp, scf::IfOp, scf::WhileOp, affine::AffineForOp,
             affine::AffineIfOp>(op);
}

/// The ops of `code` that one workgroup runs, but for its control flow.
static SmallVector<Operation *> stepsOf(Block &code) {
  SmallVector<Operation *> steps;
  code.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isFlow(op))
      return WalkResult::advance();
    steps.push_back(op);
    return WalkResult::skip();
  });
  return steps;
}

/// Whether only one thread may run `op`.
static bool changesSomething(Operation *op) {
  std::optional<SmallVector<MemoryEffects::EffectInstance>> effects =
      getEffectsRecursively(op);
  return !isa<gpu::BarrierOp>(op) && !op->hasTrait<OpTrait::IsTerminator>() &&
         (!effects ||
          llvm::any_of(*effects,
                       [](const MemoryEffects::EffectInstance &effect) {
                         return isa<MemoryEffects::Write>(effect.getEffect());
                       }));
}

/// So that threads can share it, as they do any other linalg op.
static void restateCopy(memref::CopyOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  if (isa<VectorType>(
          cast<ShapedType>(op.getSource().getType()).getElementType()))
    return;
  if (op.getSource() != op.getTarget())
    linalg::CopyOp::create(b, op.getSource(), op.getTarget());
  op.erase();
}

int64_t prepareToShare(Block &code, const Target &target) {
  code.walk(restateCopy);
  code.walk(restateSoftmax);
  WorkgroupLimits limits(target);
  double threads = 1, bits = 0;
  for (Operation *op : stepsOf(code)) {
    if (isAllocation(op)) {
      Type element = getElementTypeOrSelf(op->getResult(0));
      auto vector = dyn_cast<VectorType>(element);
      bits += mostElements(op->getResult(0)) *
              storageBits(getElementTypeOrSelf(element)) *
              (vector ? vector.getNumElements() : 1);
    } else if (isParallelLoop(op)) {
      TensorBuilder b(op);
      Int count = Trips(b, op).count();
      int64_t most = op->hasAttr("mapping") ? limits.threads : kMostThreads;
      threads = std::max<double>(threads, count.value
                                              ? kGuessedThreads
                                              : std::min(count.literal, most));
    } else if (isShareable(op)) {
      double results =
          mostElements(cast<linalg::LinalgOp>(op).getDpsInits().front());
      if (results >= kLeastSharedWork)
        threads = std::max(threads, std::min<double>(results, kMostThreads));
    } else if (changesSomething(op) && op->getNumResults() != 0) {
      return 1;
    }
  }
  return bits > 8.0 * limits.bytes ? 1
                                   : std::min<int64_t>(threads, limits.threads);
}

static void shareAllocation(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op->getNextNode());
  Value memory = op->getResult(0);
  auto type = cast<MemRefType>(memory.getType());
  if (spaceOf(type) == Space::Workgroup)
    return;
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(memory.getUses()));
  memory.setType(inSpace(type, workgroupSpace(b.getContext())));
  Value view = castMemRef(b, memory, type);
  for (OpOperand *use : uses)
    use->set(view);
}

static void shareStep(Operation *op, int64_t threads, bool sumsInTree) {
  TensorBuilder b(op);
  Int thread(b, gpu::ThreadIdOp::create(b, gpu::Dimension::x));
  // The first keeps it from changing what other threads have yet to read.
  barrier(b);
  if (isParallelLoop(op)) {
    takeTrips(b, op, thread, threads);
  } else if (isShareable(op)) {
    emitLinalgLoops(b, cast<linalg::LinalgOp>(op), thread, threads, sumsInTree);
  } else {
    b.when(thread == 0, [&] { b.clone(*op); });
  }
  barrier(b);
  b.replace(op, {});
}

/// Leaves a barrier only where some access lies on both sides of it.
static void dropIdleBarriers(Block &block, bool isOutermost) {
  Operation *last = nullptr;
  bool hasAccess = !isOutermost;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (isa<gpu::BarrierOp>(op)) {
      if (std::exchange(hasAccess, false))
        last = &op;
      else
        op.erase();
      continue;
    }
    hasAccess |= !isMemoryEffectFree(&op) && !isAllocation(&op);
    for (Region &region : op.getRegions())
      for (Block &nested : region)
        dropIdleBarriers(nested, /*isOutermost=*/false);
  }
  if (isOutermost && last && !hasAccess)
    last->erase();
}

void shareAmongThreads(Block &code, int64_t threads, bool sumsInTree) {
  if (threads > 1) {
    for (Operation *op : stepsOf(code))
      if (isAllocation(op))
        shareAllocation(op);
      else if (isShareable(op) || changesSomething(op))
        shareStep(op, threads, sumsInTree);
    dropIdleBarriers(code, /*isOutermost=*/true);
  }
  // What is left runs in one thread.
  code.walk([&](Operation *op) {
    if (isParallelLoop(op)) {
      takeTripsInOrder(op);
    } else if (isShareable(op)) {
      TensorBuilder b(op);
      emitLinalgLoops(b, cast<linalg::LinalgOp>(op), 0, 1, sumsInTree);
      b.replace(op, {});
    }
  });
}

} // namespace mlir::spirv_ext
