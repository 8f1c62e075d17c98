// Leaves to the host only what a tensor function can say: linalg ops, copies,
// single loads and stores, and the loops and branches around those. All else
// moves into kernels.

#include "Dialect/Program.h"
#include "Emit/Blocks.h"
#include "Host/FlatAllocations.h"
#include "Host/Launcher.h"
#include "Host/LowerAffine.h"
#include "Host/Prepare.h"
#include "Host/Roles.h"
#include "Host/Spread.h"
#include "Input/Normalize/Workgroups.h"
#include "Shapes/Traits.h"
#include "Support/Explain.h"
#include "Support/Passes.h"

#define DEBUG_TYPE "spirv-ext-outline-launches"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_OUTLINELAUNCHES
#include "Support/Passes.h.inc"

/// Of a workgroup, where each trip of a loop gets a thread.
constexpr int64_t kLoopThreads = 64;

namespace {
class LaunchOutliner {
public:
  LaunchOutliner(func::FuncOp function, SymbolTable &kernels, bool sumsInTree)
      : launcher(function, kernels), target(Target::of(function)),
        sumsInTree(sumsInTree) {}

  LogicalResult outline(Block &block) {
    SetVector<Operation *> run;
    for (Operation *op = &block.front(), *next; op; op = next) {
      next = op->getNextNode();
      Role role = next ? roleOf(op) : Role::Host;
      bool follows = llvm::any_of(outerOperands(op), [&](OpOperand *operand) {
        return run.contains(operand->get().getDefiningOp());
      });
      if (role == Role::Serial || (role == Role::Pure && follows)) {
        run.insert(op);
        continue;
      }
      // The kernel runs where its last op stood, so these may come first.
      bool isIdle = next && !follows &&
                    (role == Role::Pure || isViewOp(op) || isAllocation(op) ||
                     isa<memref::DimOp, DataOp>(op));
      if (!isIdle && !run.empty()) {
        if (failed(outlineSerial(std::exchange(run, {}).getArrayRef(), op)))
          return failure();
        // What was handed on is read just ahead of its user.
        if (isa<vector::TransferReadOp>(op->getPrevNode()))
          return op->emitOpError("cannot be given a vector by the host");
        next = op->getNextNode();
      }
      if (role == Role::Launch && failed(outlineLaunch(op)))
        return failure();
      if (role == Role::Flow)
        for (Region &region : op->getRegions())
          for (Block &nested : region)
            if (failed(outline(nested)))
              return failure();
    }
    return success();
  }

  Launcher launcher;

private:
  static bool isLocalMemory(Value memory) {
    return spaceOf(memory.getType()) != Space::Storage;
  }

  /// Gives later ops the result `value` of a kernel, through memory.
  LogicalResult handOn(TensorBuilder &host, Value value,
                       gpu::GPUFuncOp kernel) {
    SmallVector<OpOperand *> uses;
    for (OpOperand &use : value.getUses())
      if (!kernel->isAncestor(use.getOwner()))
        uses.push_back(&use);
    if (uses.empty())
      return success();
    if (!isa<VectorType>(value.getType()) && !isStorableScalar(value))
      return value.getDefiningOp()->emitOpError()
             << "must run in a kernel, which cannot hand " << value.getType()
             << " back to the host";
    auto vector = dyn_cast<VectorType>(value.getType());
    ArrayRef<int64_t> shape = vector ? vector.getShape() : ArrayRef<int64_t>();
    Value memory = memref::AllocOp::create(
        host, MemRefType::get(shape, getElementTypeOrSelf(value)));
    Values origin(shape.size(), host.valueOf(0));
    ImplicitLocOpBuilder b(value.getLoc(), kernel.front().getTerminator());
    if (vector)
      vector::TransferWriteOp::create(b, value, memory, origin);
    else
      memref::StoreOp::create(b, value, memory, origin);
    for (OpOperand *use : uses) {
      // Where all of a later kernel's threads can read it.
      b.setInsertionPoint(use->getOwner());
      use->set(vector ? Value(vector::TransferReadOp::create(
                            b, vector, memory, origin, std::nullopt))
                      : memref::LoadOp::create(b, memory, origin));
    }
    return success();
  }

