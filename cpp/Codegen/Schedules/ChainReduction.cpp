#include "Codegen/Schedules/RowLoop.h"

namespace mlir::spirv_ext {

Values reduceInChain(RowLoop &row, Indexer &outer, Team &team) {
  Emitter &e = row.e;
  Steps all = row.nest.stepsOf(outer, team.part);
  Values initial = row.initialValues(outer, team.rows);
  if (!team.termsEach)
    return row.take(outer, team, all, initial);

  StagedTerms terms(row, team, kBlockTerms);
  int64_t tripTerms = team.size * team.termsEach;
  auto take = [&](Int first, Int end, int64_t width, ValueRange start) {
    return loop(e, first, end, width, start, [&](Int term, ValueRange total) {
      return Values{terms.take(term, width, total.front())};
    });
  };
  return loop(
      e, 0, all.pieces(outer, tripTerms), 1, initial,
      [&](Int trip, ValueRange before) {
        Indexer indexer = outer;
        terms.stage(indexer, trip);
        Index count =
            all.piece(indexer, indexer.fromValue(trip), tripTerms).count;
        Int end = indexer.toInt(count), inQuads = end & -kQuad;
        Values total = take(0, inQuads, kQuad, before);
        return count.divisor() % kQuad == 0 ? total
                                            : take(inQuads, end, 1, total);
      });
}

} // namespace mlir::spirv_ext
