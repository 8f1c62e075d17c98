#include "Numerics/Formats/Exact.h"

#include "Numerics/Subnormals.h"

namespace mlir::spirv_ext {

Number unpack(Real value, const Policy &policy) {
  return unpack(Format::f32(), bits(value), policy);
}

Real packF32(const Number &number) { return real(pack(Format::f32(), number)); }

/// The 24 bits of the significand of an unpacked f32.
static Int digits(const Number &number) { return number.significand >> 7; }

Real significandOf(const Number &number) {
  return real(digits(number) | powerOfTwo(0));
}

namespace {
/// An integer of two words, for which the target has no type.
struct Wide {
  Int high, low;

  int wordBits() const {
    return bitWidth((high.value ? high : low).elementType());
  }
};
} // namespace

static Wide select(Bool condition, Wide a, Wide b) {
  return {select(condition, a.high, b.high), select(condition, a.low, b.low)};
}

static Wide add(Wide a, Wide b) {
  Int low = a.low + b.low;
  return {a.high + b.high +
              resize(select(unsignedLess(low, a.low), 1, 0), a.wordBits()),
          low};
}

static Wide negateIf(Bool condition, Wide a) {
  return select(
      condition,
      {~a.high + resize(select(a.low == 0, 1, 0), a.wordBits()), -a.low}, a);
}

/// Shifts right by any amount, and sets bit 0 if a one was shifted out.
static Wide shiftRightSticky(Wide a, Int amount) {
  int top = a.wordBits() - 1;
  amount = min(amount, 2 * top + 1);
  a = select(amount > top, {0, a.high | unsignedMin(a.low, 1)}, a);
  Int within = amount & top;
  auto shiftedOut = [&](Int word) { return word << (top - within) << 1; };
  return {a.high >> within, a.low >> within | shiftedOut(a.high) |
                                unsignedMin(shiftedOut(a.low), 1)};
}

/// The positive number `a` × 2^`scale`.
static Number normalize(Wide a, Int scale) {
  int width = a.wordBits();
  Bool isShort = a.high == 0;
  a = select(isShort, {a.low, 0}, a);
  Int shift = leadingZeros(a.high) & (width - 1);
  Int top = a.high << shift;
  Int rest = 0;
  if (!a.low.is(0)) {
    top = top | a.low >> (width - 1 - shift) >> 1;
    rest = a.low << shift;
  }
  Number number;
  number.isZero = a.high == 0;
  number.exponent =
      scale + resize(select(isShort, width - 1, 2 * width - 1), width) - shift;
  number.significand = top >> 1 | unsignedMin((top & 1) | rest, 1);
  return number;
}

Number fromInteger(Int value, bool isSigned) {
  bool isLong = bitWidth(value.elementType()) > 32;
  value = resize(value, isLong ? 64 : 32, isSigned);
  Bool negative = isSigned ? value < 0 : Bool(false);
  value = select(negative, -value, value);
  Number number = normalize(
      {isLong ? resize(value >> 32, 32) : Int(0), resize(value, 32)}, 0);
  number.negative = negative;
  return number;
}

Number multiply(const Number &a, const Number &b) {
  Int doubled = b.significand << 1;
  Int high = multiplyHigh(a.significand, doubled), carry = high >> 30;
  Number result;
  result.negative = a.negative ^ b.negative;
  result.isInfinite = a.isInfinite | b.isInfinite;
  result.isZero = a.isZero | b.isZero;
  result.isNaN = a.isNaN | b.isNaN | (result.isInfinite & result.isZero);
  result.exponent = a.exponent + b.exponent + carry;
  result.significand =
      high << (1 - carry) | unsignedMin(a.significand * doubled, 1);
  return result;
}

Real addScaled(Real a, Real b) {
  // In units of the least subnormal, a subnormal is the integer of its bits.
  constexpr int64_t kScale = 149 << 23;
  auto sizeOf = [](Real x) { return bits(x) & kMagnitudeBits; };
  // Beside a larger operand, a subnormal is less than half the last place.
  Bool isSmall = max(sizeOf(a), sizeOf(b)) < powerOfTwo(-100);
  auto ifSmall = [&](Int size, Real x) {
    return select(isSmall, real(size | (bits(x) & kSignBit)), x);
  };
  auto raise = [&](Real x) {
    Int size = sizeOf(x);
    return ifSmall(
        select(size < kLeastNormalBits, bits(toReal(size)), size + kScale), x);
  };
  Real first = raise(a), sum = first + raise(b);
  Int size = sizeOf(sum);
  return ifSmall(select(size < powerOfTwo(23),
                        bits(real(size) + 0x1p23) - powerOfTwo(23),
                        size - kScale),
                 sum);
}

static Int nearestInteger(Real value) {
  return toInt(native<math::RoundEvenOp>(value));
}

/// The significand for a 25-bit `estimate` within 1 of the true value, where
/// `residue` has the sign of the true value less the estimate.
static Int settle(Int estimate, Int residue) {
  Int floor = estimate + shiftRightSigned(residue, 31);
  return floor << 6 | unsignedMin(residue, 1);
}

Number classifyQuotient(const Number &a, const Number &b) {
  Number result;
  result.negative = a.negative ^ b.negative;
  result.isNaN =
      a.isNaN | b.isNaN | (a.isZero & b.isZero) | (a.isInfinite & b.isInfinite);
  result.isInfinite = a.isInfinite | b.isZero;
  result.isZero = a.isZero | b.isInfinite;
  return result;
}

// Division and square root start from the device's own answer. It is within a
// few units, so the residue fits 32 bits even though its terms wrap around.

Number divide(const Number &a, const Number &b) {
  Int lift = select(a.significand < b.significand, 1, 0);
  Int dividend = digits(a) << lift;
  Int divisor = digits(b) | kLeastNormalBits;
  Real reciprocal = native<arith::DivFOp>(1.0, toReal(divisor));
  Int quotient = toInt(toReal(dividend) * (reciprocal * 0x1p24));
  auto residue = [&] { return (dividend << 24) - quotient * divisor; };
  quotient = quotient + nearestInteger(toReal(residue()) * reciprocal);

  Number result = classifyQuotient(a, b);
  result.exponent = a.exponent - b.exponent - lift;
  result.significand = settle(quotient, residue());
  return result;
}

Real divideExactly(Real a, Real b, const Policy &policy) {
  auto fma = [](Real x, Real y, Real z) {
    return native<math::FmaOp>(x, y, z);
  };
  auto isModerate = [](Real x) {
    return unsignedLess((bits(x) & kMagnitudeBits) - powerOfTwo(-62),
                        124 << 23);
  };
  // A step of Newton's leaves the reciprocal within 0.5 + 2^-19 units. It comes
  // before the branch, so that quotients with one divisor share it.
  Real negated = real(bits(b) ^ kSignBit);
  Real reciprocal = native<arith::DivFOp>(1.0, b);
  reciprocal = fma(fma(negated, reciprocal, 1.0), reciprocal, reciprocal);
  // The first correction gives a neighbour of the quotient, whose residue is
  // exact. The second then errs by less than any quotient is away from a tie,
  // unless the divisor is within 32 units of the next power of two.
  Real quotient = a * reciprocal;
  for (int correction = 0; correction < 2; ++correction)
    quotient = fma(fma(negated, quotient, a), reciprocal, quotient);
  constexpr int64_t kUpperFraction = kLeastNormalBits - 64;
  Bool suitsDivisor = fmaRoundsOnce(*b.emitter) & isModerate(b) &
                      ((bits(b) & kUpperFraction) != kUpperFraction);
  return either(
      suitsDivisor & (isModerate(a) | ((bits(a) << 1) == 0)),
      [&] {
        return real((bits(quotient) & kMagnitudeBits) |
                    ((bits(a) ^ bits(b)) & kSignBit));
      },
      [&] { return packF32(divide(unpack(a, policy), unpack(b, policy))); });
}

Number squareRoot(const Number &a) {
  Int square = (digits(a) | kLeastNormalBits) << (a.exponent & 1);
  Real scaled = toReal(square) * 0x1p25;
  Real reciprocal = native<math::RsqrtOp>(scaled);
  Int root = toInt(scaled * reciprocal);
  auto residue = [&] { return (square << 25) - root * root; };
  root = root + nearestInteger(toReal(residue()) * reciprocal * 0.5);

  Number result = a;
  result.isNaN = a.isNaN | (a.negative & !a.isZero);
  result.exponent = shiftRightSigned(a.exponent, 1);
  result.significand = settle(root, residue());
  return result;
}

Number multiplyAdd(const Number &a, const Number &b, const Number &c) {
  // Both terms have four bits before their binary point. A zero gets an
  // exponent that makes it the one to be shifted.
  constexpr int kZeroExponent = -10000;
  Bool productIsZero = a.isZero | b.isZero;
  Bool productIsNegative = a.negative ^ b.negative;
  Wide product = {multiplyHigh(a.significand, b.significand),
                  a.significand * b.significand};
  Wide addend = {c.significand >> 2, 0};
  Int productExponent =
      select(productIsZero, kZeroExponent, a.exponent + b.exponent);
  Int addendExponent = select(c.isZero, kZeroExponent, c.exponent);

  Bool productLeads = productExponent >= addendExponent;
  Int exponent = max(productExponent, addendExponent);
  Wide trailing =
      shiftRightSticky(select(productLeads, addend, product),
                       exponent - min(productExponent, addendExponent));
  Bool opposite = productIsNegative ^ c.negative;
  Wide sum =
      add(select(productLeads, product, addend), negateIf(opposite, trailing));
  Bool flipped = sum.high < 0;

  Number result =
      normalize(negateIf(flipped, sum), exponent - (2 * sum.wordBits() - 4));
  Bool productIsInfinite = a.isInfinite | b.isInfinite;
  result.isInfinite = productIsInfinite | c.isInfinite;
  result.isNaN =
      a.isNaN | b.isNaN | c.isNaN |
      (productIsInfinite & (productIsZero | (c.isInfinite & opposite)));
  Bool finiteSign =
      select(result.isZero, productIsNegative & c.negative,
             select(productLeads, productIsNegative, c.negative) ^ flipped);
  result.negative = select(productIsInfinite, productIsNegative,
                           select(c.isInfinite, c.negative, finiteSign));
  return result;
}

Number remainder(const Number &a, const Number &b) {
  Emitter &e = *b.exponent.emitter;
  Int divisor =
      Int(e, freezeInExpansion(e, emit(e, digits(b)))) | kLeastNormalBits;
  Int gap = a.exponent - b.exponent;
  // Long division, eight bits at a time.
  Int rest = repeat(
      e, {digits(a) % divisor, gap},
      [](ArrayRef<Int> state) { return state[1] > 0; },
      [&](ArrayRef<Int> state) -> SmallVector<Int> {
        return {(state[0] << min(state[1], 8)) % divisor, state[1] - 8};
      })[0];

  Bool isWhole = (gap < 0) | b.isInfinite;
  Number result = normalize({0, select(isWhole, digits(a), rest)},
                            select(isWhole, a.exponent, b.exponent) - 23);
  result.negative = a.negative;
  result.isNaN = a.isNaN | b.isNaN | a.isInfinite | b.isZero;
  return result;
}

} // namespace mlir::spirv_ext
