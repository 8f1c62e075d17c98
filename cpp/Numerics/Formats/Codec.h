// The one decoder and the one encoder. Both are branch-free, and neither
// depends on what a float instruction makes of a subnormal, an infinity or a
// NaN.

#ifndef SPIRV_EXT_NUMERICS_FORMATS_CODEC_H
#define SPIRV_EXT_NUMERICS_FORMATS_CODEC_H

#include "Emit/Emitter.h"
#include "Numerics/Formats/Format.h"

namespace mlir::spirv_ext {

constexpr int64_t kSignBit = INT32_MIN, kMagnitudeBits = INT32_MAX;
constexpr int64_t kInfinityBits = 0x7F800000, kNaNBits = 0x7FC00000;
constexpr int64_t kLeastNormalBits = 0x00800000;

/// The bits of the f32 2^`exponent`.
inline Int powerOfTwo(Int exponent) { return (exponent + 127) << 23; }
/// The 24 bits of the significand, from the bits of a normal f32.
inline Int normalDigits(Int code) {
  return (code & (kLeastNormalBits - 1)) | kLeastNormalBits;
}

/// What the source asks of one op, and what the device can be trusted with.
struct Policy {
  arith::FastMathFlags flags = arith::FastMathFlags::none;
  arith::RoundingMode mode = arith::RoundingMode::to_nearest_even;
  bool saturate = false;
  bool mayFlush = false;
  /// f32 arithmetic rounds to nearest even, and keeps NaN, infinity and -0.
  bool ieeeArithmetic = false;
  /// With these 32 bits, `encode` rounds stochastically.
  std::optional<Int> random = std::nullopt;

  /// The flags, rounding mode and saturation that `op` states.
  static Policy of(Operation *op);

  bool keepsNaN() const { return !hasAll(flags, arith::FastMathFlags::nnan); }
  bool keepsInfinity() const {
    return !hasAll(flags, arith::FastMathFlags::ninf);
  }
  bool keepsZeroSign() const {
    return !hasAll(flags, arith::FastMathFlags::nsz);
  }
  bool roundsToNearest() const {
    return mode == arith::RoundingMode::to_nearest_even ||
           mode == arith::RoundingMode::to_nearest_away;
  }
};

/// A code is the bits of a value, zero-extended as by `bitsOf`.
Int magnitude(const Format &format, Int code);
Bool isNegative(const Format &format, Int code);
Bool isNaN(const Format &format, Int code, const Policy &policy = {});
Bool isInfinite(const Format &format, Int code, const Policy &policy = {});

/// A number on its way to be rounded: ±significand × 2^(exponent - 30).
struct Number {
  Bool negative = false, isNaN = false, isInfinite = false, isZero = false;
  Int exponent;
  /// Bit 30 is its leading one, and bit 0 says that ones were dropped below.
  Int significand;
};

/// The value of an f32 or f64 code. An f64 subnormal stays unnormalised, which
/// no narrower format can tell.
Number unpack(const Format &format, Int code, const Policy &policy = {});
/// Rounds once to a format of at most 32 bits, and returns the code.
Int pack(const Format &format, const Number &number, const Policy &policy = {});

/// The f32 with the value of a small float's code.
Real decode(const Format &format, Int code, const Policy &policy);
/// Rounds an f32 to a small float, and returns the code.
Int encode(const Format &format, Real value, const Policy &policy);

} // namespace mlir::spirv_ext

#endif
