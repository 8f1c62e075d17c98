// The circular functions and their inverses.

#include "Numerics/Math/Primitives.h"

namespace mlir::spirv_ext::functions {

constexpr double kHalfPi = llvm::numbers::pi / 2;

namespace {
/// An angle of `quadrant` × π/2 + `rest`, with |`rest`| about π/4 at most.
struct Angle {
  Int quadrant;
  Pair rest;

  Values values() const {
    return {quadrant.value, rest.high.value, rest.low.value};
  }
};
} // namespace

/// Up to this the quadrant has eight bits, so that its products with the
/// leading pieces of π/2 are exact.
constexpr double kModerate = 256;

static Angle reduceModerate(Real x) {
  Real count = nearestInteger(x * (1 / kHalfPi));
  Pair first =
      exactSum(x - count * kHalfPiPieces[0], count * -kHalfPiPieces[1]);
  Pair second = exactSum(first.high, count * -kHalfPiPieces[2]);
  return {toInt(count), exactSum(second.high, first.low + second.low -
                                                  count * kHalfPiPieces[3])};
}

/// Multiplies by those 96 bits of 2/π that decide the product modulo 4.
static Angle reduceLarge(Real x) {
  Int significand = normalDigits(bits(x));
  Int position = (bits(x) >> 23) - 120, shift = position & 31;
  auto word = [&](int offset) {
    Int chosen = kTwoOverPiWords[offset];
    for (int index = 1; index <= 4; ++index)
      chosen = select(position >= 32 * index, kTwoOverPiWords[index + offset],
                      chosen);
    return chosen;
  };
  Int words[] = {word(0), word(1), word(2), word(3)};
  auto window = [&](int index) {
    return words[index] << shift | words[index + 1] >> (31 - shift) >> 1;
  };
  Int partial = significand * window(1);
  Int low = partial + multiplyHigh(significand, window(2));
  Int high = significand * window(0) + multiplyHigh(significand, window(1)) +
             select(unsignedLess(low, partial), 1, 0);

  // The signed 62-bit fraction, in three pieces that f32 holds exactly.
  Int quadrant = (high + (1 << 29)) >> 30;
  high = high - (quadrant << 30);
  Pair turns = exactSum(toReal(high & ~0xFF) * 0x1p-30,
                        toReal((high & 0xFF) << 16 | low >> 16) * 0x1p-46);
  turns = exactSum(turns.high, turns.low + toReal(low & 0xFFFF) * 0x1p-62);
  Pair halfPi = split(kHalfPi, 24);
  Pair rest = exactProduct(turns.high, halfPi.high);
  return {quadrant,
          {rest.high,
           rest.low + (turns.low * halfPi.high + turns.high * halfPi.low)}};
}

/// The angle |x|.
static Angle reduce(Real x) {
  Emitter &e = *x.emitter;
  Real size = abs(x);
  Values angle = branch(
      exceeds(x, kModerate), [&] { return reduceLarge(size).values(); },
      [&] { return reduceModerate(size).values(); });
  return {{e, angle[0]}, {{e, angle[1]}, {e, angle[2]}}};
}

/// The sines of `angle` and of the angle a quadrant further on.
static std::pair<Real, Real> sineAndCosine(const Angle &angle) {
  auto [r, low] = angle.rest;
  Real square = r * r;
  Real sine = r + (low + r * square * polynomial(square, kSin));
  Real cosine = 1.0 - (square * 0.5 -
                       (square * square * polynomial(square, kCos) - r * low));
  auto inQuadrant = [&](Int quadrant) {
    return negateIf((quadrant & 2) != 0,
                    select((quadrant & 1) != 0, cosine, sine));
  };
  return {inQuadrant(angle.quadrant), inQuadrant(angle.quadrant + 1)};
}

static Real nanUnlessFinite(Real x, Real result) {
  return nanIf(bits(abs(x)) >= kInfinityBits, result);
}

Real sin(Real x) {
  return oddFunction(x, nanUnlessFinite(x, sineAndCosine(reduce(x)).first));
}

Real cos(Real x) { return nanUnlessFinite(x, sineAndCosine(reduce(x)).second); }

Real tan(Real x) {
  auto [sine, cosine] = sineAndCosine(reduce(x));
  return oddFunction(x, nanUnlessFinite(x, quotient(sine, cosine)));
}

/// `quadrants` × π/2 - `angle`.
static Real complement(int quadrants, Real angle) {
  Pair whole = split(quadrants * kHalfPi, 24);
  return whole.high - (angle - whole.low);
}

/// asin |x| up to 1/2, and half of acos |x| beyond.
static Real foldedArcSine(Real x) {
  Real size = clamp(abs(x), 1), folded = (1.0 - size) * 0.5;
  Bool isSteep = exceeds(x, 0.5);
  Real square = select(isSteep, folded, size * size);
  Real sine = select(isSteep, root(folded), size);
  return sine + sine * square * polynomial(square, kAsin);
}

Real asin(Real x) {
  Real angle = foldedArcSine(x);
  angle = select(exceeds(x, 0.5), complement(1, angle + angle), angle);
  return oddFunction(x, nanIf(exceeds(x, 1), angle));
}

Real acos(Real x) {
  Real angle = foldedArcSine(x), twice = angle + angle;
  return nanIf(exceeds(x, 1),
               select(exceeds(x, 0.5),
                      select(isNegative(x), complement(2, twice), twice),
                      complement(1, negateIf(isNegative(x), angle))));
}

/// atan t, or atan (1 / t) if `isInverse`, for t in [0, 1].
static Real arcTangent(Real t, Bool isInverse) {
  Real square = t * t;
  Real angle = select(exceeds(t, 0x1p-26),
                      t + t * square * polynomial(square, kAtan), t);
  return select(isInverse, complement(1, angle), angle);
}

Real atan(Real x) {
  Bool isSteep = exceeds(x, 1);
  Real size = clamp(abs(x), 0x1p40);
  Real t = select(isSteep, quotient(1.0, select(isSteep, size, 1.0)), size);
  return oddFunction(x, arcTangent(t, isSteep));
}

Real atan2(Real y, Real x) {
  Int rise = bits(abs(y)), run = bits(abs(x));
  Int small = min(rise, run), large = max(rise, run);
  Real t = packF32(divide(unpack(real(small)), unpack(real(large))));
  t = select(large == 0, 0.0, select(small == large, 1.0, t));
  Real angle = arcTangent(t, rise > run);
  angle = select(isNegative(x), complement(2, angle), angle);
  return nanIf(large > kInfinityBits, negateIf(isNegative(y), angle));
}

} // namespace mlir::spirv_ext::functions
