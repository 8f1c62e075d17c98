#include "Numerics/Formats/Codec.h"

#include "Dialect/Dialect.h"

namespace mlir::spirv_ext {

using Mode = arith::RoundingMode;

Policy Policy::of(Operation *op) {
  Policy policy;
  policy.flags = flagsOf(op);
  policy.saturate = op->hasAttr(kSaturateAttr);
  if (auto mode = op->getAttrOfType<arith::RoundingModeAttr>("roundingmode"))
    policy.mode = mode.getValue();
  return policy;
}

Int magnitude(const Format &format, Int code) {
  return format.isSigned() ? code & format.magnitudeMask() : code;
}

Bool isNegative(const Format &format, Int code) {
  if (!format.isSigned())
    return false;
  return format.width() >= 32 ? code < 0 : code > format.magnitudeMask();
}

Bool isNaN(const Format &format, Int code, const Policy &policy) {
  if (!format.hasNaN() || !policy.keepsNaN())
    return false;
  if (format.specials == Specials::NaNAtNegativeZero)
    return code == format.nanCode();
  return magnitude(format, code) > format.maxCode() + format.hasInfinity();
}

Bool isInfinite(const Format &format, Int code, const Policy &policy) {
  if (!format.hasInfinity() || !policy.keepsInfinity())
    return false;
  return magnitude(format, code) == format.maxCode() + 1;
}

/// The class of a code, without its digits.
static Number classify(const Format &format, Int code, const Policy &policy) {
  Number number;
  number.negative = isNegative(format, code);
  number.isNaN = isNaN(format, code, policy);
  number.isInfinite = isInfinite(format, code, policy);
  number.isZero = magnitude(format, code) == 0;
  return number;
}

Number unpack(const Format &format, Int code, const Policy &policy) {
  Number number = classify(format, code, policy);
  int m = format.mantissaBits;
  Int size = magnitude(format, code);
  Int field = resize(size >> m, 32);
  Int fraction = size & (format.leastNormalCode() - 1);
  if (format.width() == 64) {
    Int kept = resize(fraction >> (m - 30), 32);
    Int dropped = resize(fraction, 32) & ((1 << (m - 30)) - 1);
    number.exponent = field - format.bias;
    number.significand = kept | min(field, 1) << 30 | min(dropped, 1);
    return number;
  }
  Int significand = min(size, fraction | format.leastNormalCode());
  Int shift = leadingZeros(significand) - 1;
  number.exponent = max(field, 1) - shift + (30 - m - format.bias);
  number.significand = significand << shift;
  return number;
}

/// Whether `mode` sends a number of this sign toward zero.
static Bool roundsInward(Mode mode, Bool negative) {
  if (mode == Mode::downward)
    return !negative;
  if (mode == Mode::upward)
    return negative;
  return mode == Mode::toward_zero;
}

/// `value` / 2^`shift`, rounded by the policy.
static Int shiftRightRounded(Int value, Int shift, Bool negative,
                             const Policy &policy) {
  Int half = Int(1) << (shift - 1);
  Int increment = half;
  if (policy.mode == Mode::to_nearest_even)
    increment = (half - 1) + ((value >> shift) & 1);
  else if (!policy.roundsToNearest())
    increment = select(roundsInward(policy.mode, negative), 0, half + half - 1);
  return (value + increment) >> shift;
}

/// The magnitude code of a finite number, as if the format had no largest one.
static Int roundMagnitude(const Format &format, const Number &number,
                          const Policy &policy) {
  int m = format.mantissaBits, least = format.minExponent();
  Int binade = max(number.exponent, least);
  Int shift = binade - number.exponent + (30 - m);
  Int significand =
      select(shift > 31, min(number.significand, 1), number.significand);
  Int steps =
      shiftRightRounded(significand, min(shift, 31), number.negative, policy);
  // The leading one in `steps` adds the last 1 to the exponent field.
  Int code = ((min(binade, format.maxExponent() + 1) - least) << m) + steps;
  return format.isSigned() ? code : max(code - 1, 0);
}

/// The magnitude code that overflow and infinity give.
static int64_t overflowCode(const Format &format, const Policy &policy) {
  return format.maxCode() + (format.hasNaN() && !policy.saturate);
}

/// Whether the flags promise that nothing overflows.
static bool neverOverflows(const Format &format, const Policy &policy) {
  if (overflowCode(format, policy) == format.maxCode())
    return false;
  return format.hasInfinity() ? !policy.keepsInfinity() : !policy.keepsNaN();
}

/// Completes a magnitude code. `sign` is the format's sign bit, or 0.
static Int addSignAndNaN(const Format &format, Int size, Int sign, Bool isNaN) {
  if (!format.hasNegativeZero())
    sign = select(size == 0, 0, sign);
  return select(isNaN, format.nanCode(), size | sign);
}

Int pack(const Format &format, const Number &number, const Policy &policy) {
  int64_t overflow = overflowCode(format, policy);
  Int size = roundMagnitude(format, number, policy);
  size = unsignedMin(size, select(roundsInward(policy.mode, number.negative),
                                  format.maxCode(), overflow));
  size = select(number.isInfinite, overflow, select(number.isZero, 0, size));
  if (!format.isSigned())
    return select(number.isNaN | (number.negative & !number.isZero),
                  format.nanCode(), size);
  return addSignAndNaN(format, size,
                       select(number.negative, format.signMask(), 0),
                       number.isNaN);
}

Real decode(const Format &format, Int code, const Policy &policy) {
  int shift = 23 - format.mantissaBits;
  if (format.isWideRange() && format.isSigned())
    return real(code << shift);
  // Code 0 is the subnormal 2^-127: the top mantissa bit, as in a quiet NaN.
  if (format.isWideRange())
    return real(code << shift |
                select((code == 0) | isNaN(format, code, policy),
                       kLeastNormalBits / 2, 0));

  // Read as if it were normal, a subnormal v comes out as (v + least) / 2,
  // where `least` is the least normal value. Undoing that shrinks a subnormal
  // and never a normal number, so the smaller of the two is right.
  Int size = magnitude(format, code);
  Int asNormal = (size << shift) + powerOfTwo(-format.bias);
  Int asSubnormal = bits(native<math::FmaOp>(
      real(asNormal), 2.0, -std::ldexp(1.0, format.minExponent())));
  if (!policy.ieeeArithmetic)
    asSubnormal = asSubnormal & kMagnitudeBits;
  Int result = min(asNormal, asSubnormal);

  if (!format.hasInfinity())
    result = select(isNaN(format, code, policy), kNaNBits, result);
  else if (policy.keepsNaN() || policy.keepsInfinity())
    result = select(size > format.maxCode(), result | kInfinityBits, result);
  return real(result | ((code << (32 - format.width())) & kSignBit));
}

/// Rounds f32 magnitude bits to nearest even, in a format of narrow range, by
/// counting its steps in the value's binade. All subnormals share the lowest.
static Int roundByCounting(const Format &format, Int size,
                           const Policy &policy) {
  int m = format.mantissaBits, shift = 23 - m;
  Int leastBinade = powerOfTwo(format.minExponent());
  Int binade = max(size & kInfinityBits, leastBinade);
  Int steps;
  auto exactSteps = [&] {
    return real(size) * real(powerOfTwo(m + 127) - binade);
  };
  if (policy.random) {
    Real exact = exactSteps(), whole = native<math::FloorOp>(exact);
    Emitter &e = *size.emitter;
    Int fraction(
        e, markNative(arith::FPToUIOp::create(
               e, e.shaped(e.getI32Type()), ((exact - whole) * 0x1p32).value)));
    steps = bits(whole + 0x1p23) - powerOfTwo(23) +
            select(unsignedLess(~*policy.random, fraction), 1, 0);
  } else if (policy.ieeeArithmetic) {
    // The last place of this sum is one step, so the addition does the
    // rounding.
    Int addend = binade + (shift << 23);
    steps = bits(real(size) + real(addend)) - addend;
  } else {
    steps =
        bits(native<math::RoundEvenOp>(exactSteps()) + 0x1p23) - powerOfTwo(23);
  }
  return steps + (binade >> shift) - (leastBinade >> shift);
}

/// The same in a format with f32's exponent, whose codes are f32's top bits.
static Int roundTopBits(const Format &format, Int size, const Policy &policy) {
  int shift = 23 - format.mantissaBits;
  if (policy.random) {
    Int code = (size + (*policy.random >> (32 - shift))) >> shift;
    // Without a sign, the lowest step starts at the subnormal 2^-127.
    Int aboveLeast = max(2 * size - kLeastNormalBits, 0);
    return format.isSigned()
               ? code
               : select(size < kLeastNormalBits,
                        (aboveLeast + (*policy.random >> (32 - shift))) >>
                            shift,
                        code);
  }
  if (format.isSigned())
    return shiftRightRounded(size, shift, /*negative=*/false, policy);
  // Ties go up, and the least midpoint is the subnormal 1.5 × 2^-127.
  return select(size < kLeastNormalBits / 4 * 3, 0,
                (size + kLeastNormalBits / 2) >> shift);
}

Int encode(const Format &format, Real value, const Policy &policy) {
  const Format &f32 = Format::f32();
  Int code = bits(value), size = magnitude(f32, code);
  Number number = classify(f32, code, policy);
  if (policy.mode != Mode::to_nearest_even) {
    // No format reaches below 2^-127, so one step normalises enough.
    Int normal = normalDigits(size);
    number.exponent = (size >> 23) - 127;
    number.significand = unsignedMin(size << 1, normal) << 7;
    return pack(format, number, policy);
  }

  int shift = 23 - format.mantissaBits;
  int64_t overflow = overflowCode(format, policy);
  // Clamping first, to the f32 that has the overflow code, covers infinity, and
  // NaN too where that is the code of NaN.
  if (!neverOverflows(format, policy))
    size = min(size, (overflow << shift) + powerOfTwo(-format.bias));
  Int rounded = format.isWideRange() ? roundTopBits(format, size, policy)
                                     : roundByCounting(format, size, policy);
  bool clampMakesNaN = format.hasNaN() && overflow == format.nanCode();
  Bool needsNaN = number.isNaN & !clampMakesNaN;
  if (!format.isSigned())
    return select(needsNaN | unsignedLess(kSignBit, code), format.nanCode(),
                  rounded);
  return addSignAndNaN(format, rounded,
                       (code >> (32 - format.width())) & format.signMask(),
                       needsNaN);
}

} // namespace mlir::spirv_ext
