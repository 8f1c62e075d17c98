// A workgroup takes a tile of attention's rows through all their keys. The rows
// are the queries of all heads that share those keys. This is what is the same
// with and without matrix units.

#ifndef SPIRV_EXT_CODEGEN_SCHEDULES_ATTENTIONTILES_H
#define SPIRV_EXT_CODEGEN_SCHEDULES_ATTENTIONTILES_H

#include "Codegen/Schedules/TileLoader.h"

namespace mlir::spirv_ext {

/// No row of the tile has a key before `first` or from `end` on, and every row
/// has all keys before `plainEnd`.
struct KeyRange {
  Int first, plainEnd, end;
};

class AttentionTiles {
public:
  AttentionTiles(KernelContext &context, AttentionOp op,
                 ArrayRef<Output> outputs);

  /// Halves `rows` while that wastes less, or gives idle cores some work.
  int64_t fitRows(int64_t rows, int64_t least) const;
  /// Finds the workgroup's tile of the output, and returns the count of
  /// workgroups.
  AffineExpr place(Indexer &indexer, Extent tile);
  KeyRange findKeys(Indexer &indexer, int64_t threads);

  /// An operand as the factor of a tile. Its lines are its queries or keys, and
  /// its steps the depth; or with `isByDepth`, the other way round.
  struct Factor {
    Value tensor;
    bool isByDepth;
  };
  /// A null tensor stands for one that is not loaded.
  TileFactors factorsOf(std::array<Factor, 2> operands);

  /// The rows `width * group` onward of the tile, kept in range.
  SmallVector<Index> ownRows(Indexer &indexer, Int group, int64_t width) const;
  /// Pairs of a row and a key, both in range.
  using Pair = std::pair<Index, Index>;
  SmallVector<Bool> areIncluded(Indexer &indexer, ArrayRef<Pair> pairs);
  /// Nulls if there is no bias.
  Values biasesAt(Indexer &indexer, ArrayRef<Pair> pairs);
  Real scale(Indexer &indexer);

  /// At one row of the tile, and its columns `values.size() * group` onward.
  void storeOutput(Indexer &indexer, Int row, Int group, ValueRange values);
  void storeLogSum(Indexer &indexer, Int row, function_ref<Real()> logSum);
  bool needsLogSums() const { return bool(logSums.buffer); }

  KernelContext &context;
  Emitter &e;
  AttentionOp op;
  AffineExpr rows, keys, depth, columns;
  Extent tile = {};
  std::array<Int, 2> tileNumbers;

private:
  Element at(Indexer &indexer, Value tensor, Index row, Index last) const;
  Values valuesAt(Indexer &indexer, Value tensor, ArrayRef<Pair> pairs);

  Output output = {}, logSums = {};
  /// The heads that share keys, and the queries of each.
  Shape rowShape;
  /// Up to the head of the keys.
  Shape batchShape;
  Coordinates batch;
  /// False in a spare workgroup, as in `Tiles`.
  Bool isLive;
};

/// Fails if the target has too few threads or too little memory.
FailureOr<Launch> emitScalarAttention(AttentionTiles &tiles, Indexer &indexer);
Launch emitMatrixAttention(AttentionTiles &tiles, Indexer &indexer);

} // namespace mlir::spirv_ext

#endif
