// A tile takes its steps in chunks: all threads copy both factors of a chunk
// into workgroup memory, each element once, and then multiply from there.

#ifndef SPIRV_EXT_CODEGEN_SCHEDULES_TILELOADER_H
#define SPIRV_EXT_CODEGEN_SCHEDULES_TILELOADER_H

#include "Codegen/Schedules/Tiles.h"

namespace mlir::spirv_ext {

/// How the chunks of a tile go through a workgroup.
struct Chunks {
  /// Fits `slots` and `depth` to `room`, given the size of one slot.
  void fit(int64_t room, int64_t leastDepth,
           function_ref<int64_t()> sizeOfSlot);

  int64_t threads;
  /// The steps of a chunk.
  int64_t depth;
  /// The chunks that workgroup memory holds. Two save a barrier.
  int64_t slots;
};

/// A zero that no driver knows of.
inline Int hiddenZero(Emitter &emitter) {
  return workgroupNumber(emitter) >> 31;
}

/// Some neighbouring lines at some neighbouring steps of a chunk, which one
/// thread copies.
struct Patch {
  unsigned side;
  Int lineGroup, stepGroup;
  SmallVector<Index> lines;
  int64_t steps;
  Bool isNeeded;
};

class TileLoader {
public:
  TileLoader(Tiles &tiles, Chunks chunks) : tiles(tiles), chunks(chunks) {}

  /// Deals out one side in patches of this many lines and steps. Neighbouring
  /// threads get neighbours in memory.
  void addPatches(Indexer &indexer, unsigned side, int64_t lines,
                  int64_t steps);

  /// It gets the patch's values step by step.
  using Store = function_ref<void(const Patch &, Int chunk, Int slot,
                                  MutableArrayRef<Value>)>;
  /// The chunk is -1 at first, and has no steps.
  using Multiply = function_ref<Values(Int chunk, Int slot, ValueRange totals)>;
  /// Loads each chunk of `steps` while it multiplies the one before.
  Values run(Indexer &indexer, Steps steps, ValueRange start, Store store,
             Multiply multiply);

private:
  Tiles &tiles;
  Chunks chunks;
  SmallVector<Patch> patches;
};

} // namespace mlir::spirv_ext

#endif
