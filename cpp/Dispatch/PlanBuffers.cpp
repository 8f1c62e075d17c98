// A block owns the buffers that it allocates or receives from a loop or a
// branch, and either frees each one or hands it on. The host places them.
//
// Each buffer is followed from where it is made. If its last use is a copy, the
// copy takes its memory. If that use is in a branch, both sides own it. And if
// a loop or a branch always gives back the memory that it got, it need not
// carry it: the buffer then stays where it is, and can be the caller's.

#include "Dialect/Program.h"
#include "Support/Passes.h"

#define DEBUG_TYPE "spirv-ext-plan-buffers"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_PLANBUFFERS
#include "Support/Passes.h.inc"

static bool isBuffer(Value value) { return isa<MemRefType>(value.getType()); }

static std::optional<unsigned> positionOf(Value value, ValueRange values) {
  auto found = llvm::find(values, value);
  return found == values.end() ? std::nullopt
                               : std::optional(found - values.begin());
}

namespace {
/// Where each buffer is last used, in each block that uses it.
class Lifetimes {
public:
  explicit Lifetimes(ProgramOp program) {
    program.walk([&](Operation *user) {
      for (Value buffer :
           llvm::make_filter_range(user->getOperands(), isBuffer))
        for (Operation *op = user;; op = op->getParentOp()) {
          lastUses[{op->getBlock(), buffer}] = op;
          if (op->getBlock() == buffer.getParentBlock())
            break;
        }
    });
  }

  /// Null if `block` does not use it.
  Operation *lastUse(Block &block, Value buffer) const {
    return lastUses.lookup({&block, buffer});
  }

  /// The result of `op` that is always the memory of `buffer`, if `op` is given
  /// that memory to keep. Null if there is none.
  Value passThrough(Operation *op, Value buffer) const {
    if (auto copy = dyn_cast<CopyOp>(op))
      return copy;
    if (auto branch = dyn_cast<scf::IfOp>(op); branch && op->getNumResults()) {
      std::optional<unsigned> exit = exitOf(*branch.thenBlock(), buffer);
      if (exit && exit == exitOf(*branch.elseBlock(), buffer))
        return op->getResult(*exit);
    }
    auto loop = dyn_cast<scf::WhileOp>(op);
    std::optional<unsigned> entry =
        loop ? positionOf(buffer, loop.getInits()) : std::nullopt;
    if (!entry)
      return nullptr;
    std::optional<unsigned> exit =
        exitOf(*loop.getBeforeBody(), loop.getBeforeArguments()[*entry]);
    if (exit &&
        entry == exitOf(*loop.getAfterBody(), loop.getAfterArguments()[*exit]))
      return op->getResult(*exit);
    return nullptr;
  }

private:
  /// Which of the values that `block` ends with is the memory of `buffer`.
  std::optional<unsigned> exitOf(Block &block, Value buffer) const {
    Operation *exit = block.getTerminator();
    while (Operation *last = buffer ? lastUse(block, buffer) : nullptr) {
      if (last == exit)
        return positionOf(buffer, exit->getOperands().drop_front(
                                      isa<scf::ConditionOp>(exit)));
      buffer = passThrough(last, buffer);
    }
    return std::nullopt;
  }

  DenseMap<std::pair<Block *, Value>, Operation *> lastUses;
};

class BufferPlanner {
public:
  explicit BufferPlanner(ProgramOp program)
      : program(program), lifetimes(program) {}

  void run() {
    SmallVector<Value> buffers;
    program.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
      for (Region &region : op->getRegions())
        llvm::append_range(buffers, region.getArguments());
      if (!isa<DataOp, FlagOp>(op))
        llvm::append_range(buffers, op->getResults());
    });
    for (Value buffer : buffers)
      if (isBuffer(buffer) && !origins.contains(buffer))
        follow(*buffer.getParentBlock(), buffer);

    Block &top = *program.getBody();
    for (Value result : cast<ReturnOp>(top.getTerminator()).getBuffers())
      if (auto copy = originOf(result).getDefiningOp<CopyOp>();
          copy && isa<BlockArgument>(copy.getSource()) &&
          lifetimes.lastUse(top, copy.getSource()) == copy)
        copy.setMayAlias(true);

    for (auto [buffer, origin] : origins)
      buffer.replaceAllUsesWith(origin);
    program.walk([&](Operation *op) { dropMerged(op); });
  }