  LogicalResult outlineSerial(ArrayRef<Operation *> ops, Operation *next) {
    gpu::GPUFuncOp kernel = launcher.begin(ops.front()->getLoc());
    Block *home = next->getBlock();
    // What reads the kernel's results is put between this and `next`.
    OpBuilder plain(next);
    TensorBuilder b(
        ub::PoisonOp::create(plain, next->getLoc(), plain.getIndexType()));
    b.setLoc(kernel.getLoc());
    for (Operation *op : ops)
      op->moveBefore(kernel.front().getTerminator());
    for (Operation *op : ops)
      for (Value result : op->getResults())
        if (failed(handOn(b, result, kernel)))
          return failure();
    std::function<bool(Value)> isOnlyUsedInside = [&](Value memory) {
      return llvm::all_of(memory.getUsers(), [&](Operation *user) {
        return kernel->isAncestor(user) ||
               (isViewOp(user) && isOnlyUsedInside(user->getResult(0)));
      });
    };
    int32_t threads = share(kernel);
    explain(kernel.getLoc(), "launch",
            "this code has no parallel loop around it, so it runs in one "
            "workgroup of " +
                Twine(threads) + " threads");
    return launcher.finish(
        b, kernel, Int(1), {threads, 1, 1}, [&](Value memory) {
          return threads == 1 && memory.getParentBlock() == home &&
                 suitsOneThread(memory) && isOnlyUsedInside(memory);
        });
  }

  /// Returns how many threads share it.
  int32_t share(gpu::GPUFuncOp kernel) {
    int64_t threads = prepareToShare(kernel.front(), target);
    shareAmongThreads(kernel.front(), threads, sumsInTree);
    return threads;
  }

  LogicalResult outlineLaunch(Operation *op) {
    LLVM_DEBUG(llvm::dbgs() << op->getName() << " at " << op->getLoc() << "\n");
    TensorBuilder b(op);
    gpu::GPUFuncOp kernel = launcher.begin(op->getLoc());
    auto launch = dyn_cast<gpu::LaunchOp>(op);
    if (failed(launch ? outlineGpuLaunch(b, launch, kernel)
                      : outlineLoop(b, op, kernel)))
      return failure();
    b.replace(op, {});
    return success();
  }

  LogicalResult outlineGpuLaunch(TensorBuilder &host, gpu::LaunchOp op,
                                 gpu::GPUFuncOp kernel) {
    if (op.hasClusterSize() || !op->use_empty())
      return op.emitOpError(
          "can have no clusters, and give its token to no loop or branch");
    SmallVector<int32_t> threads;
    for (Value size :
         {op.getBlockSizeX(), op.getBlockSizeY(), op.getBlockSizeZ()}) {
      int64_t known = getConstantIntValue(size).value_or(0);
      if (known < 1 || known > 1 << 16)
        return op.emitOpError(
            "needs a workgroup size of three constants from 1 to 65536");
      threads.push_back(known);
    }
    // Stock mapping gives out the workgroups first, and the threads later.
    bool isUnmapped =
        llvm::all_of(threads, [](int32_t size) { return size == 1; }) &&
        holds(op, [](Operation *each) {
          return isParallelLoop(each) && each->hasAttr("mapping");
        });
    auto b = ImplicitLocOpBuilder::atBlockBegin(op.getLoc(), &kernel.front());
    Values arguments;
    auto axes = {gpu::Dimension::x, gpu::Dimension::y, gpu::Dimension::z};
    for (gpu::Dimension axis : axes)
      arguments.push_back(gpu::BlockIdOp::create(b, axis));
    for (gpu::Dimension axis : axes)
      arguments.push_back(isUnmapped
                              ? Value(arith::ConstantIndexOp::create(b, 0))
                              : gpu::ThreadIdOp::create(b, axis));
    for (gpu::Dimension axis : axes)
      arguments.push_back(gpu::GridDimOp::create(b, axis));
    for (int32_t size : threads)
      arguments.push_back(arith::ConstantIndexOp::create(b, size));
    for (BlockArgument memory :
         op.getBody().getArguments().drop_front(arguments.size())) {
      auto type = cast<MemRefType>(memory.getType());
      if (!type.hasStaticShape() ||
          type.getLayout().getAffineMap().getNumSymbols() != 0)
        return emitError(memory.getLoc(),
                         "an attribution needs a static shape");
      bool isShared = llvm::is_contained(op.getWorkgroupAttributions(), memory);
      arguments.push_back(castMemRef(
          b,
          memref::AllocOp::create(
              b,
              isShared ? inSpace(type, workgroupSpace(b.getContext())) : type),
          type));
    }
    if (isUnmapped && failed(checkHasNoThreads(op)))
      return failure();
    spliceBlock(b, op.getBody().front(), arguments);
    if (isUnmapped)
      threads[0] = share(kernel);
    return launcher.finish(host, kernel,
                           {host.indexOf(op.getGridSizeX()),
                            host.indexOf(op.getGridSizeY()),
                            host.indexOf(op.getGridSizeZ())},
                           threads, isLocalMemory);
  }

