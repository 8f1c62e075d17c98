// Powers and roots.

#include "Numerics/Math/Primitives.h"

namespace mlir::spirv_ext::functions {

/// ln |x| to about 29 bits, as 2 atanh(s) with s = f / (2 + f).
static Pair preciseLog(Real x) {
  Binade binade = Binade::of(x);
  Real f = binade.offset;
  Pair divisor = exactSum(2.0, f);
  Real reciprocal = inverse(divisor.high);
  Real s = f * reciprocal, square = s * s;
  Pair back = exactProduct(s, divisor.high);
  Real sLow = (f - back.high - back.low - s * divisor.low) * reciprocal;
  Real tail =
      s * square * polynomial(square, kPowLog) + (sLow + sLow) * (1.0 + square);

  Pair ln2 = split(llvm::numbers::ln2, 15);
  Real count = toReal(binade.exponent);
  Pair head = exactSum(count * ln2.high, s + s);
  return exactSum(head.high, head.low + (tail + count * ln2.low));
}

/// |x|^y for a finite nonzero x, and |y| up to 2^40.
static Real ordinaryPower(Real x, Pair y) {
  Pair log = preciseLog(x), product = exactProduct(log.high, y.high);
  Real low = product.low + log.low * y.high;
  if (y.low.value)
    low = low + log.high * y.low;
  Exponential e =
      Exponential::of({clamp(product.high, kExpLimit),
                       select(exceeds(product.high, kExpLimit), 0.0, low)});
  return scale(e.significand(), e.exponent);
}

/// x^y, given the parity of y. An infinite y counts as a large even integer.
static Real power(Real x, Pair y, Bool isInteger, Bool isOdd,
                  bool approximate) {
  Number base = unpack(x);
  Real bounded = clamp(y.high, 0x1p40);
  Real result = approximate ? native<math::PowFOp>(abs(x), bounded)
                            : ordinaryPower(x, {bounded, y.low});
  Bool isExtreme = base.isZero | base.isInfinite;
  Int extreme = select(base.isInfinite ^ isNegative(y.high), kInfinityBits, 0);
  result =
      negateIf(base.negative & isOdd, select(isExtreme, real(extreme), result));
  result = nanIf(base.isNaN | isNaN(y.high) |
                     (base.negative & !isInteger & !isExtreme),
                 result);
  return select((bits(abs(y.high)) == 0) | (bits(x) == bits(1.0)), 1.0, result);
}

Real pow(Real x, Real y, bool approximate) {
  Real bounded = clamp(abs(y), 0x1p24);
  Int whole = toInt(bounded);
  Bool isInteger = bits(toReal(whole)) == bits(bounded);
  return power(x, {y, 0.0}, isInteger, isInteger & ((whole & 1) != 0),
               approximate);
}

Real pow(Real x, Int n, bool approximate) {
  Bool isOdd = (resize(n, 32) & 1) != 0;
  // Any base but 1 has left f32's range by the 2^31st power.
  if (bitWidth(n.elementType()) > 32)
    n = min(max(n, INT32_MIN), INT32_MAX);
  n = resize(n, 32, /*isSigned=*/true);
  Pair y = exactSum(toReal(n & ~0xFF), toReal(n & 0xFF));
  return power(x, y, /*isInteger=*/true, isOdd, approximate);
}

Real cbrt(Real x) {
  Number number = unpack(x);
  // The offset, a multiple of three, keeps the exponent positive.
  constexpr int kOffset = 60;
  Int exponent = number.exponent + 3 * kOffset;
  Int third = exponent / 3, rest = exponent - third * 3;
  Real significand = significandOf(number);
  Real cube = real(bits(significand) + (rest << 23));
  Real y =
      polynomial(significand, kCbrt) *
      select(rest == 0, 1.0, select(rest == 1, std::cbrt(2.0), std::cbrt(4.0)));
  Real square = y * y, excess = square * y - cube;
  y = y -
      select(bits(abs(excess)) == 0, 0.0, divideExactly(excess, square * 3.0));
  return select(
      number.isZero | number.isInfinite | number.isNaN, x,
      negateIf(number.negative, real(bits(y) + ((third - kOffset) << 23))));
}

Real rsqrt(Real x) {
  Number number = unpack(x);
  Real square =
      real(bits(significandOf(number)) + ((number.exponent & 1) << 23));
  Int result =
      bits(inverseRoot(square)) - (shiftRightSigned(number.exponent, 1) << 23);
  result = select(number.isInfinite, 0, result);
  result = bits(nanIf(number.isNaN | number.negative, real(result)));
  return real(select(number.isZero, bits(x) | kInfinityBits, result));
}

} // namespace mlir::spirv_ext::functions