private:
  /// The buffer whose memory `buffer` has taken, or else itself.
  Value originOf(Value buffer) const {
    return origins.lookup_or(buffer, buffer);
  }

  void merge(Value later, Value earlier) {
    Value origin = originOf(earlier);
    origins[later] = origin;
  }

  /// A result is the caller's memory, which a loop or a branch cannot hand on.
  bool mustStay(CopyOp copy) const {
    return isa_and_present<ReturnOp, OverwriteOp>(
               lifetimes.lastUse(*copy->getBlock(), copy)) &&
           !isa_and_present<memref::AllocOp, CopyOp>(
               originOf(copy.getSource()).getDefiningOp());
  }

  /// Settles what becomes of `buffer`, which `block` owns.
  void follow(Block &block, Value buffer) {
    while (buffer)
      buffer = followOnce(block, buffer);
  }

  /// Returns the value that holds the memory of `buffer` next, if any.
  Value followOnce(Block &block, Value buffer) {
    Operation *last = lifetimes.lastUse(block, buffer);
    if (last == block.getTerminator())
      return nullptr;
    auto copy = dyn_cast_if_present<CopyOp>(last);
    auto branch = dyn_cast_if_present<scf::IfOp>(last);
    auto loop = dyn_cast_if_present<scf::WhileOp>(last);
    auto isCopyInBranch = [&](Operation *user) {
      return isa<CopyOp>(user) && branch->isAncestor(user);
    };
    if (!(copy && !mustStay(copy)) &&
        !(branch && llvm::any_of(buffer.getUsers(), isCopyInBranch)) &&
        !(loop && positionOf(buffer, loop.getInits()))) {
      free(block, buffer, last);
      return nullptr;
    }

    Value next = lifetimes.passThrough(last, buffer);
    if (next)
      merge(next, buffer);
    if (branch) {
      follow(*branch.thenBlock(), buffer);
      follow(*branch.elseBlock(), buffer);
    } else if (loop && next) {
      for (Value argument :
           {loop.getBeforeArguments()[*positionOf(buffer, loop.getInits())],
            loop.getAfterArguments()[cast<OpResult>(next).getResultNumber()]}) {
        merge(argument, buffer);
        follow(*argument.getParentBlock(), argument);
      }
    }
    return next;
  }

  static void free(Block &block, Value buffer, Operation *last) {
    if (!last && buffer.getParentBlock() == &block)
      last = buffer.getDefiningOp();
    OpBuilder builder(&block,
                      last ? std::next(last->getIterator()) : block.begin());
    memref::DeallocOp::create(builder, buffer.getLoc(), buffer);
  }

  BitVector whichAreMerged(ValueRange values) const {
    BitVector merged;
    for (Value value : values)
      merged.push_back(origins.contains(value));
    return merged;
  }

  /// Removes the copies and carried values that others now stand for.
  void dropMerged(Operation *op) {
    BitVector results = whichAreMerged(op->getResults());
    if (results.none())
      return;
    if (isa<CopyOp>(op))
      return op->erase();
    if (auto loop = dyn_cast<scf::WhileOp>(op)) {
      BitVector inits = whichAreMerged(loop.getBeforeArguments());
      op->eraseOperands(inits);
      loop.getBeforeBody()->eraseArguments(inits);
      loop.getYieldOp()->eraseOperands(inits);
      loop.getAfterBody()->eraseArguments(results);
      BitVector passed(1); // The condition comes first.
      for (unsigned number = 0; number < results.size(); ++number)
        passed.push_back(results[number]);
      loop.getConditionOp()->eraseOperands(passed);
    } else {
      for (Region &side : op->getRegions())
        side.front().getTerminator()->eraseOperands(results);
    }
    IRRewriter(op->getContext()).eraseOpResults(op, results);
  }

  ProgramOp program;
  Lifetimes lifetimes;
  DenseMap<Value, Value> origins;
};
} // namespace

/// A branch that updates an argument, or else gives it back, copies it on both
/// sides. One copy ahead of the branch does the same, and can be the result.
static void copyArgumentsAheadOfBranches(ProgramOp program) {
  Lifetimes lifetimes(program);
  for (Value argument : program.getBody()->getArguments()) {
    auto branch = dyn_cast_if_present<scf::IfOp>(
        lifetimes.lastUse(*program.getBody(), argument));
    Value result = branch ? lifetimes.passThrough(branch, argument) : nullptr;
    if (!result)
      continue;
    OpBuilder builder(branch);
    Value copy =
        CopyOp::create(builder, branch.getLoc(), result.getType(), argument);
    argument.replaceUsesWithIf(copy, [&](OpOperand &use) {
      return branch->isAncestor(use.getOwner());
    });
  }
}

/// The new content of an argument can be made in its place, once nothing needs
/// the old one.
static void writeArgumentsDirectly(ProgramOp program) {
  Block &top = *program.getBody();
  for (auto op : llvm::to_vector(top.getOps<OverwriteOp>())) {
    Value content = op.getSource(), argument = op.getTarget();
    Operation *maker = content.getDefiningOp();
    if (!isa_and_present<memref::AllocOp, CopyOp>(maker) ||
        llvm::any_of(argument.getUsers(), [&](Operation *user) {
          return user != op && !isa<memref::DimOp>(user) &&
                 maker->isBeforeInBlock(top.findAncestorOpInBlock(*user));
        }))
      continue;
    op.erase();
    for (Operation *user : llvm::make_early_inc_range(content.getUsers()))
      if (isa<memref::DeallocOp>(user))
        user->erase();
    content.replaceAllUsesWith(argument);
    OpBuilder builder(maker);
    if (isa<CopyOp>(maker) && maker->getOperand(0) != argument)
      OverwriteOp::create(builder, maker->getLoc(), maker->getOperand(0),
                          argument);
    maker->erase();
  }
}

namespace {
struct PlanBuffersPass final : impl::PlanBuffersBase<PlanBuffersPass> {
  using Base::Base;

  void runOnOperation() override {
    for (auto program : getOperation().getOps<ProgramOp>()) {
      copyArgumentsAheadOfBranches(program);
      BufferPlanner(program).run();
      writeArgumentsDirectly(program);
      program.walk([&](Operation *op) {
        if (!isa<CopyOp, OverwriteOp>(op))
          return;
        LLVM_DEBUG(llvm::dbgs()
                   << "a copy remains at " << op->getLoc() << "\n");
        ++copyCount;
      });
    }
  }
};
} // namespace

} // namespace mlir::spirv_ext
