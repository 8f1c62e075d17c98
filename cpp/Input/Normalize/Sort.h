#ifndef SPIRV_EXT_INPUT_NORMALIZE_SORT_H
#define SPIRV_EXT_INPUT_NORMALIZE_SORT_H

#include "Input/Normalize/FloatRanks.h"
#include "Input/Normalize/TensorBuilder.h"

namespace mlir::spirv_ext {

/// Puts tensors of one shape in order along a dimension. Elements of which
/// neither precedes the other keep their order.
struct Sort {
  Indices sizes;
  unsigned dim;
  /// How many elements of each row are wanted, if it has so many.
  Int kept;
  /// Whether one element of each key belongs strictly before another.
  std::function<Bool(ValueRange, ValueRange)> precedes;
  Values keys = {}, others = {};
  /// What `precedes` takes in place of the first key, if anything.
  std::optional<FloatRanks> ranks = std::nullopt;
};

/// The sorted keys, and then the others.
Values emitSort(TensorBuilder &b, const Sort &sort);

} // namespace mlir::spirv_ext

#endif
