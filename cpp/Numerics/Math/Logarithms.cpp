// The logarithms and the inverse hyperbolic functions.

#include "Numerics/Math/Primitives.h"

namespace mlir::spirv_ext::functions {

/// ln(1 + f) - f.
static Real logTail(Real f) {
  return f * f * native<math::FmaOp>(f, polynomial(f, kLog), -0.5);
}

/// The natural logarithm of `x`, plus a small `correction`.
static Real naturalLog(Binade x, Real correction) {
  Pair ln2 = split(llvm::numbers::ln2, 15);
  Real count = toReal(x.exponent), small = count * ln2.low;
  if (correction.value)
    small = small + correction;
  return count * ln2.high + (x.offset + (logTail(x.offset) + small));
}

/// The natural logarithm of `x`, times `factor`.
static Real scaledLog(Binade x, double factor) {
  Pair f = split(x.offset), c = split(factor, 12);
  Pair perBinade = split(factor * llvm::numbers::ln2, 15);
  Real count = toReal(x.exponent);
  Real small = (f.low + logTail(x.offset)) * factor + f.high * c.low;
  return count * perBinade.high +
         (f.high * c.high + (small + count * perBinade.low));
}

/// Overrides `result` where `x` is not a positive finite number.
static Real withLogSpecials(Real x, Real result) {
  Number number = unpack(x);
  result = infinityIf(number.isInfinite, result);
  result = nanIf(number.isNaN | number.negative, result);
  return real(select(number.isZero, kSignBit | kInfinityBits, bits(result)));
}

Real log(Real x) { return withLogSpecials(x, naturalLog(Binade::of(x), 0.0)); }

Real log2(Real x) {
  return withLogSpecials(x, scaledLog(Binade::of(x), llvm::numbers::log2e));
}

Real log10(Real x) {
  return withLogSpecials(x, scaledLog(Binade::of(x), llvm::numbers::log10e));
}

/// ln(1 + x) + `doublings` × ln 2, for a finite x above -1.
static Real logOfOnePlus(Real x, Int doublings = 0) {
  // Far from 1, what the sum loses no longer shows.
  Pair sum = exactSum(1.0, clamp(x, 0x1p30));
  Binade binade = Binade::of(select(exceeds(x, 0x1p30), x, sum.high));
  Bool isNear = binade.exponent == 0;
  return naturalLog(
      {binade.exponent + doublings, select(isNear, x, binade.offset)},
      select(isNear, 0.0, divideExactly(sum.low, sum.high)));
}

Real log1p(Real x) {
  Real result = infinityIf(bits(x) == kInfinityBits, logOfOnePlus(x));
  result = real(
      select(bits(x) == bits(-1.0), kSignBit | kInfinityBits, bits(result)));
  result = nanIf(isNegative(x) & exceeds(x, 1), result);
  return select(exceeds(x, 0x1p-26) & !isNaN(x), result, x);
}

/// Beyond this, asinh and acosh are ln(2x).
constexpr double kFar = 0x1p26;

/// ln(1 + `near`) up to `kFar`, and ln(2 |x|) beyond.
static Real areaFunction(Real x, Real near) {
  Bool isFar = exceeds(x, kFar);
  return infinityIf(
      bits(abs(x)) == kInfinityBits,
      logOfOnePlus(select(isFar, abs(x), near), select(isFar, 1, 0)));
}

Real asinh(Real x) {
  Real size = clamp(abs(x), kFar), square = size * size;
  return oddFunction(
      x, areaFunction(x, size + quotient(square, 1.0 + root(1.0 + square))));
}

Real acosh(Real x) {
  Real excess = abs(clamp(x, kFar) - 1.0);
  return nanIf(isNaN(x) | (bits(x) < bits(1.0)),
               areaFunction(x, excess + root(excess * (excess + 2.0))));
}

Real atanh(Real x) {
  Real size = clamp(abs(x), 1 - 0x1p-24);
  Real result = logOfOnePlus(quotient(size + size, 1.0 - size)) * 0.5;
  result = infinityIf(bits(abs(x)) == bits(1.0), result);
  return oddFunction(x, nanIf(exceeds(x, 1), result));
}

} // namespace mlir::spirv_ext::functions
