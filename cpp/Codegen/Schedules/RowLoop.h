// A team of threads runs the long reductions of some rows, one loop after
// another. Each way to share a loop gives every thread of the team the results.

#ifndef SPIRV_EXT_CODEGEN_SCHEDULES_ROWLOOP_H
#define SPIRV_EXT_CODEGEN_SCHEDULES_ROWLOOP_H

#include "Codegen/Schedule.h"

namespace mlir::spirv_ext {

/// Workgroup memory that the loops of a kernel take turns to use.
class Scratch {
public:
  explicit Scratch(bool isWide) : isWide(isWide) {}
  Value get(Emitter &emitter, int64_t words);

private:
  bool isWide;
  Value memory;
};

/// Steps that one thread loads, kept in range, and whether each exists.
struct OwnSteps {
  SmallVector<Index> steps;
  SmallVector<Bool> exist;
};

struct Team {
  /// The thread's steps among the `size * termsEach` of trip `trip`. They come
  /// in runs of `termWidth`, and those of neighbouring threads are neighbours.
  OwnSteps ownSteps(Indexer &indexer, Steps all, Int trip) const;

  /// The threads of a team, and the teams of a workgroup.
  int64_t size = 1, count = 1;
  /// The thread's number in its team, and the team's in its workgroup.
  Int turn, number;

  /// The team's rows, as positions in the results. They are neighbours in runs
  /// of `rowWidth`, where that divides each of `rowSizes`.
  std::function<SmallVector<Index>(Indexer &)> rowsIn;
  SmallVector<Index> rows;
  int64_t rowWidth = 1;
  SetVector<AffineExpr> rowSizes;
  Index part;

  /// The terms that a thread puts into workgroup memory on each trip; 0 if
  /// threads load their own.
  int64_t termsEach = 0, termWidth = kQuad;
  /// If one trip takes the whole row, its steps. `memo` then keeps what they
  /// read, for later loops and for the outputs.
  std::optional<OwnSteps> held;
  Evaluator::Memo memo;

  Scratch terms{/*isWide=*/true}, sums{/*isWide=*/false};
};

/// One long reduction. Values come as all results of the team's first row, then
/// those of the next.
class RowLoop {
public:
  RowLoop(KernelContext &context, linalg::LinalgOp op);

  Values initialValues(Indexer &indexer, ArrayRef<Index> rows);
  /// What a partial result starts from.
  Values neutralValues(ValueRange initial);
  Values combine(ValueRange earlier, ValueRange later);
  /// `results`, or `initial` if there were no steps and the two can differ.
  Values unlessEmpty(Indexer &indexer, ValueRange results, ValueRange initial);

  /// Takes `steps` in order. With a `stride`, it takes only every such run of
  /// them, from run `turn` on.
  Values take(Indexer &indexer, Team &team, Steps steps, ValueRange start,
              Int turn = 0, int64_t stride = 1);
  /// Takes the team's held steps.
  Values takeHeld(Indexer &indexer, Team &team, ValueRange start);
  /// The sizes that decide whether the loads of neighbouring steps can be wide.
  SetVector<AffineExpr> stepSizes() const;

  KernelContext &context;
  Emitter &e;
  linalg::LinalgOp op;
  LoopNest nest;
  std::optional<Fold> fold;
  FusedOps fused;
  /// One that is used, whose elements are the rows.
  Value result;
  bool isAlongMemory;
  /// Whether all rows read the same elements of some input.
  bool hasSharedInput = false;
  /// The steps whose elements one wide load brings.
  int64_t chunk = 1;

private:
  bool isLight() const;
  int64_t unrolledSteps(const Team &team) const;
  Values takeSteps(Indexer &indexer, ArrayRef<Index> rows, ValueRange start,
                   const OwnSteps &steps, Evaluator::Memo *memo = nullptr);
};

/// The terms of one trip, on their way through workgroup memory from the
/// threads that load them to those that take them.
class StagedTerms {
public:
  StagedTerms(RowLoop &loop, Team &team, int64_t blockTerms);

  /// The words that a workgroup needs for `terms` terms.
  static int64_t wordsFor(const Fold &fold, int64_t terms);
  /// Terms that do not exist become `neutral`, if that is given.
  void stage(Indexer &indexer, Int trip, Value neutral = nullptr);
  /// Takes `count` terms, which lie in one block and one quad or whole quads.
  Value take(Int first, int64_t count, Value total);

private:
  Int address(unsigned operand, Int term) const;

  RowLoop &loop;
  Team &team;
  Type type;
  int64_t blockTerms, pitch;
  Value memory;
};

/// In one chain. Each thread takes all steps, and the team shares the loads.
Values reduceInChain(RowLoop &loop, Indexer &indexer, Team &team);
/// Each thread takes whole blocks of the tree.
Values reduceInTree(RowLoop &loop, Indexer &indexer, Team &team);
/// For a team that is a whole workgroup.
Values reduceInAnyOrder(RowLoop &loop, Indexer &indexer, Team &team);

} // namespace mlir::spirv_ext

#endif
