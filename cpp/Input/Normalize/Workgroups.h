#ifndef SPIRV_EXT_INPUT_NORMALIZE_WORKGROUPS_H
#define SPIRV_EXT_INPUT_NORMALIZE_WORKGROUPS_H

#include "Input/Normalize/TensorBuilder.h"
#include "Target/Target.h"

namespace mlir::spirv_ext {

/// On a `spirv_ext.update`: each lane is a workgroup of so many threads, so the
/// body may hold barriers and workgroup memory. A grid may have more workgroups
/// than there are lanes, and those must change nothing.
constexpr StringLiteral kThreadsNote = "spirv_ext.note.threads";

/// What the target allows one workgroup.
struct WorkgroupLimits {
  explicit WorkgroupLimits(const Target &target);
  explicit WorkgroupLimits(TensorBuilder &b)
      : WorkgroupLimits(Target::of(b.getInsertionBlock()->getParentOp())) {}

  /// A power of two.
  int64_t threads;
  int64_t bytes;
  bool mayBePocl;
};

/// An update with `kThreadsNote`. The body gets the numbers of the workgroup
/// and of the thread. It must have no loop in a branch, which PoCL's compiler
/// can fail on: a thread that has nothing to do takes no trips instead.
Values updateInWorkgroups(TensorBuilder &b, Int workgroups, int64_t threads,
                          ValueRange dests,
                          function_ref<void(Int, Int, ValueRange)> body);
void barrier(TensorBuilder &b);

/// An array in workgroup memory. A narrow element has a word to itself.
class SharedArray {
public:
  SharedArray(TensorBuilder &b, int64_t count, Type element);
  static int64_t bytesOf(Type element);

  Value load(Int number) const;
  void store(Value value, Int number) const;

private:
  TensorBuilder &b;
  Type element;
  Value memory;
};

/// The doublings that take 1 to at least `size`, but no more than `most`. The
/// host can compute it.
Int doublingsTo(TensorBuilder &b, Int size, int64_t most);

/// Deals rows out to workgroups, each of which takes a tile of `slots`
/// elements. A long row has several tiles. Short rows share one, where each has
/// a span of at least `leastSpan` slots. All three are powers of two.
struct RowTiles {
  RowTiles(TensorBuilder &b, Int rows, Int length, int64_t slots,
           int64_t leastSpan);

  struct Place {
    /// The row, the tile's number in it, and the element's in the tile's span
    /// and in the row.
    Int row, tile, inSpan, index;
    Bool exists;
  };
  Place placeOf(Int workgroup, Int slot) const;

  Int rows, length;
  int64_t slots;
  Int spanBits, rowsPerTile, tilesPerRow, workgroups;
};

} // namespace mlir::spirv_ext

#endif
