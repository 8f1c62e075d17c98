// The float formats, and the facts that follow from each one's layout.

#ifndef SPIRV_EXT_NUMERICS_FORMATS_FORMAT_H
#define SPIRV_EXT_NUMERICS_FORMATS_FORMAT_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Which codes are not finite numbers.
enum class Specials {
  /// The top exponent holds the infinities and NaNs.
  Ieee,
  /// The largest magnitude is NaN.
  NaNAtTop,
  /// The code of -0 is NaN.
  NaNAtNegativeZero,
  None,
};

struct Format {
  APFloat::Semantics semantics;
  /// Without a sign bit a format has no zero and no subnormals either.
  int signBits, exponentBits, mantissaBits, bias;
  Specials specials;

  /// The format of `type` or of its elements; null if it is none of ours.
  static const Format *of(Type type);
  /// The same, but only for the formats narrower than f32.
  static const Format *ofSmall(Type type);
  static const Format &f32();

  int width() const { return signBits + exponentBits + mantissaBits; }
  bool isSigned() const { return signBits != 0; }
  bool hasInfinity() const { return specials == Specials::Ieee; }
  bool hasNaN() const { return specials != Specials::None; }
  bool hasNegativeZero() const {
    return isSigned() && specials != Specials::NaNAtNegativeZero;
  }
  /// Whether it reaches f32's subnormals, which a device may flush.
  bool isWideRange() const { return exponentBits >= 8; }

  int64_t magnitudeMask() const {
    return llvm::maskTrailingOnes<uint64_t>(exponentBits + mantissaBits);
  }
  int64_t signMask() const { return uint64_t(signBits) << (width() - 1); }
  int64_t leastNormalCode() const { return int64_t(1) << mantissaBits; }
  int64_t oneCode() const { return int64_t(bias) << mantissaBits; }
  /// The code of the largest finite value. The next one is infinity or NaN.
  int64_t maxCode() const;
  /// The code that stands in for NaN, which is `maxCode` if there is none.
  int64_t nanCode() const;

  int minExponent() const { return signBits - bias; }
  int maxExponent() const { return (maxCode() >> mantissaBits) - bias; }
  /// The exponent of the least positive value.
  int leastExponent() const { return minExponent() - mantissaBits; }
  double maxValue() const;

  /// Whether every finite value of `other`, and -0, is a value of this format.
  bool holdsFiniteValuesOf(const Format &other) const;
  /// The same, for infinities and NaN too.
  bool holds(const Format &other) const;
};

} // namespace mlir::spirv_ext

#endif