  static LogicalResult checkHasNoThreads(Operation *root) {
    WalkResult walk = root->walk([&](Operation *op) -> WalkResult {
      if (op == root || !isa_and_present<gpu::GPUDialect>(op->getDialect()) ||
          isa<gpu::PrintfOp, gpu::TerminatorOp>(op) ||
          (isa<gpu::LaunchOp>(root) && isa<gpu::BlockIdOp, gpu::GridDimOp>(op)))
        return success();
      // The threads that share the code get barriers where they need them.
      if (isa<gpu::BarrierOp>(op))
        return op->erase(), success();
      return op->emitOpError("needs threads, which the parallel loop around it "
                             "has not been given yet");
    });
    return failure(walk.wasInterrupted());
  }

  /// A trip goes to a workgroup if its threads can share it, and else to one
  /// thread.
  LogicalResult outlineLoop(TensorBuilder &host, Operation *op,
                            gpu::GPUFuncOp kernel) {
    if (failed(checkHasNoThreads(op)))
      return failure();
    auto mapping = op->getAttrOfType<ArrayAttr>("mapping");
    bool isOnBlocks =
        mapping &&
        llvm::any_of(mapping, llvm::IsaPred<gpu::GPUBlockMappingAttr>);
    int64_t sharing = prepareToShare(op->getRegion(0).front(), target);
    bool isWhole =
        isOnBlocks || sharing > 1 || holds(op, [](Operation *each) {
          return isAllocation(each) &&
                 spaceOf(each->getResultTypes()[0]) == Space::Workgroup;
        });
    Int count = Trips(host, op).count();
    int64_t together = isWhole
                           ? 1
                           : std::min(mapping && !count.value
                                          ? std::max<int64_t>(count.literal, 1)
                                          : kLoopThreads,
                                      WorkgroupLimits(target).threads);
    {
      TensorBuilder b(kernel.front().getTerminator());
      Trips trips(b, op);
      auto id = [&](Value value) { return Int(b, value); };
      Int trip = (id(gpu::BlockIdOp::create(b, gpu::Dimension::y)) *
                      id(gpu::GridDimOp::create(b, gpu::Dimension::x)) +
                  id(gpu::BlockIdOp::create(b, gpu::Dimension::x))) *
                 together;
      if (!isWhole)
        trip = trip + id(gpu::ThreadIdOp::create(b, gpu::Dimension::x));
      b.when(unsignedLess(trip, trips.count()), [&] { trips.take(trip); });
    }
    // The branch above is the kernel's last op.
    shareAmongThreads(
        *cast<scf::IfOp>(kernel.front().getTerminator()->getPrevNode())
             .thenBlock(),
        sharing, sumsInTree);
    explain(op->getLoc(), "launch",
            isWhole ? "each trip of this loop gets a workgroup of " +
                          Twine(sharing) + " threads"
                    : Twine("each trip of this loop gets a thread"));
    return launcher.finish(
        host, kernel, divideUp(count, together),
        {int32_t(sharing * together), 1, 1},
        [&](Value memory) { return isOnBlocks && isLocalMemory(memory); });
  }

  Target target;
  bool sumsInTree;
};

struct OutlineLaunchesPass final
    : impl::OutlineLaunchesBase<OutlineLaunchesPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    registry.insert<bufferization::BufferizationDialect>();
  }

  LogicalResult run(ModuleOp module) {
    SymbolTable kernels(kernelsOf(module));
    for (auto kernel : kernelsOf(module).getOps<gpu::GPUFuncOp>())
      if (failed(flattenAllocations(kernel)))
        return failure();
    for (auto function : module.getOps<func::FuncOp>()) {
      if (!hasBuffers(function) && !holds(function, [](Operation *op) {
            return isPrint(op) || isa<gpu::LaunchOp>(op);
          }))
        continue;
      LaunchOutliner outliner(function, kernels, sums != "sequential");
      if (failed(prepareHostFunction(function)) ||
          failed(outliner.outline(function.front())) ||
          failed(lowerAffine(function)))
        return failure();
      kernelCount += outliner.launcher.kernelCount();
    }
    return success();
  }

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
