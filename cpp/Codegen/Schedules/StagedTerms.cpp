// Threads that each took a run of steps would load far apart. So they load
// neighbouring terms instead, and swap them through workgroup memory.

#include "Codegen/Schedules/RowLoop.h"

namespace mlir::spirv_ext {

int64_t StagedTerms::wordsFor(const Fold &fold, int64_t terms) {
  return (terms + terms / kBlockTerms * kQuad) * fold.terms.size() *
         wordsOf(fold.terms.front().value.getType());
}

StagedTerms::StagedTerms(RowLoop &loop, Team &team, int64_t blockTerms)
    : loop(loop), team(team), type(loop.fold->terms.front().value.getType()),
      blockTerms(blockTerms) {
  int64_t terms = team.size * team.termsEach;
  pitch = terms + terms / blockTerms * kQuad;
  memory = team.terms.get(loop.e, team.count * wordsFor(*loop.fold, terms));
}

/// A spare quad after each block spreads the blocks over the memory banks.
Int StagedTerms::address(unsigned operand, Int term) const {
  return ((team.number + operand * team.count) * pitch + term +
          term / blockTerms * kQuad) *
         wordsOf(type);
}

void StagedTerms::stage(Indexer &outer, Int trip, Value neutral) {
  Emitter &e = loop.e;
  ArrayRef<Slice> slices = loop.fold->terms;
  auto load = [&](Indexer &indexer, const OwnSteps &own) {
    SmallVector<SlicePoint> points;
    for (const Slice &slice : slices)
      for (Index step : own.steps)
        points.push_back(
            {&slice,
             loop.nest.point(indexer, {loop.result, team.rows.front()}, step)});
    Values terms =
        Evaluator(loop.context, indexer, team.held ? &team.memo : nullptr)
            .evaluate(loop.nest, points);
    // The second factor of a neutral product is +0.
    for (auto [i, term] : llvm::enumerate(terms))
      if (neutral)
        term = selectValue(own.exist[i % team.termsEach], term,
                           int64_t(i) < team.termsEach ? neutral
                                                       : fromBits(e, 0, type));
    return terms;
  };
  Values terms =
      team.held
          ? load(outer, *team.held)
          : specialize(outer, true, loop.stepSizes().getArrayRef(),
                       team.termWidth, [&](Indexer &indexer, bool) {
                         return load(indexer,
                                     team.ownSteps(
                                         indexer,
                                         loop.nest.stepsOf(indexer, team.part),
                                         trip));
                       });
  gpu::BarrierOp::create(e);
  for (size_t i = 0; i < terms.size(); i += kQuad) {
    int64_t own = i % team.termsEach;
    Int term = (team.turn + own / team.termWidth * team.size) * team.termWidth +
               own % team.termWidth;
    storeWords(e, memory, address(i / team.termsEach, term),
               ArrayRef(terms).slice(i, kQuad));
  }
  gpu::BarrierOp::create(e);
}

Value StagedTerms::take(Int first, int64_t count, Value total) {
  const Fold &fold = *loop.fold;
  SmallVector<Values, 2> terms;
  for (unsigned operand : llvm::seq(fold.terms.size()))
    terms.push_back(
        loadWords(loop.e, memory, address(operand, first), count, type));
  for (int64_t step = 0; step < count; ++step) {
    IRMapping mapping;
    mapping.map(loop.op.getRegionOutputArgs().front(), total);
    for (auto [slice, values] : llvm::zip_equal(fold.terms, terms))
      mapping.map(slice.value, values[step]);
    total = loop.e.clone(*fold.step, mapping)->getResult(0);
  }
  return total;
}

} // namespace mlir::spirv_ext
