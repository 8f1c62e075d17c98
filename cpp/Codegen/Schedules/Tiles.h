// A workgroup makes one tile of a contraction's result. It takes the steps in
// chunks: all threads copy both factors of a chunk into workgroup memory, each
// element once, and then multiply from there. This file has what is the same
// with and without matrix units.

#ifndef SPIRV_EXT_CODEGEN_SCHEDULES_TILES_H
#define SPIRV_EXT_CODEGEN_SCHEDULES_TILES_H

#include "Codegen/Schedule.h"

namespace mlir::spirv_ext {

/// The rows and the columns of something.
using Extent = std::array<int64_t, 2>;

/// One element of a factor: its side, its row or column, and its step.
struct Need {
  unsigned side;
  Index line, step;
};

class Tiles {
public:
  Tiles(KernelContext &context, linalg::LinalgOp op, Contraction contraction,
        ArrayRef<Output> outputs);

  /// The tile, of powers of two, that would finish first on a large GPU.
  /// Loading an element costs as much as `loadCost` multiplications.
  Extent chooseTile(Extent least, double loadCost,
                    function_ref<bool(Extent)> isPossible) const;
  /// The narrowest type that a factor is loaded in.
  int64_t narrowestBits(unsigned side) const;
  /// Finds the workgroup's tile, and returns the count of workgroups.
  AffineExpr place(Indexer &indexer, Extent tile);

  /// The rows or columns `width * group` onward of the tile, kept in range.
  SmallVector<Index> lines(Indexer &indexer, unsigned side, Int group,
                           int64_t width) const;
  Values evaluateFactors(Indexer &indexer, ArrayRef<Need> needs,
                         function_ref<void()> whileLoading);
  /// Row by row.
  Values initialValues(Indexer &indexer, ArrayRef<Index> rows,
                       ArrayRef<Index> columns);

  /// Copies `chunk` into `slot`. It calls its last argument once the loads are
  /// under way, and stores nothing before.
  using Copy =
      function_ref<void(Indexer &, Int chunk, Int slot, function_ref<void()>)>;
  /// The chunk is -1 at first, and has no steps.
  using Multiply = function_ref<Values(Int chunk, Int slot, ValueRange totals)>;
  /// Loads each chunk of `depth` steps while it multiplies the one before. Two
  /// slots of workgroup memory save a barrier.
  Values accumulate(Indexer &indexer, int64_t depth, int64_t slots,
                    ValueRange start, Copy copy, Multiply multiply,
                    bool hidesCount = false);

  /// Makes the outputs from the results at one row of the tile and the columns
  /// `results.size() * group` onward. With `addsInitial` those lack their
  /// initial values.
  void finish(Indexer &indexer, Int row, Int group, ValueRange results,
              bool addsInitial);
  /// Whether a step is a product and a sum in f32, on the device's own
  /// instructions. Then `runStep` also takes vectors, if `isSafe`.
  bool isPlainF32() const;
  /// With `isSafe`, it need not mind subnormals.
  Value runStep(Value total, Value first, Value second, bool isSafe);
  /// Whether a step on the device's own instructions may meet a subnormal that
  /// must be kept. It cannot while no operand `isTiny`.
  bool mayMeetSubnormals() const;
  /// One result, from memory, and with a test in every step.
  Value computeAlone(Indexer &indexer, Int row, Int column);

  KernelContext &context;
  Emitter &e;
  linalg::LinalgOp op;
  Contraction contraction;
  /// The counts of rows and of columns, and of steps.
  std::array<AffineExpr, 2> counts;
  AffineExpr steps;

private:
  Coordinates pointAt(Indexer &indexer, Index row, Index column,
                      Index step) const;

  LoopNest nest;
  ArrayRef<Output> outputs;
  /// Fusing a product that is exact changes no bit.
  bool isProductExact;
  Extent tile = {};
  std::array<Int, 2> tileNumbers;
  Coordinates batch;
  /// False in a spare workgroup, which repeats the last one's work so that no
  /// barrier sits in a branch.
  Bool isLive;
};

Launch emitScalarTiles(Tiles &tiles, Indexer &indexer);
/// Emits nothing unless the target's matrix units suit the contraction.
std::optional<Launch> emitMatrixTiles(Tiles &tiles, Indexer &indexer);

} // namespace mlir::spirv_ext

#endif
