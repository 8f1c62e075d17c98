#include "Numerics/Formats/ExactF64.h"

#include "Numerics/Formats/Exact.h"

namespace mlir::spirv_ext {

constexpr int64_t kBias = 1023, kTopField = 2047;
constexpr int64_t kLeadingOne = int64_t(1) << 52;
constexpr int64_t kInfinity = kTopField * kLeadingOne;

Number unpackF64(Real value, const Policy &policy) {
  const Format &format = *Format::of(value.elementType());
  Int code = bitsOf(*value.emitter, value.value);
  Int size = magnitude(format, code);
  Int significand = min(size, (size & (kLeadingOne - 1)) | kLeadingOne);
  Int shift = leadingZeros(significand) - 1;
  return {isNegative(format, code),
          isNaN(format, code, policy),
          isInfinite(format, code, policy),
          size == 0,
          max(size >> 52, 1) - shift + (10 - kBias),
          significand << shift};
}

Real packF64(const Number &number) {
  Int field = number.exponent + kBias;
  Int shift = min(max(11 - field, 10), 63);
  Int increment =
      (Int(1) << (shift - 1)) - 1 + ((number.significand >> shift) & 1);
  // The leading one adds the last 1 to the exponent field.
  Int size = ((min(max(field, 1), kTopField) - 1) << 52) +
             ((number.significand + increment) >> shift);
  size = select(number.isZero | (field < -52), 0, unsignedMin(size, kInfinity));
  size = select(number.isInfinite, kInfinity, size);
  Int code = select(number.isNaN, kInfinity | kLeadingOne / 2,
                    select(number.negative, size | INT64_MIN, size));
  Emitter &e = *code.emitter;
  return {e, fromBits(e, code, e.getF64Type())};
}

/// The 53 bits of the significand; never 0.
static Int digits(const Number &number) {
  return number.significand >> 10 | kLeadingOne;
}

/// About `value` / 2^`shift`, which must fit 32 bits.
static Real estimate(Int value, int shift) {
  return toReal(resize(shiftRightSigned(value, shift), 32));
}

static Int nearest(Real value) {
  return resize(toInt(native<math::RoundEvenOp>(value)), 64, /*isSigned=*/true);
}

/// The significand for a 55-bit `guess` within 1 of the true value, where
/// `residue` has the sign of the true value less the guess.
static Int settle(Int guess, Int residue) {
  return (guess + shiftRightSigned(residue, 63)) << 8 | unsignedMin(residue, 1);
}

// Each step takes 18 more bits from f32 arithmetic, which misses them by less
// than 1. So a residue fits 64 bits even though its terms wrap around.

Number divideF64(const Number &a, const Number &b) {
  Bool isLess = a.significand < b.significand;
  Int residue = select(isLess, digits(a) << 1, digits(a));
  Int divisor = digits(b), quotient = 0;
  Real reciprocal = native<arith::DivFOp>(0x1p18, estimate(divisor, 24));
  for (int step = 0; step < 3; ++step) {
    Int digit = nearest(estimate(residue, 24) * reciprocal);
    residue = (residue << 18) - digit * divisor;
    quotient = (quotient << 18) + digit;
  }
  Number result = classifyQuotient(a, b);
  result.exponent = select(isLess, a.exponent - 1, a.exponent) - b.exponent;
  result.significand = settle(quotient, residue);
  return result;
}

Number squareRootF64(const Number &a) {
  Int square = digits(a) << (a.exponent & 1);
  Real rough = estimate(square, 24);
  Real reciprocal = native<math::RsqrtOp>(rough);
  Int root = nearest(rough * reciprocal * 16.0) << 18;
  // Newton's steps toward the root of `square` × 2^20, and then × 2^56.
  auto residue = [&](int shift) { return (square << shift) - root * root; };
  root = root + nearest(estimate(residue(20), 26) * reciprocal * 8.0);
  root = (root << 18) + nearest(estimate(residue(20), 10) * reciprocal * 32.0);

  Number result = a;
  result.isNaN = a.isNaN | (a.negative & !a.isZero);
  result.exponent = shiftRightSigned(a.exponent, 1);
  result.significand = settle(root, residue(56));
  return result;
}

} // namespace mlir::spirv_ext
