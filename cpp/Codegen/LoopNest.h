#ifndef SPIRV_EXT_CODEGEN_LOOPNEST_H
#define SPIRV_EXT_CODEGEN_LOOPNEST_H

#include "Analysis/Contraction.h"
#include "Codegen/Indexer.h"

namespace mlir::spirv_ext {

/// One element of a tensor, in row-major order. A scalar has only element 0.
struct Element {
  Value tensor;
  Index position;
  /// Which of the thread's rows it is for.
  unsigned lane = 0;
  /// Whether it may not exist, because something on the way here is empty.
  bool mayBeAbsent = false;
};

/// Consecutive steps of a reduction.
struct Steps {
  /// The run `number` of `size` steps, or what there is of it. Only with
  /// `mayBeBeyond` may it lie past the last one.
  Steps piece(Indexer &indexer, Index number, int64_t size,
              bool mayBeBeyond = false) const;
  /// The count of such runs.
  Int pieces(Indexer &indexer, int64_t size) const;

  Index first, count;
};

/// The loops of a linalg op, as outputs and the steps that each one takes.
class LoopNest {
public:
  explicit LoopNest(linalg::LinalgOp op);

  /// The steps of one part, or all if the op was not split. No part has more
  /// than part 0.
  Steps stepsOf(Indexer &indexer, Index part) const;
  /// The loop indices of step `step` toward an element of a result.
  Coordinates point(Indexer &indexer, Element output, Index step) const;
  /// The same for a contraction's result, by its batch, row and column.
  Coordinates point(Indexer &indexer, const Contraction &contraction,
                    ArrayRef<Index> batch, std::array<Index, 2> lines,
                    Index step) const;
  /// The element of `operand` that `point` reads or writes.
  Element at(Indexer &indexer, OpOperand &operand, ArrayRef<Index> point) const;

  linalg::LinalgOp op;
  /// The trip counts of the reduction loops.
  Shape reductionShape;
  /// The count of parts, which the first dimension of each result numbers.
  AffineExpr parts;
  /// The most steps of a part, or INT64_MAX if that is not known.
  int64_t mostSteps;

private:
  SmallVector<unsigned> reductionLoops;
};

} // namespace mlir::spirv_ext

#endif
