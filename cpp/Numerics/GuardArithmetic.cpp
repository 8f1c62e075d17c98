// Lets f32 ops that need care use the device's instructions all the same. A
// chain of them runs natively; one test then says whether that was right, and
// if not, a copy runs whose ops later stages expand.

#include "Numerics/Chain.h"
#include "Numerics/EmulateFloats.h"
#include "Support/Passes.h"

#define DEBUG_TYPE "spirv-ext-guard-arithmetic"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_GUARDARITHMETIC
#include "Support/Passes.h.inc"

/// One tiny value sends a whole chain down the slow path.
constexpr size_t kLongestChain = 256;

/// Whether a second copy of `op` adds next to no code of its own.
static bool isCheapToCopy(Operation *op) {
  return (isa<math::FmaOp>(op) ||
          (isa_and_present<arith::ArithDialect>(op->getDialect()) &&
           !isa<arith::DivFOp, arith::RemFOp>(op))) &&
         !computesWithSmallFloat(op) &&
         llvm::all_of(op->getResultTypes(), [](Type type) {
           return type.isIntOrIndex() || type.isF32();
         });
}

static Values copyOps(Emitter &e, ArrayRef<Operation *> ops, ValueRange wanted,
                      IRMapping &mapping) {
  for (Operation *op : ops)
    e.clone(*op, mapping);
  return llvm::map_to_vector<4>(
      wanted, [&](Value value) { return mapping.lookupOrDefault(value); });
}

static SmallVector<Operation *> opsOf(Block &block) {
  return llvm::to_vector(llvm::make_pointer_range(block.without_terminator()));
}

namespace {
class Guards {
public:
  Guards(gpu::GPUFuncOp kernel, const SubnormalRule &rule)
      : kernel(kernel), rule(rule) {}

  /// Returns the count of tests.
  int run() {
    for (scf::IfOp op : collect<scf::IfOp>())
      if (op->removeAttr(kSpeculativeNote))
        guardSpeculation(op);
    for (scf::ForOp loop : collect<scf::ForOp>())
      guardLoop(loop);
    SmallVector<Block *> blocks;
    kernel.walk([&](Block *block) { blocks.push_back(block); });
    Emitter e(kernel);
    for (Block *block : blocks)
      guardBlock(e, *block);
    LLVM_DEBUG(llvm::dbgs()
               << kernel.getName() << ": " << testCount << " tests\n");
    return testCount;
  }

private:
  template <typename Op>
  SmallVector<Op> collect() {
    SmallVector<Op> ops;
    kernel.walk([&](Op op) { ops.push_back(op); });
    return ops;
  }

  /// The schedule has written the slow path itself.
  void guardSpeculation(scf::IfOp op) {
    Chain chain(rule);
    Values quick(op.thenYield().getOperands());
    for (Operation *each : opsOf(*op.thenBlock())) {
      each->moveBefore(op);
      chain.add(each);
    }
    llvm::for_each(chain.natives, markNative);
    if (!chain.needsTest()) {
      op.replaceAllUsesWith(quick);
      return op.erase();
    }
    Emitter e(kernel);
    e.setInsertionPoint(op);
    op.getConditionMutable().set(
        freezeInExpansion(e, emit(e, !chain.emitSuspicion(e))));
    ++testCount;
  }

  /// A loop such as Horner's needs one test, ahead of all its trips.
  void guardLoop(scf::ForOp loop) {
    SmallVector<Operation *> ops = opsOf(*loop.getBody());
    if (!llvm::all_of(ops, isCheapToCopy))
      return;
    Chain chain(rule, loop);
    for (Operation *op : ops)
      chain.add(op);
    if (chain.natives.empty() || !chain.holdsForEveryTrip())
      return;
    Emitter e(kernel);
    e.setInsertionPoint(loop);
    auto copy = [&](ArrayRef<Operation *> natives) {
      IRMapping mapping;
      Values results =
          copyOps(e, loop.getOperation(), loop.getResults(), mapping);
      for (Operation *op : natives)
        markNative(mapping.lookup(op));
      return results;
    };
    e.replace(loop, branch(
                        chain.emitSuspicion(e), [&] { return copy({}); },
                        [&] { return copy(chain.natives); }));
    ++testCount;
  }

  /// A chain grows until some other op needs one of its results.
  void guardBlock(Emitter &e, Block &block) {
    SetVector<Operation *> pending;
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      bool follows = llvm::any_of(op->getOperands(), [&](Value operand) {
        return pending.contains(operand.getDefiningOp());
      });
      bool joins = isCheapToCopy(op) && (follows || rule.needsCare(op));
      if (joins ? pending.size() == kLongestChain
                : follows || op->getNumRegions() || op == &block.back())
        guardChain(e, std::exchange(pending, {}), op);
      if (joins)
        pending.insert(op);
    }
  }

  void guardChain(Emitter &e, SetVector<Operation *> ops, Operation *next) {
    Chain chain(rule);
    for (Operation *op : ops)
      chain.add(op);
    // What only follows from the arithmetic can just as well follow the test.
    SmallVector<Operation *> after;
    DenseSet<Operation *> needed(llvm::from_range, chain.natives);
    for (Operation *op : llvm::reverse(ops))
      if (needed.contains(op))
        for (Value operand : op->getOperands())
          needed.insert(operand.getDefiningOp());
    ops.remove_if([&](Operation *op) {
      return !needed.contains(op) && (after.push_back(op), true);
    });

    if (chain.needsTest()) {
      SetVector<Value> results;
      SmallVector<OpOperand *> uses;
      for (Operation *op : ops) {
        op->moveBefore(next);
        for (OpOperand &use : op->getUses())
          if (!ops.contains(use.getOwner()))
            uses.push_back(&use), results.insert(use.get());
      }
      e.setInsertionPoint(next);
      e.setLoc(ops.back()->getLoc());
      IRMapping copies, checked;
      checked.map(results, branch(
                               chain.emitSuspicion(e),
                               [&] {
                                 return copyOps(e, ops.getArrayRef(),
                                                results.getArrayRef(), copies);
                               },
                               [&] { return Values(results.getArrayRef()); }));
      for (OpOperand *use : uses)
        use->set(checked.lookup(use->get()));
      for (Operation *op : after)
        op->moveBefore(next);
      ++testCount;
    }
    llvm::for_each(chain.natives, markNative);
  }

  gpu::GPUFuncOp kernel;
  const SubnormalRule &rule;
  int testCount = 0;
};

struct GuardArithmeticPass final
    : impl::GuardArithmeticBase<GuardArithmeticPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Denormals> mode = parseDenormals(&getContext(), denormals);
    if (failed(mode))
      return signalPassFailure();
    Target target = Target::of(getOperation());
    SubnormalRule rule{*mode, target};
    for (auto kernel : getOperation().getOps<gpu::GPUFuncOp>())
      chainCount += Guards(kernel, rule).run();
  }
};
} // namespace

} // namespace mlir::spirv_ext
