#ifndef SPIRV_EXT_INPUT_NORMALIZE_SCATTER_H
#define SPIRV_EXT_INPUT_NORMALIZE_SCATTER_H

#include "Input/Normalize/BinaryBody.h"

namespace mlir::spirv_ext {

/// Windows of `updates` that go to places in `dest`, as if one after another. A
/// window that does not lie inside `dest` is dropped.
struct Scatter {
  Value updates, dest;
  /// The dimensions of `dest` along which the last ones of `updates` run. Its
  /// other dimensions are the batch.
  SmallVector<int64_t> windowDims;
  /// The dimensions of `dest` in which a window does not start at 0.
  SmallVector<int64_t> indexedDims;
  /// The start in `indexedDims[number]` of the window at a position in the
  /// batch.
  std::function<Int(const Indices &, unsigned number)> start;
  /// Makes an element from the update and the old one. Without it, the update
  /// wins.
  std::optional<BinaryBody> combiner = std::nullopt;
};

/// The updated tensor, which does not depend on the timing of threads.
Value emitScatter(TensorBuilder &b, const Scatter &scatter);

} // namespace mlir::spirv_ext

#endif
