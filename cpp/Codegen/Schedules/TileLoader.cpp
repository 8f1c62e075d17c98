#include "Codegen/Schedules/TileLoader.h"

namespace mlir::spirv_ext {

SmallVector<Index> TileFactors::lines(Indexer &indexer, unsigned side,
                                      Int group, int64_t width) const {
  SmallVector<Index> all =
      neighbours(indexer, sides[side].tileNumber * (tile[side] / width) + group,
                 width, indexer.evaluate(countOf(side)));
  // Now, so that a loop that uses them does not divide.
  for (Index line : all)
    indexer.delinearize(line, sides[side].shape);
  return all;
}

void Chunks::fit(int64_t room, int64_t leastDepth,
                 function_ref<int64_t()> sizeOfSlot) {
  while (depth > leastDepth && sizeOfSlot() > room)
    depth /= 2;
  slots = 2 * sizeOfSlot() <= room ? 2 : 1;
}

void TileLoader::addPatches(Indexer &indexer, unsigned side, int64_t lines,
                            int64_t steps) {
  Int thread = threadNumber(factors.e);
  bool isAlongSteps = factors.sides[side].isAlongSteps;
  int64_t lineGroups = factors.tile[side] / lines,
          stepGroups = chunks.depth / steps, count = lineGroups * stepGroups;
  for (int64_t first = 0; first < count; first += chunks.threads) {
    Int number = (thread + first) % count;
    Int lineGroup = isAlongSteps ? number / stepGroups : number % lineGroups;
    patches.push_back({side, lineGroup,
                       isAlongSteps ? number % stepGroups : number / lineGroups,
                       factors.lines(indexer, side, lineGroup, lines), steps,
                       count < chunks.threads ? thread < count : Bool(true)});
  }
}

void TileLoader::copy(Indexer &indexer, Steps steps, Int chunk, Store store,
                      function_ref<void()> whileLoading) {
  SmallVector<TileFactors::Place> places;
  for (const Patch &patch : patches)
    for (Index step : neighbours(
             indexer, chunk * (chunks.depth / patch.steps) + patch.stepGroup,
             patch.steps, steps.count))
      for (Index line : patch.lines)
        places.push_back({patch.side, line, indexer.add(steps.first, step)});
  Values values = factors.load(indexer, places, whileLoading);
  MutableArrayRef<Value> rest = values;
  for (const Patch &patch : patches) {
    size_t size = patch.steps * patch.lines.size();
    store(patch, chunk, chunk % chunks.slots, rest.take_front(size));
    rest = rest.drop_front(size);
  }
  gpu::BarrierOp::create(factors.e);
}

Values TileLoader::run(Indexer &outer, Steps steps, ValueRange start,
                       Store store, Multiply multiply) {
  Emitter &e = factors.e;
  auto trip = [&](Int chunk, ValueRange before) {
    Indexer indexer = outer;
    Values totals;
    copy(indexer, steps, chunk, store, [&] {
      totals = multiply(chunk - 1, (chunk + 1) % chunks.slots, before);
      if (chunks.slots == 1)
        gpu::BarrierOp::create(e);
    });
    return totals;
  };
  Int count = steps.pieces(outer, chunks.depth);
  // NVIDIA's driver makes slower code when it knows the count.
  if (factors.context.target.isGpu())
    count = count + hiddenZero(e);
  // The first trip has nothing to multiply, and the last copies in vain. That
  // is cheaper than to compile either part twice.
  return loop(e, 0, count + min(count, 1), 1, start, trip);
}

} // namespace mlir::spirv_ext
