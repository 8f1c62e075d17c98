// A contraction in tiles, without matrix units.

#include "Codegen/Schedules/ScalarProduct.h"
#include "Codegen/Schedules/Tiles.h"
#include "Codegen/Tree.h"

namespace mlir::spirv_ext {

/// A workgroup has at least this many threads if its tile is large enough.
constexpr int64_t kLeastThreads = 128;
constexpr double kLoadCost = 16;

Launch emitScalarTiles(Tiles &tiles, Indexer &outer) {
  Emitter &e = tiles.e;
  const Target &target = tiles.context.target;
  TileStep step =
      TileStep::of(tiles.op, tiles.contraction, tiles.nest.mostSteps);
  // A step of much code gains nothing by sharing its loads more widely.
  int64_t largestBlock =
      kLargestBlock / (step.isShort(tiles.context.subnormals) ? 1 : 8);
  auto layOut = [&](Extent tile) {
    int64_t area = tile[0] * tile[1];
    int64_t threads = std::clamp<int64_t>(area / largestBlock,
                                          std::min(area, kLeastThreads), 256);
    return ScalarLayout(tiles, step.mostSteps, tile,
                        threadsFor(target, threads),
                        target.limits().getMaxComputeSharedMemorySize() / 4);
  };
  ScalarLayout layout =
      layOut(tiles.chooseTile({kQuad, kQuad}, kLoadCost, [&](Extent tile) {
        Extent block = layOut(tile).block;
        return block[0] * block[1] <= largestBlock;
      }));
  AffineExpr workgroups = tiles.place(outer, layout.tile);
  ScalarProduct product(tiles, layout, step,
                        allocateShared(e, layout.slots * layout.words()));

  Steps all = tiles.steps(outer);
  int64_t mostGroups =
      step.hasBlocks ? llvm::divideCeil(step.mostSteps, kGroupTerms) : 1;
  auto sumGroup = [&](Int group) {
    Indexer indexer = outer;
    SmallVector<Index> rows = product.ownLines(indexer, 0);
    Values start =
        tiles.initialValues(indexer, rows, product.ownLines(indexer, 1));
    Steps steps = all;
    if (mostGroups > 1) {
      for (Value &value : start)
        value = selectValue(group == 0, value, step.accumulation.identity(e));
      steps = all.piece(indexer, indexer.fromValue(group), kGroupTerms);
    }
    return product.accumulator.totalsOf(
        product.sum(indexer, steps, product.accumulator.start(start),
                    indexer.toInt(steps.first) / layout.depth));
  };
  product.forEachRun(
      sumGroupsInMemory(e, all.pieces(outer, kGroupTerms), mostGroups,
                        layout.block[0] * layout.block[1], step.accumulation,
                        sumGroup),
      [&](Int row, Int group, ValueRange results) {
        tiles.finish(outer, row, group, results, /*addsInitial=*/false);
      });
  return {int32_t(layout.threads), workgroups};
}

} // namespace mlir::spirv_ext
