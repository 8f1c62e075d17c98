// A loop may swap two buffers, and a branch may give either of two. The host
// has no memrefs to hand on, only the contents of each array.

#include "Host/Choices.h"

#include "Host/Buffers.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::spirv_ext {

static Operation *ownerOf(Value value) {
  return isa<OpResult>(value) ? value.getDefiningOp()
                              : value.getParentBlock()->getParentOp();
}

/// The operands that `value` may be; none if it is no choice.
static SmallVector<OpOperand *> sourcesOf(Value value) {
  Operation *op = ownerOf(value);
  auto result = dyn_cast<OpResult>(value);
  unsigned number = result ? result.getResultNumber()
                           : cast<BlockArgument>(value).getArgNumber();
  auto yielded = [&](unsigned region, unsigned position) {
    return &op->getRegion(region).front().getTerminator()->getOpOperand(
        position);
  };
  if (isa<arith::SelectOp>(op))
    return {&op->getOpOperand(1), &op->getOpOperand(2)};
  if (isa<scf::IfOp>(op))
    return {yielded(0, number), yielded(1, number)};
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return {&loop.getInitArgsMutable()[number - !result],
            yielded(0, number - !result)};
  if (!isa<scf::WhileOp>(op))
    return {};
  if (result || value.getParentRegion() == &op->getRegion(1))
    return {yielded(0, number + 1)};
  return {&op->getOpOperand(number), yielded(1, number)};
}

static Value skipCasts(Value memref) {
  while (auto cast = memref.getDefiningOp<memref::CastOp>())
    memref = cast.getSource();
  return memref;
}

/// The outermost op around `op` that becomes a kernel, or else itself.
static Operation *stepAround(Operation *op) {
  Operation *step = op;
  for (; op; op = op->getParentOp())
    if (isa<gpu::LaunchOp, linalg::LinalgOp, vector::MaskOp,
            memref::GenericAtomicRMWOp>(op) ||
        isParallelLoop(op))
      step = op;
  return step;
}

/// Makes `value` known ahead of `op`, if it is made in that op's branches.
static LogicalResult hoist(Value value, Operation *op) {
  if (DominanceInfo().properlyDominates(value, op))
    return success();
  Operation *maker = value.getDefiningOp();
  if (!maker || !op->isAncestor(maker) || maker->getNumRegions() != 0 ||
      !(isAllocation(maker) || isMemoryEffectFree(maker)))
    return failure();
  for (Operation *around = maker; around != op;)
    if (!isa<scf::IfOp>(around = around->getParentOp()))
      return failure();
  if (!llvm::all_of(maker->getOperands(),
                    [&](Value used) { return succeeded(hoist(used, op)); }))
    return failure();
  maker->moveBefore(op);
  return success();
}

/// A memref is no choice if both sides of a branch give it, or if each trip of
/// a loop hands it on as it got it.
static void skipSeemingChoices(Operation *op) {
  if (auto branch = dyn_cast<scf::IfOp>(op))
    for (OpResult result : branch.getResults())
      if (auto sources = sourcesOf(result);
          isMemRef(result) && sources[0]->get() == sources[1]->get())
        result.replaceAllUsesWith(sources[0]->get());
  if (auto loop = dyn_cast<scf::ForOp>(op))
    for (auto [init, own, next, result] :
         llvm::zip_equal(loop.getInitArgs(), loop.getRegionIterArgs(),
                         loop.getYieldedValues(), loop.getResults()))
      if (isMemRef(init) && skipCasts(next) == own) {
        own.replaceAllUsesWith(init);
        result.replaceAllUsesWith(init);
      }
}

/// Where each trip hands on a new allocation, it copies that to an array from
/// ahead of the loop, and hands on that. Such a copy costs nothing on the host.
static void holdNewAllocations(LoopLikeOpInterface loop) {
  Operation *exit = loop->getRegions().back().front().getTerminator();
  llvm::MapVector<Value, SmallVector<OpOperand *>> handedOn;
  for (OpOperand &next : exit->getOpOperands()) {
    Value given = skipCasts(next.get());
    if (!isMemRef(given) || loop.isDefinedOutsideOfLoop(rootOf(given)))
      continue;
    // Any other memref may be what the last trip made, which must then stay.
    if (!isAllocation(given.getDefiningOp()) ||
        !cast<MemRefType>(given.getType()).getLayout().isIdentity() ||
        !isa<MemRefType>(next.get().getType()))
      return;
    handedOn[given].push_back(&next);
  }
  for (auto &[made, uses] : handedOn) {
    TensorBuilder b(loop);
    auto type = cast<MemRefType>(made.getType());
    Values sizes(made.getDefiningOp()->getOperands()), heldSizes = sizes;
    for (int64_t dim : llvm::seq(type.getRank()))
      if (type.isDynamicDim(dim))
        if (Value &size = heldSizes[type.getDynamicDimIndex(dim)];
            !loop.isDefinedOutsideOfLoop(size))
          size = memref::DimOp::create(
              b, loop.getInits()[uses.front()->getOperandNumber()],
              b.valueOf(dim));
    Value held = memref::AllocOp::create(b, type, heldSizes);
    b.setInsertionPoint(exit);
    for (auto [size, heldSize] : llvm::zip_equal(sizes, heldSizes))
      if (size != heldSize)
        b.require(Int(b, size) == Int(b, heldSize),
                  "a loop must hand on memrefs of the size that it began with");
    memref::CopyOp::create(b, made, held);
    for (OpOperand *use : uses)
      use->set(castMemRef(b, held, cast<MemRefType>(use->get().getType())));
  }
}

