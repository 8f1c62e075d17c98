// The exponential function and those built on it.

#include "Numerics/Math/Primitives.h"

namespace mlir::spirv_ext::functions {

static Exponential exponential(Real x) {
  return Exponential::of({clamp(x, kExpLimit), 0.0});
}

static Real scaleToNormal(Real significand, Int exponent) {
  return real(bits(significand) + (exponent << 23));
}

Real moderateExp(Real x) {
  Exponential e = Exponential::of({x, 0.0});
  return nanIf(isNaN(x), scaleToNormal(e.significand(), e.exponent));
}

Real exp(Real x) {
  Exponential e = exponential(x);
  Real significand = e.significand();
  return either(
      exceeds(x, 87),
      [&] { return nanIf(isNaN(x), scale(significand, e.exponent)); },
      [&] { return scaleToNormal(significand, e.exponent); });
}

Real exp2(Real x) {
  Real bounded = clamp(x, kExpLimit), count = nearestInteger(bounded);
  Real rest = (bounded - count) * llvm::numbers::ln2;
  Real significand = 1.0 + (rest + rest * rest * polynomial(rest, kExp));
  return nanIf(isNaN(x), scale(significand, toInt(count)));
}

/// e^x - 1 where the 1 still matters; the large terms cancel exactly.
static Real minusOne(const Exponential &e) {
  Real power = real(powerOfTwo(min(max(e.exponent, -40), 40)));
  return (power * e.head + (power - 1.0)) + power * e.tail;
}

Real expm1(Real x) {
  Exponential e = exponential(x);
  Real result =
      select(e.exponent > 30, scale(e.significand(), e.exponent), minusOne(e));
  return select(exceeds(x, 0x1p-26) & !isNaN(x), result, x);
}

/// Beyond this, e^-x no longer shows beside e^x.
constexpr double kOneSided = 10;

Real sinh(Real x) {
  Exponential e = exponential(abs(x));
  Real grown = minusOne(e);
  return oddFunction(x, select(exceeds(x, kOneSided),
                               scale(e.significand(), e.exponent - 1),
                               (grown + quotient(grown, grown + 1.0)) * 0.5));
}

Real cosh(Real x) {
  Exponential e = exponential(abs(x));
  Real half = scale(e.significand(), e.exponent - 1);
  Real both = half + inverse(clamp(half, 0x1p20)) * 0.25;
  Real result = select(exceeds(x, kOneSided), half, both);
  return nanIf(isNaN(x), select(exceeds(x, 0x1p-13), result, 1.0));
}

Real tanh(Real x) {
  Real grown = minusOne(exponential(clamp(abs(x), kOneSided) * 2.0));
  return oddFunction(
      x, select(exceeds(x, kOneSided), 1.0, quotient(grown, grown + 2.0)));
}

/// erf(x) / x - 1, for |x| up to `kErfSplit`.
static Real erfExcess(Real x) { return polynomial(x * x, kErf); }

/// erfc(|x|), for |x| from `kErfSplit` on.
static Real erfcTail(Real x) {
  Real size = clamp(abs(x), kErfcLimit);
  Pair square = exactProduct(size, size);
  Exponential e = Exponential::of({-square.high, -square.low});
  Real t = quotient(2.0, size + 2.0);
  return scale(e.significand() * (t * polynomial(t - kErfcCentre, kErfc)),
               e.exponent);
}

Real erf(Real x) {
  // Scaling the significand keeps a subnormal.
  Number number = unpack(x);
  Real significand = significandOf(number);
  Real near = scale(significand + significand * erfExcess(clamp(x, kErfSplit)),
                    number.exponent);
  Real result = select(exceeds(x, kErfSplit), 1.0 - erfcTail(x), near);
  return select(number.isNaN | number.isZero, x,
                negateIf(number.negative, result));
}

Real erfc(Real x) {
  Real near = clamp(x, kErfSplit), tail = erfcTail(x);
  return nanIf(isNaN(x), select(exceeds(x, kErfSplit),
                                select(isNegative(x), 2.0 - tail, tail),
                                (1.0 - near) - near * erfExcess(near)));
}

} // namespace mlir::spirv_ext::functions
