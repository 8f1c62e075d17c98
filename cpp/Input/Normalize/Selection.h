#ifndef SPIRV_EXT_INPUT_NORMALIZE_SELECTION_H
#define SPIRV_EXT_INPUT_NORMALIZE_SELECTION_H

#include "Input/Normalize/TensorBuilder.h"

namespace mlir::spirv_ext {

/// A reduction that keeps the best of its terms and that term's index, as
/// argmax does. Front ends spell the body in many ways, so it is told by what
/// it does for each way in which a term can compare with the best so far.
struct Selection {
  static std::optional<Selection> match(linalg::LinalgOp op);

  enum class NaN {
    /// The first one is the best term.
    Wins,
    /// It is passed over.
    Loses,
    /// The first one becomes the value, and the index changes no more.
    Freezes,
  };

  /// The numbers of the two results.
  unsigned value, index;
  /// The value in the body that is compared with the best so far.
  Value term;
  bool prefersGreater, isUnsigned;
  NaN nan;
  /// Whether, of equal terms, the last gives the index; and the value, where
  /// zeros of both signs are equal.
  bool indexIsOfLast, valueIsOfLast;
  /// The minimum or maximum that makes the value; null if that is selected.
  Operation *extremum;
};

} // namespace mlir::spirv_ext

#endif
