// A block owns the buffers that it allocates or receives from a loop or a
// branch, and either frees each one or hands it on. The host places them.

#include "Dialect/Program.h"
#include "Support/Passes.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_PLANBUFFERS
#include "Support/Passes.h.inc"

static bool isOwnedBy(Block &block, Value value) {
  if (!isa<MemRefType>(value.getType()) || value.getParentBlock() != &block)
    return false;
  Operation *op = value.getDefiningOp();
  return op ? !isa<DataOp, FlagOp>(op) : !isa<ProgramOp>(block.getParentOp());
}

static void planBlock(Block &block) {
  // Null stands for the start of the block.
  llvm::MapVector<Value, Operation *> lastUse;
  for (Value argument : block.getArguments())
    lastUse[argument] = nullptr;
  for (Operation &op : block) {
    op.walk([&](Operation *user) {
      for (Value operand : user->getOperands())
        lastUse[operand] = &op;
    });
    for (Value result : op.getResults())
      lastUse[result] = &op;
  }

  SmallVector<CopyOp> dropped;
  for (auto copy : block.getOps<CopyOp>()) {
    Value source = copy.getSource();
    if (lastUse[source] != copy)
      continue;
    Operation *last = lastUse[copy];
    // A result is the caller's memory, which a loop or a branch cannot hand on.
    bool isResult = isa<ReturnOp>(last);
    if (isOwnedBy(block, source) &&
        (!isResult || isa<memref::AllocOp, CopyOp>(source.getDefiningOp()))) {
      copy.replaceAllUsesWith(source);
      lastUse[source] = last;
      dropped.push_back(copy);
    }
  }
  for (auto copy : block.getOps<CopyOp>())
    if (isa<BlockArgument>(copy.getSource()) &&
        lastUse[copy.getSource()] == copy && isa<ReturnOp>(lastUse[copy]))
      copy.setMayAlias(true);

  DenseSet<Operation *> isDropped(dropped.begin(), dropped.end());
  for (auto [value, last] : lastUse) {
    if (!isOwnedBy(block, value) || isDropped.contains(value.getDefiningOp()))
      continue;
    if (last && (last->hasTrait<OpTrait::IsTerminator>() ||
                 (isa<scf::WhileOp>(last) &&
                  llvm::is_contained(last->getOperands(), value))))
      continue;
    OpBuilder builder(&block,
                      last ? std::next(last->getIterator()) : block.begin());
    memref::DeallocOp::create(builder, value.getLoc(), value);
  }
  for (CopyOp copy : dropped)
    copy.erase();
}

namespace {
struct PlanBuffersPass final : impl::PlanBuffersBase<PlanBuffersPass> {
  using Base::Base;

  void runOnOperation() override {
    for (auto program : getOperation().getOps<ProgramOp>())
      program.walk([](Block *block) { planBlock(*block); });
  }
};
} // namespace

} // namespace mlir::spirv_ext
