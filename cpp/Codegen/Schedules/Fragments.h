// Cooperative matrices, called fragments here, and the workgroup memory that
// they are loaded from. That holds each factor in the units' type, and in the
// order in which it lies in its buffer. It is counted in quads of words.

#ifndef SPIRV_EXT_CODEGEN_SCHEDULES_FRAGMENTS_H
#define SPIRV_EXT_CODEGEN_SCHEDULES_FRAGMENTS_H

#include "Analysis/MatrixUnits.h"
#include "Codegen/Schedules/TileLoader.h"

namespace mlir::spirv_ext {

using FragmentUse = spirv::CooperativeMatrixUseKHR;

/// Where the chunks of two factors lie.
struct FragmentLayout : Chunks {
  FragmentLayout(Units units, Extent tile, std::array<bool, 2> isAlongSteps)
      : tile(tile), isAlongSteps(isAlongSteps),
        perQuad(kWidestAccessBits / bitWidth(units.getAType())) {}

  /// A spare quad after each line spreads the lines over the memory banks.
  int64_t pitch(unsigned side) const {
    return (isAlongSteps[side] ? depth : tile[side]) / perQuad + 1;
  }
  int64_t quads(unsigned side) const {
    return tile[side] ? pitch(side) * (isAlongSteps[side] ? tile[side] : depth)
                      : 0;
  }
  /// Of one slot.
  int64_t quads() const { return quads(0) + quads(1); }
  /// `along` counts quads in the direction of memory, and `across` lines.
  Int address(unsigned side, Int slot, Int across, Int along) const {
    return slot * quads() + across * pitch(side) + along + side * quads(0);
  }

  Extent tile;
  std::array<bool, 2> isAlongSteps;
  int64_t perQuad;
};

class Fragments {
public:
  /// Allocates `quads` of workgroup memory.
  Fragments(Emitter &emitter, Units units, int64_t quads);

  Type typeOf(FragmentUse use) const;
  Value zero();
  Value multiplyAdd(Value first, Value second, Value total);

  /// Rows are `pitch` apart, or with `isTransposed`, columns. The first starts
  /// at the element `along` after `quad`.
  Value load(FragmentUse use, Int quad, int64_t pitch,
             bool isTransposed = false, Int along = 0);
  void store(Value totals, Int quad, int64_t pitch);
  /// The fragment at `line` and `step` of a factor. With `stepsAreRows`, its
  /// rows run along the steps.
  Value loadFactor(FragmentUse use, const FragmentLayout &layout, unsigned side,
                   Int slot, Int line, Int step, bool stepsAreRows);

  /// A loader that brings whole quads of each factor that has a tile.
  static TileLoader loaderFor(Indexer &indexer, const TileFactors &factors,
                              const FragmentLayout &layout);
  /// `left` steps remain from the start of the chunk; it is a multiple of
  /// `unit`, or of the depth. A factor is 0 past the last step.
  void storePatch(const FragmentLayout &layout, const Patch &patch, Int slot,
                  MutableArrayRef<Value> values, Int left, int64_t unit);
  /// The factors must be exact in the units' type.
  void storeQuad(Int quad, ValueRange factors);
  /// Two such floats as one word.
  Value packPair(Value low, Value high);

  Units units;
  Type element, total;
  /// The memory, as words.
  Value words;

private:
  bool isWide() const;
  Value pointerTo(Int quad, Int along);
  Value strideOf(int64_t quads);
  Value zeroUnless(Bool condition, Value value);

  Emitter &e;
  int64_t perQuad;
  Value elements;
};

Int subgroupNumber(Emitter &emitter);

} // namespace mlir::spirv_ext

#endif
