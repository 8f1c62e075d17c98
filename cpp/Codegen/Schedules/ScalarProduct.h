// A tile's product without matrix units. Each thread keeps a block of results
// in registers, and takes the steps of each in order, so tiling changes no bit.
// Workgroup memory holds a line of words for each step of a chunk.

#ifndef SPIRV_EXT_CODEGEN_SCHEDULES_SCALARPRODUCT_H
#define SPIRV_EXT_CODEGEN_SCHEDULES_SCALARPRODUCT_H

#include "Codegen/Schedules/TileAccumulator.h"

namespace mlir::spirv_ext {

/// The most results that a thread keeps.
constexpr int64_t kLargestBlock = 64;

struct ScalarLayout : Chunks {
  /// A product has its kernel to itself, or is one of a pair. All steps of the
  /// second's first factor are resident in workgroup memory.
  enum Role { Alone, First, Second };

  /// It may take `room` words, apart from a resident factor.
  ScalarLayout(const TileFactors &factors, int64_t mostSteps, Extent tile,
               int64_t threads, int64_t room, Role role = Alone);

  /// Of one slot.
  int64_t words() const {
    return depth * (pitches[0] * !isResident + pitches[1]);
  }

  Extent tile, block = {1, 1}, pitches;
  bool isResident;
  /// The steps of a trip of the innermost loop, where they are short.
  int64_t unrolled;
};

class ScalarProduct : public ScalarLayout {
public:
  /// The slots start at word `first` of `memory`, and a resident factor at 0.
  ScalarProduct(const TileFactors &factors, const ScalarLayout &layout,
                const TileStep &step, Value memory, int64_t first = 0);

  /// The thread's rows, or its columns.
  SmallVector<Index> ownLines(Indexer &indexer, unsigned side) const;
  /// Takes `steps`, from one state of the accumulator to the next. With each
  /// call, `chunksBefore` must grow by at least the chunks of the last.
  Values sum(Indexer &indexer, Steps steps, ValueRange state, Int chunksBefore);

  /// Gives `use` the thread's results in runs of neighbouring columns, each
  /// with its row in the tile and its number in that row.
  void forEachRun(ValueRange results,
                  function_ref<void(Int row, Int group, ValueRange)> use);
  /// Stores the results, as the resident factor of a later product whose steps
  /// are these columns. A block must have whole quads of rows.
  void keep(ValueRange results, int64_t pitch);

  TileAccumulator accumulator;

private:
  int64_t width(unsigned side) const { return std::min(block[side], kQuad); }
  Int group(unsigned side, Int run) const;
  Int address(unsigned side, Int chunk, Int slot, Int step) const;
  TileAccumulator::Factors loadFactors(Int chunk, Int slot, Int step);
  Values multiply(Int count, int64_t unit, Int chunk, Int slot, Bool hasOdd,
                  ValueRange start);

  const TileFactors &factors;
  KernelContext &context;
  Emitter &e;
  Value memory;
  int64_t first;
  /// For the even chunks and for the odd ones: the number of the last chunk in
  /// which a factor needed care.
  Value marks;
  std::array<Int, 2> place;
};

} // namespace mlir::spirv_ext

#endif
