// A workgroup makes one tile of a contraction's result. This is the grid of
// tiles, which is the same with and without matrix units.

#ifndef SPIRV_EXT_CODEGEN_SCHEDULES_TILES_H
#define SPIRV_EXT_CODEGEN_SCHEDULES_TILES_H

#include "Codegen/Schedules/TileLoader.h"

namespace mlir::spirv_ext {

/// The workgroups that a large GPU runs side by side.
constexpr double kComputeUnits = 132;

class Tiles : public TileFactors {
public:
  Tiles(KernelContext &context, linalg::LinalgOp op, ArrayRef<Output> outputs,
        Extent likelyCounts);

  /// The tile, of powers of two, that would finish first on a large GPU.
  /// Loading an element costs as much as `loadCost` multiplications.
  Extent chooseTile(Extent least, double loadCost,
                    function_ref<bool(Extent)> isPossible) const;
  /// Finds the workgroup's tile, and returns the count of workgroups.
  AffineExpr place(Indexer &indexer, Extent tile);

  /// The steps of the workgroup's part.
  Steps steps(Indexer &indexer) const;
  Coordinates pointAt(Indexer &indexer, Index row, Index column,
                      Index step) const;
  /// Row by row.
  Values initialValues(Indexer &indexer, ArrayRef<Index> rows,
                       ArrayRef<Index> columns);

  /// Makes the outputs from the results at one row of the tile and the columns
  /// `results.size() * group` onward. With `addsInitial` those lack their
  /// initial values.
  void finish(Indexer &indexer, Int row, Int group, ValueRange results,
              bool addsInitial);

  linalg::LinalgOp op;
  LoopNest nest;
  Contraction contraction;

private:
  ArrayRef<Output> outputs;
  /// The counts of rows and of columns to plan for, where they are not known.
  Extent likelyCounts;
  Coordinates batch;
  /// False in a spare workgroup, which repeats the last one's work so that no
  /// barrier sits in a branch.
  Bool isLive;
};

Launch emitScalarTiles(Tiles &tiles, Indexer &indexer);
Launch emitMatrixTiles(Tiles &tiles, Indexer &indexer);

} // namespace mlir::spirv_ext

#endif