namespace {
class Choices {
public:
  LogicalResult run(func::FuncOp function) {
    function.walk([&](Operation *op) {
      SmallVector<Value> values(op->getResults());
      for (Region &region : op->getRegions())
        llvm::append_range(values, region.getArguments());
      for (Value value : values)
        if (isMemRef(value) && stepAround(op) == op &&
            !sourcesOf(value).empty())
          candidates[value];
    });
    if (candidates.empty())
      return success();
    for (auto &[choice, own] : candidates)
      if (failed(findCandidates(choice, own)))
        return failure();

    // The casts on the way from one choice to the next then lose their uses.
    for (Value choice : candidates.keys())
      for (OpOperand *source : sourcesOf(choice))
        if (Value given = skipCasts(source->get());
            handedOn.insert(source).second)
          source->set(candidates.contains(given)
                          ? given
                          : numberOf(given, source->getOwner()));
    for (Value choice : candidates.keys())
      if (failed(branchAroundUses(choice)))
        return failure();
    SetVector<Operation *> owners;
    for (Value choice : candidates.keys()) {
      choice.setType(IndexType::get(choice.getContext()));
      owners.insert(ownerOf(choice));
    }
    // Most choices have one candidate, so that nothing needs their number.
    MLIRContext *context = function.getContext();
    RewritePatternSet patterns(context);
    scf::ForOp::getCanonicalizationPatterns(patterns, context);
    return applyOpPatternsGreedily(
        owners.getArrayRef(), std::move(patterns),
        GreedyRewriteConfig().enableFolding(false).setStrictness(
            GreedyRewriteStrictness::ExistingOps));
  }

private:
  LogicalResult findCandidates(Value choice, SmallVector<Value> &own) {
    SetVector<Value> reached;
    reached.insert(choice);
    for (size_t next = 0; next < reached.size(); ++next) {
      Value value = reached[next];
      if (candidates.contains(value)) {
        for (OpOperand *source : sourcesOf(value))
          reached.insert(skipCasts(source->get()));
        continue;
      }
      if (candidates.contains(rootOf(value)) ||
          failed(hoist(value, ownerOf(choice))))
        return emitError(
            value.getLoc(),
            "the host cannot hand on this memref: a loop can hand on either "
            "new allocations or arrays from ahead of it, and a branch those "
            "whose sizes are known ahead of it");
      own.push_back(value);
      all.insert(value);
    }
    return success();
  }

  Value numberOf(Value candidate, Operation *user) {
    OpBuilder b(user);
    return arith::ConstantIndexOp::create(
        b, user->getLoc(), llvm::find(all, candidate) - all.begin());
  }

  LogicalResult branchAroundUses(Value choice) {
    SetVector<Value> views;
    views.insert(choice);
    SetVector<Operation *> steps;
    for (size_t next = 0; next < views.size(); ++next)
      for (OpOperand &use : views[next].getUses()) {
        Operation *step = stepAround(use.getOwner());
        if (isViewOp(step) && !llvm::all_of(step->getResults().drop_front(),
                                            std::mem_fn(&Value::use_empty)))
          return step->emitOpError("cannot tell the dynamic strides of a "
                                   "memref that control flow chooses");
        if (isViewOp(step))
          views.insert_range(
              llvm::make_filter_range(step->getResults(), isMemRef));
        else if (!handedOn.contains(&use))
          steps.insert(step);
      }
    for (Operation *step : steps) {
      TensorBuilder b(step);
      std::function<Values(ArrayRef<Value>)> among = [&](ArrayRef<Value> rest) {
        auto withFirst = [&] {
          IRMapping mapping;
          ImplicitLocOpBuilder plain(step->getLoc(), b.getInsertionBlock(),
                                     b.getInsertionPoint());
          mapping.map(choice, castMemRef(plain, rest.front(),
                                         cast<MemRefType>(choice.getType())));
          for (Value view : llvm::drop_begin(views))
            if (isUsedIn(view, step))
              plain.clone(*view.getDefiningOp(), mapping);
          return Values(plain.clone(*step, mapping)->getResults());
        };
        if (rest.size() == 1)
          return withFirst();
        // The choice gets its type only once no use is left.
        Operation *test = arith::CmpIOp::create(
            b, arith::CmpIPredicate::eq, b.valueOf(0),
            b.valueOf(llvm::find(all, rest.front()) - all.begin()));
        test->setOperand(0, choice);
        return branch({b, test->getResult(0)}, withFirst,
                      [&] { return among(rest.drop_front()); });
      };
      b.replace(step, among(candidates[choice]));
    }
    for (Value view : llvm::reverse(ArrayRef(views.getArrayRef()).drop_front()))
      view.getDefiningOp()->erase();
    return success();
  }

  static bool isUsedIn(Value view, Operation *step) {
    return llvm::any_of(view.getUsers(), [&](Operation *user) {
      return step->isAncestor(user) ||
             (isViewOp(user) && stepAround(user) == user &&
              isUsedIn(user->getResult(0), step));
    });
  }

  llvm::MapVector<Value, SmallVector<Value>> candidates;
  SetVector<Value> all;
  DenseSet<OpOperand *> handedOn;
};
} // namespace

LogicalResult resolveChoices(func::FuncOp function) {
  function.walk(skipSeemingChoices);
  function.walk([](LoopLikeOpInterface loop) {
    if (isa<scf::ForOp, scf::WhileOp>(loop) && stepAround(loop) == loop)
      holdNewAllocations(loop);
  });
  return Choices().run(function);
}

} // namespace mlir::spirv_ext
