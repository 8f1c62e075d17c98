#include "Codegen/Schedules/RowLoop.h"

namespace mlir::spirv_ext {

Values reduceInAnyOrder(RowLoop &loop, Indexer &indexer, Team &team) {
  Emitter &e = loop.e;
  Values initial = loop.initialValues(indexer, team.rows);
  Values neutral = loop.neutralValues(initial);
  Values totals = team.held ? loop.takeHeld(indexer, team, neutral)
                            : loop.take(indexer, team,
                                        loop.nest.stepsOf(indexer, team.part),
                                        neutral, team.turn, team.size);
  for (auto [i, total] : llvm::enumerate(totals)) {
    Accumulation each =
        *Accumulation::of(loop.op, i % loop.op->getNumResults());
    total = gpu::AllReduceOp::create(
        e, total, e.getAttr<gpu::AllReduceOperationAttr>(*each.kind()),
        /*uniform=*/true);
    if (neutral[i] != initial[i])
      total = each.combine(e, initial[i], total);
  }
  return loop.unlessEmpty(indexer, totals, initial);
}

} // namespace mlir::spirv_ext
