// On each trip the threads of a team sum consecutive blocks, one each. The sums
// meet in workgroup memory, where a leader for each row adds them in order. A
// reduction whose order is free may go this way too.

#include "Codegen/Schedules/RowLoop.h"
#include "Codegen/Tree.h"

namespace mlir::spirv_ext {

namespace {
class TreeReduction {
public:
  TreeReduction(RowLoop &row, Indexer &indexer, Team &team)
      : row(row), e(row.e), team(team),
        blockTerms(std::max(blockTermsOf(row.op), kBlockTerms)),
        blocks(std::min(team.size, kGroupSize)),
        initial(row.initialValues(indexer, team.rows)),
        neutral(row.neutralValues(initial)) {
    if (team.termsEach && row.fold) {
      terms.emplace(row, team, blockTerms);
      blocks = team.size * team.termsEach / blockTerms;
    }
    ledValues =
        llvm::divideCeil(team.rows.size(), team.size) * row.op->getNumResults();
    leaders = llvm::divideCeil(initial.size(), ledValues);
    for (Value value : initial)
      words = std::max(words, wordsOf(value.getType()));
    if (team.size > 1)
      memory = team.sums.get(e, leaders * ledValues * team.count *
                                    (blocks + 1) * words);
  }

  Values emit(Indexer &outer) {
    // Every team makes the trips of the longest part, to meet at the barriers.
    Steps longest = row.nest.stepsOf(outer, 0);
    int64_t groupTerms = blockTerms * kGroupSize,
            tripTerms = blockTerms * blocks;
    Values start = led(neutral);
    auto sumGroup = [&](Int group) {
      Indexer inGroup = outer;
      Int trips = longest.piece(inGroup, inGroup.fromValue(group), groupTerms)
                      .pieces(inGroup, tripTerms);
      return loop(e, 0, trips, 1, start, [&](Int trip, ValueRange before) {
        // What a held row's one trip computes serves the later loops too.
        Indexer inTrip = inGroup, &indexer = team.held ? outer : inTrip;
        return addBlocks(
            before, sumBlock(indexer, group * (kGroupSize / blocks) + trip));
      });
    };
    Values totals = sumGroups(
        e, longest.pieces(outer, groupTerms),
        llvm::divideCeil(row.nest.mostSteps, groupTerms), start,
        [&](ValueRange a, ValueRange b) { return row.combine(a, b); },
        sumGroup);
    return row.unlessEmpty(outer, announce(totals), initial);
  }

private:
  /// The terms or sums that a loop takes on each trip.
  int64_t unrolled(int64_t count) const {
    return std::gcd(count, row.context.target.isGpu() ? 16 : kQuad);
  }

  /// The sums of the thread's block in trip `trip`.
  Values sumBlock(Indexer &indexer, Int trip) {
    Int block = trip * blocks + team.turn;
    Values start;
    for (auto [first, later] : llvm::zip_equal(initial, neutral))
      start.push_back(selectValue(block == 0, first, later));
    if (!terms) {
      Steps all = row.nest.stepsOf(indexer, team.part);
      bool mayBeBeyond = all.count.base || blocks < team.size ||
                         all.count.offset % (blocks * blockTerms) != 0;
      return row.take(
          indexer, team,
          all.piece(indexer, indexer.fromValue(block), blockTerms, mayBeBeyond),
          start);
    }
    terms->stage(indexer, trip, neutral.front());
    int64_t width = row.fold->terms.size() == 1 ? unrolled(blockTerms) : kQuad;
    return loopIf(row.context, hasBlock(), 0, blockTerms, width, start,
                  [&](Int term, ValueRange total) {
                    return Values{terms->take(team.turn * blockTerms + term,
                                              width, total.front())};
                  });
  }

  Bool hasBlock() const {
    return blocks < team.size ? team.turn < blocks : Bool(true);
  }
  Bool isLeader() const {
    return leaders < team.size ? team.turn < leaders : Bool(true);
  }

  /// Those of `values` that the thread adds up, if it is a leader.
  Values led(ValueRange values) {
    Values mine;
    for (int64_t own = 0; own < ledValues; ++own) {
      Values choices;
      for (size_t i = own; i < values.size(); i += ledValues)
        choices.push_back(values[i]);
      mine.push_back(pick(team.turn, choices));
    }
    return mine;
  }

  /// The word after the last block's is for the result.
  Int address(Int value, Int block) const {
    return ((value * team.count + team.number) * (blocks + 1) + block) * words;
  }

  Values addBlocks(ValueRange before, ValueRange sums) {
    if (team.size == 1)
      return row.combine(before, sums);
    if (!terms)
      gpu::BarrierOp::create(e);
    when(hasBlock(), [&] {
      for (int64_t value = 0; value < leaders * ledValues; ++value)
        storeWords(e, memory, address(value, team.turn),
                   sums[value % sums.size()]);
    });
    gpu::BarrierOp::create(e);
    int64_t width = unrolled(blocks);
    return loopIf(row.context, isLeader(), 0, blocks, width, before,
                  [&](Int first, ValueRange start) {
                    Values totals(start);
                    for (int64_t block = 0; block < width; ++block) {
                      Values next;
                      for (auto [own, total] : llvm::enumerate(totals))
                        next.append(loadWords(
                            e, memory,
                            address(team.turn * ledValues + own, first + block),
                            1, total.getType()));
                      totals = row.combine(totals, next);
                    }
                    return totals;
                  });
  }

  /// Gives every thread what the leaders have.
  Values announce(ValueRange totals) {
    if (team.size == 1)
      return totals;
    when(isLeader(), [&] {
      for (auto [own, total] : llvm::enumerate(totals))
        storeWords(e, memory, address(team.turn * ledValues + own, blocks),
                   total);
    });
    gpu::BarrierOp::create(e);
    Values all;
    for (auto [value, first] : llvm::enumerate(initial))
      all.append(
          loadWords(e, memory, address(value, blocks), 1, first.getType()));
    return all;
  }

  RowLoop &row;
  Emitter &e;
  Team &team;
  /// The terms of a block, and the blocks of a trip.
  int64_t blockTerms, blocks;
  Values initial, neutral;
  std::optional<StagedTerms> terms;
  /// The threads that add the blocks' sums, and the values that each has.
  int64_t leaders, ledValues;
  /// Of each value in `memory`.
  int64_t words = 1;
  Value memory;
};
} // namespace

Values reduceInTree(RowLoop &loop, Indexer &indexer, Team &team) {
  return TreeReduction(loop, indexer, team).emit(indexer);
}

} // namespace mlir::spirv_ext
