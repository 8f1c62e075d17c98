#ifndef SPIRV_EXT_INPUT_NORMALIZE_COMPARATOR_H
#define SPIRV_EXT_INPUT_NORMALIZE_COMPARATOR_H

#include "Input/Normalize/FloatRanks.h"
#include "Input/Normalize/TensorBuilder.h"

namespace mlir::spirv_ext {

/// The body of a sort, which takes two elements of each tensor. If it yields a
/// comparison of floats, NaN ranks above all else, as in PyTorch and JAX.
class Comparator {
public:
  explicit Comparator(Block &body);

  /// The numbers of the tensors that it looks at.
  ArrayRef<unsigned> keys() const { return used; }
  /// If it only compares two floats, `precedes` takes these in their place.
  std::optional<FloatRanks> ranks() const { return floatRanks; }
  /// Whether one element of each of those belongs strictly before another.
  Bool precedes(TensorBuilder &b, ValueRange first, ValueRange second) const;

private:
  Bool holds(TensorBuilder &b, ValueRange first, ValueRange second) const;

  Block &body;
  SmallVector<unsigned> used;
  /// Whether it is known to fail for equal elements, as `<=` does not.
  bool isStrict = false;
  std::optional<FloatRanks> floatRanks;
  bool descends = false;
};

} // namespace mlir::spirv_ext

#endif
