#include "Numerics/Math/Primitives.h"

namespace mlir::spirv_ext::functions {

Pair split(double constant, int digits) {
  int shift = digits - 1 - std::ilogb(constant);
  double high = std::ldexp(std::round(std::ldexp(constant, shift)), -shift);
  return {high, constant - high};
}

Pair split(Real x) {
  if (!x.value)
    return split(double(float(x.literal)), 12);
  Real high = real(bits(x) & ~0xFFF);
  return {high, x - high};
}

Pair exactSum(Real a, Real b) {
  Real sum = a + b, partOfB = sum - a;
  return {sum, (a - (sum - partOfB)) + (b - partOfB)};
}

Pair exactProduct(Real a, Real b) {
  Pair x = split(a), y = split(b);
  Real product = a * b;
  return {product, x.high * y.high - product + x.high * y.low + x.low * y.high +
                       x.low * y.low};
}

Real polynomial(Real x, ArrayRef<float> coefficients) {
  Real sum = coefficients.back();
  for (float coefficient : llvm::reverse(coefficients.drop_back()))
    sum = native<math::FmaOp>(sum, x, coefficient);
  return sum;
}

Real inverse(Real x) {
  return divideExactly({*x.emitter, emit(*x.emitter, Real(1.0))}, x);
}

Real inverseRoot(Real x) {
  Int exponent = (bits(x) >> 23) - 127;
  Number number;
  number.exponent = exponent;
  number.significand = normalDigits(bits(x)) << 7;
  // A root is never a tie, so half a unit more rounds it.
  Number root = squareRoot(number);
  return inverse(
      real(powerOfTwo(root.exponent - 1) + ((root.significand + 64) >> 7)));
}

Real quotient(Real a, Real b) {
  Real reciprocal = inverse(b);
  Real estimate = a * reciprocal;
  Pair back = exactProduct(estimate, b);
  return estimate + (a - back.high - back.low) * reciprocal;
}

Real root(Real x) {
  Real reciprocal = inverseRoot(real(max(bits(x), powerOfTwo(-100))));
  Real estimate = x * reciprocal;
  return estimate + (x - estimate * estimate) * (reciprocal * 0.5);
}

Real nearestInteger(Real x) { return native<math::RoundEvenOp>(x); }

Real scale(Real x, Int exponent) {
  Int field = (bits(x) >> 23) + exponent;
  Int significand = normalDigits(bits(x));
  Int halfSteps = significand >> min(max(-field, 0), 31);
  Real normal = infinityIf(field > 254, real(bits(x) + (exponent << 23)));
  return select(field > 0, normal, real((halfSteps + 1) >> 1));
}

Real abs(Real x) { return real(bits(x) & kMagnitudeBits); }

Bool exceeds(Real x, double bound) { return bits(abs(x)) > bits(bound); }

Real clamp(Real x, double bound) {
  return real(min(bits(abs(x)), bits(bound)) | (bits(x) & kSignBit));
}

Bool isNegative(Real x) { return bits(x) < 0; }

Bool isNaN(Real x) { return bits(abs(x)) > kInfinityBits; }

Real negateIf(Bool condition, Real x) {
  return real(bits(x) ^ select(condition, kSignBit, 0));
}

Real nanIf(Bool condition, Real x) {
  return real(select(condition, kNaNBits, bits(x)));
}

Real infinityIf(Bool condition, Real x) {
  return real(select(condition, kInfinityBits, bits(x)));
}

Real oddFunction(Real x, Real positive) {
  return real(select(exceeds(x, 0x1p-26) & !isNaN(x),
                     bits(positive) ^ (bits(x) & kSignBit), bits(x)));
}

Exponential Exponential::of(Pair x) {
  // The count has nine bits, so its product with ln2.high is exact.
  Pair ln2 = split(llvm::numbers::ln2, 15);
  Real count = nearestInteger(x.high * llvm::numbers::log2e);
  Real head = x.high - count * ln2.high;
  Real low = count * -ln2.low;
  if (x.low.value)
    low = low + x.low;
  Real rest = head + low;
  return {toInt(count), head, low + rest * rest * polynomial(rest, kExp)};
}

Binade Binade::of(Real x) {
  Number number = unpack(x);
  Int significand = bits(significandOf(number));
  Int upper = select(significand > bits(llvm::numbers::sqrt2), 1, 0);
  return {number.exponent + upper, real(significand - (upper << 23)) - 1.0};
}

} // namespace mlir::spirv_ext::functions
