// A tile takes its steps in chunks: all threads copy both factors of a chunk
// into workgroup memory, each element once, and then multiply from there.

#ifndef SPIRV_EXT_CODEGEN_SCHEDULES_TILELOADER_H
#define SPIRV_EXT_CODEGEN_SCHEDULES_TILELOADER_H

#include "Codegen/Schedule.h"

namespace mlir::spirv_ext {

/// The rows and the columns of something.
using Extent = std::array<int64_t, 2>;

/// The two matrices that a workgroup loads. Each has lines, and steps along
/// them.
struct TileFactors {
  struct Side {
    /// The lines are the points of this shape, and the workgroup has the tile
    /// of them that has this number.
    Shape shape = {};
    Int tileNumber = 0;
    /// Whether neighbouring steps are neighbours in memory.
    bool isAlongSteps = false;
    /// The narrowest type that it is loaded in.
    int64_t narrowestBits = 32;
  };
  struct Place {
    unsigned side;
    Index line, step;
  };

  explicit TileFactors(KernelContext &context)
      : context(context), e(context.e) {}

  AffineExpr countOf(unsigned side) const {
    return product(sides[side].shape, e.getContext());
  }
  /// The lines `width * group` onward of the tile, kept in range.
  SmallVector<Index> lines(Indexer &indexer, unsigned side, Int group,
                           int64_t width) const;

  KernelContext &context;
  Emitter &e;
  std::array<Side, 2> sides;
  Extent tile = {};
  /// Its last argument, if given, emits code between the loads and their use.
  std::function<Values(Indexer &, ArrayRef<Place>, function_ref<void()>)> load;
};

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
  TileLoader(const TileFactors &factors, Chunks chunks)
      : factors(factors), chunks(chunks) {}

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
  /// Loads one chunk, and ends with a barrier.
  void copy(Indexer &indexer, Steps steps, Int chunk, Store store,
            function_ref<void()> whileLoading = nullptr);

private:
  const TileFactors &factors;
  Chunks chunks;
  SmallVector<Patch> patches;
};

} // namespace mlir::spirv_ext

#endif
