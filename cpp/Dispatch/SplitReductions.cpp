// Marks the reductions that sum in the tree. One that has too few results to
// fill a device becomes two: the first reduces each part of the steps, and the
// second the parts. A part of a tree sum is a node of the tree, so the split
// changes no bit.

#include "Analysis/Contraction.h"
#include "Analysis/Reductions.h"
#include "Input/Normalize/TensorBuilder.h"
#include "Numerics/Options.h"
#include "Support/Passes.h"

#define DEBUG_TYPE "spirv-ext-split-reductions"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_SPLITREDUCTIONS
#include "Support/Passes.h.inc"

/// The results that fill a large GPU: where a workgroup shares each one, where
/// a few threads do, and in tiles.
constexpr int64_t kEnoughAlong = 1 << 10, kEnoughAcross = 1 << 14,
                  kEnoughTiled = 1 << 20;
/// The least steps of a part of a product whose order is free.
constexpr int64_t kLeastFreePart = 512;
/// A norm loses its fusion when it is split, so its rows must be very long, or
/// of unknown length and very few.
constexpr int64_t kLongNorm = 1 << 16, kFewNorms = 8;

/// Whether the results of `op` soon go back to each element of their rows.
static bool isNorm(linalg::LinalgOp op) {
  SetVector<Value> reached(op->result_begin(), op->result_end());
  for (size_t next = 0; next < reached.size() && next < 32; ++next)
    for (OpOperand &use : reached[next].getUses()) {
      auto user = dyn_cast<linalg::LinalgOp>(use.getOwner());
      if (!user) {
        reached.insert_range(use.getOwner()->getResults());
      } else if (!isReduction(user)) {
        for (auto [loop, count] : llvm::enumerate(user.getStaticLoopRanges()))
          if (count != 1 &&
              !user.getMatchingIndexingMap(&use).isFunctionOfDim(loop))
            return true;
        reached.insert_range(user->getResults());
      }
    }
  return false;
}

namespace {
/// The sizes of a split, and the count of results from which on it is needless.
struct Split {
  int64_t partSteps, leastSteps, enoughResults;
  /// Whether a branch around the op would keep little from fusing into it.
  bool mayBranch = false;
};
} // namespace

static std::optional<Split> chooseSplit(linalg::LinalgOp op) {
  Shape loops = statedLoops(op), parallel;
  for (auto [count, iterator] :
       llvm::zip_equal(loops, op.getIteratorTypesArray()))
    if (iterator == utils::IteratorType::parallel)
      parallel.push_back(count);
  int64_t steps = mostSteps(op, loops);
  std::optional<int64_t> results =
      constantOf(product(parallel, op.getContext()));
  int64_t knownResults = SizeProduct(parallel).constant;

  auto byRows = [](bool isAlong, int64_t together) {
    return isAlong
               ? Split{kGroupTerms, 4 * kGroupTerms, kEnoughAlong * together}
               : Split{kGroupTerms, 2 * kGroupTerms, kEnoughAcross * together};
  };
  Split split = byRows(isAlongMemory(op), 1);
  std::optional<Contraction> product = Contraction::match(op, loops);
  if (product && product->isWorthTiling()) {
    split = {kGroupTerms, 2 * kGroupTerms, kEnoughTiled, /*mayBranch=*/true};
    if (unsigned few = product->shorterSide();
        product->mostLines(few) <= kFewLines) {
      split =
          byRows(product->sides[1 - few].isAlongSteps, product->mostLines(few));
    } else if (isOrderFree(op) && steps != INT64_MAX) {
      // Without a count of results, only a long product is worth a second pass.
      int64_t parts = results ? kEnoughTiled / std::max<int64_t>(*results, 1)
                              : std::max<int64_t>(steps / kGroupTerms, 1) * 2;
      split.partSteps = std::max<int64_t>(
          llvm::alignTo(llvm::divideCeil(steps, std::max<int64_t>(parts, 1)),
                        kGroupSize),
          kLeastFreePart);
      if (results)
        split.leastSteps = 2 * kLeastFreePart;
    }
  } else if (isAlongMemory(op) && isNorm(op)) {
    if (steps == INT64_MAX && results.value_or(INT64_MAX) > kFewNorms)
      return std::nullopt;
    split.leastSteps = kLongNorm;
  }
  split.mayBranch |=
      product && llvm::all_of(op.getDpsInputs(), llvm::IsaPred<BlockArgument>);
  if (steps < split.leastSteps || steps <= split.partSteps ||
      knownResults >= split.enoughResults || knownResults == 0)
    return std::nullopt;
  return split;
}

