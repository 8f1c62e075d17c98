#ifndef SPIRV_EXT_ANALYSIS_NUMBERRANGE_H
#define SPIRV_EXT_ANALYSIS_NUMBERRANGE_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// What is certain of a value that may have come from a narrower type: if it is
/// finite, it has at most `digits` significant bits, is a multiple of
/// 2^`least`, and is less than 2^`greatest` in magnitude.
struct NumberRange {
  /// For a tensor, or for a scalar in the body of a linalg op.
  static NumberRange of(Value value);

  NumberRange times(NumberRange other) const;
  /// Whether each value that is normal where it came from is exact in `type`,
  /// and normal there too. An integer type needs its sign.
  bool fits(Type type) const;
  /// Whether all values are zero or normal in f32.
  bool isNormalInF32() const {
    return digits <= 24 && least >= -126 && greatest <= 128;
  }

  int digits, least, greatest;
  bool isSigned = true;
};

} // namespace mlir::spirv_ext

#endif