/// The first reduction: a copy of `op` with a loop over the parts.
static linalg::GenericOp reduceParts(TensorBuilder &b, linalg::LinalgOp op,
                                     Int parts, int64_t partSteps) {
  SmallVector<AffineMap> maps;
  Values starts;
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    Shape indices(map.getResults());
    if (op.isDpsInit(&operand)) {
      indices.insert(indices.begin(), b.getAffineDimExpr(op.getNumLoops()));
      Value identity = Accumulation::of(op, starts.size())->identity(b);
      Value dest = b.empty(inserting(b.sizesOf(operand.get()), 0, parts),
                           getElementTypeOrSelf(operand.get()));
      starts.push_back(b.combine(operand.get(), dest, [&](ValueRange in) {
        Bool isFirst = Int(b, linalg::IndexOp::create(b, 0)) == 0;
        return identity
                   ? arith::SelectOp::create(b, isFirst.value, in[0], identity)
                   : in[0];
      }));
    }
    maps.push_back(
        AffineMap::get(op.getNumLoops() + 1, 0, indices, b.getContext()));
  }
  SmallVector<utils::IteratorType> iterators = op.getIteratorTypesArray();
  iterators.push_back(utils::IteratorType::parallel);
  auto first =
      linalg::GenericOp::create(b, ValueRange(starts).getTypes(),
                                op.getDpsInputs(), starts, maps, iterators);
  IRMapping mapping;
  op->getRegion(0).cloneInto(&first.getRegion(), mapping);
  for (StringRef note : {kTreeNote, kFastProductNote, kGatedNote})
    if (Attribute value = op->getAttr(note))
      first->setAttr(note, value);
  first->setAttr(kPartNote, b.getI64IntegerAttr(partSteps));
  return first;
}

/// Both reductions. `isEmpty` says whether there are no steps.
static Values reduceTwice(TensorBuilder &b, linalg::LinalgOp op, Int parts,
                          int64_t partSteps, Bool isEmpty) {
  linalg::GenericOp first = reduceParts(b, op, parts, partSteps);

  Values totals;
  for (auto [number, initial] : llvm::enumerate(op.getDpsInits())) {
    Accumulation each = *Accumulation::of(op, number);
    Value start = initial;
    if (Value identity = each.identity(b))
      start = linalg::FillOp::create(b, identity, initial).getResult(0);
    Value total = b.combine(first.getResult(number), start, [&](ValueRange in) {
      return each.combine(b, in[1], in[0]);
    });
    if (!each.isOrderFree())
      total.getDefiningOp()->setAttr(kTreeNote,
                                     b.getI64IntegerAttr(kGroupSize));
    if (each.mayChangeInitial() && isEmpty.value) {
      total = b.combine({total, initial}, initial, [&](ValueRange in) {
        return arith::SelectOp::create(b, isEmpty.value, in[1], in[0]);
      });
    }
    totals.push_back(total);
  }
  return totals;
}

static void split(linalg::LinalgOp op, Split sizes) {
  TensorBuilder b(op);
  Int steps = 1, results = 1;
  for (auto [range, iterator] : llvm::zip_equal(
           op.createLoopRanges(b, b.getLoc()), op.getIteratorTypesArray())) {
    Int &count = iterator == utils::IteratorType::parallel ? results : steps;
    count = count * b.indexOf(range.size);
  }
  Bool pays = (results < sizes.enoughResults) & (steps >= sizes.leastSteps);
  Int parts = (steps + (sizes.partSteps - 1)) / sizes.partSteps;
  // A second pass is cheap beside many steps, or over few results. If neither
  // is known, the host branches.
  if (sizes.mayBranch && steps.value && results.value) {
    // The op stays, unused, so that its sizes are equal outside the branch too.
    b.setInsertionPointAfter(op);
    return op->replaceAllUsesWith(branch(
        pays, [&] { return reduceTwice(b, op, parts, sizes.partSteps, false); },
        [&] { return Values(b.clone(*op)->getResults()); }));
  }
  parts = select(pays, parts, 1);
  if (parts.value)
    parts = resize(parts, b.getIndexType());
  b.replace(op, reduceTwice(b, op, parts, sizes.partSteps, steps == 0));
}

namespace {
struct SplitReductionsPass final
    : impl::SplitReductionsBase<SplitReductionsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<bool> isTree =
        parseSwitch(&getContext(), "sums", sums, "sequential", "tree");
    if (failed(isTree))
      return signalPassFailure();
    getOperation().walk([&](linalg::LinalgOp op) {
      if (!isReduction(op) || !op.hasPureTensorSemantics())
        return;
      if (*isTree && followsTree(op))
        op->setAttr(kTreeNote, Builder(op).getI64IntegerAttr(kBlockTerms));
      if (!isParallel(op) || partStepsOf(op) ||
          !llvm::all_of(op->getResults(), isStorable))
        return;
      if (std::optional<Split> sizes = chooseSplit(op)) {
        LLVM_DEBUG(llvm::dbgs() << op.getLoc() << ": parts of "
                                << sizes->partSteps << " steps\n");
        split(op, *sizes);
        ++splitCount;
      }
    });
  }
};
} // namespace

} // namespace mlir::spirv_ext
