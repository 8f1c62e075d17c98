#include "Numerics/Formats/SmallArithmetic.h"

#include "Numerics/Formats/Exact.h"

namespace mlir::spirv_ext {

constexpr int kScaleNaN = 255;

/// The f32 op that stands for the user's, and so carries its flags.
template <typename Op>
static Real flagged(Real a, Real b, const Policy &policy) {
  Emitter &e = *a.emitter;
  return {e, Op::create(e, a.value, b.value, policy.flags)};
}

/// Mends the NaNs, infinities and zero signs of `result`, which a device that
/// promises only finite results made of `a` and `b`.
static Real mendSpecials(Operator op, Real a, Real b, Real result,
                         const Policy &policy) {
  Number x = unpack(a, policy), y = unpack(b, policy);
  Int size = bits(result) & kMagnitudeBits;
  Bool anyInfinite = x.isInfinite | y.isInfinite;
  Bool invalid;
  Int sign;
  if (op == Operator::Multiply) {
    invalid = anyInfinite & (x.isZero | y.isZero);
    sign = bits(a) ^ bits(b);
  } else {
    Int addend = op == Operator::Add ? bits(b) : bits(b) ^ kSignBit;
    invalid = x.isInfinite & y.isInfinite & (bits(a) != addend);
    sign = bits(result);
    if (policy.keepsZeroSign())
      sign = select(size == 0, bits(a) & addend, sign);
    sign = select(x.isInfinite, bits(a), select(y.isInfinite, addend, sign));
  }
  size = select(anyInfinite, kInfinityBits, size);
  return real(select(x.isNaN | y.isNaN | (invalid & policy.keepsNaN()),
                     kNaNBits, size | (sign & kSignBit)));
}

static Real onDevice(Operator op, Real a, Real b, const Policy &policy) {
  Real result = op == Operator::Add ? flagged<arith::AddFOp>(a, b, policy)
                : op == Operator::Subtract
                    ? flagged<arith::SubFOp>(a, b, policy)
                    : flagged<arith::MulFOp>(a, b, policy);
  return policy.ieeeArithmetic ? result
                               : mendSpecials(op, a, b, result, policy);
}

Real computeSlowly(Operator op, Real a, Real b, const Policy &policy) {
  if (op == Operator::Multiply) {
    Number x = unpack(a, policy);
    return packF32(multiply(x, unpack(b, policy)));
  }
  if (policy.ieeeArithmetic)
    return addScaled(a, op == Operator::Add ? b : real(bits(b) ^ kSignBit));
  Number x = unpack(a, policy), y = unpack(b, policy), one;
  one.negative = op == Operator::Subtract;
  one.significand = 1 << 30;
  return packF32(multiplyAdd(y, one, x));
}

/// Whether no flushed subnormal can have shown in `result`: an operand would be
/// less than half its last place, or would have made a product 0 or NaN.
static Bool isClearOfSubnormals(Operator op, Real result) {
  return compare(arith::CmpFPredicate::OGE, native<math::AbsFOp>(result),
                 op == Operator::Multiply ? 0x1p-125 : 0x1p-99);
}

/// Tests the operands, which is dearer than a test of the result.
static Real computeWithCare(Operator op, Real a, Real b, const Policy &policy) {
  // With both operands within 2^±reach, or zero, no subnormal and no overflow
  // can arise.
  int reach = op == Operator::Multiply ? 62 : 100;
  auto isOrdinary = [&](Real value) {
    Int size = bits(value) & kMagnitudeBits;
    Bool ordinary = true;
    if (!policy.mayFlush)
      ordinary = !unsignedLess(size - 1, powerOfTwo(-reach));
    if (!policy.ieeeArithmetic)
      ordinary = ordinary & (size < powerOfTwo(reach));
    return ordinary;
  };
  Values result = branch(
      isOrdinary(a) & isOrdinary(b),
      [&] { return Values{onDevice(op, a, b, policy).value}; },
      [&] { return Values{computeSlowly(op, a, b, policy).value}; });
  return {*a.emitter, result.front()};
}

Real compute(Operator op, const Format &format, Real a, Real b,
             const Policy &policy) {
  if (!format.isWideRange())
    return onDevice(op, a, b, policy);
  if (!policy.ieeeArithmetic || policy.mayFlush)
    return computeWithCare(op, a, b, policy);
  Real result = onDevice(op, a, b, policy);
  return either(
      isClearOfSubnormals(op, result), [&] { return result; },
      [&] { return computeWithCare(op, a, b, policy); });
}

Real computeBFloat(Operator op, Real a, Real b, const Policy &policy) {
  const Format &format = *Format::of(a.emitter->getBF16Type());
  Real result = onDevice(op, a, b, policy);
  // Veltkamp's splitting keeps the 8 leading bits, rounded to nearest even.
  Real spread = result * 65537.0, rounded = spread - (spread - result);
  // An overflow in it gives NaN, which fails the test.
  return either(
      isClearOfSubnormals(op, rounded), [&] { return rounded; },
      [&] {
        return decode(format,
                      encode(format, computeWithCare(op, a, b, policy), policy),
                      policy);
      });
}

static Bool scaleIsNaN(Int scale, const Policy &policy) {
  return policy.keepsNaN() ? scale == kScaleNaN : Bool(false);
}

static Real scaleInIntegers(Real value, Int exponent, Int scale,
                            const Policy &policy) {
  Number number = unpack(value, policy);
  number.exponent = number.exponent + exponent;
  number.isNaN = number.isNaN | scaleIsNaN(scale, policy);
  return packF32(number);
}

/// Right whenever `value` and the result are not subnormal. It takes two
/// factors, since 2^-127 is itself subnormal.
static Real scaleOnDevice(Real value, Int exponent, Int scale, Policy policy) {
  Int half = shiftRightSigned(exponent, 1);
  Int first = select(scaleIsNaN(scale, policy), kNaNBits, powerOfTwo(half));
  // A driver free to reassociate would merge the factors again.
  policy.flags = policy.flags & ~arith::FastMathFlags::reassoc;
  return flagged<arith::MulFOp>(
      flagged<arith::MulFOp>(value, real(first), policy),
      real(powerOfTwo(exponent - half)), policy);
}

Real multiplyByScale(const Format &format, Real value, Int scale,
                     const Policy &policy) {
  Int exponent = scale - kScaleBias;
  if (format.isWideRange() || !policy.ieeeArithmetic)
    return scaleInIntegers(value, exponent, scale, policy);
  Real product = scaleOnDevice(value, exponent, scale, policy);
  if (policy.mayFlush)
    return product;
  // A subnormal's bits count steps of 2^-149; adding 2^23 rounds to a count.
  Real steps = real(bits(value) & kMagnitudeBits) *
               real(powerOfTwo(min(exponent + 149, 64)));
  Int subnormal = bits(steps + 0x1p23) - powerOfTwo(23);
  return real(select(unsignedLess(subnormal, kLeastNormalBits) &
                         !scaleIsNaN(scale, policy),
                     subnormal | (bits(value) & kSignBit), bits(product)));
}

/// Right unless the quotient is subnormal.
static Real divideOnDevice(Real value, Int scale, const Policy &policy) {
  Int exponent = kScaleBias - scale;
  // A subnormal is the difference of two normal numbers, which we can scale.
  Int offset =
      select(scaleIsNaN(scale, policy), kNaNBits, max(exponent + 1, 1) << 23);
  Int size = bits(value) & kMagnitudeBits;
  Int subnormal = bits(real(size | offset) - real(offset));
  Int normal = bits(scaleOnDevice(real(size), exponent, scale, policy));
  return real(select(size < kLeastNormalBits, subnormal, normal) |
              (bits(value) & kSignBit));
}

Values divideByScale(const Format &format, ValueRange values, Int scale,
                     const Policy &policy) {
  auto each = [&](function_ref<Real(Real)> divide) {
    return llvm::map_to_vector<4>(values, [&](Value value) {
      return divide({*scale.emitter, value}).value;
    });
  };
  // Otherwise a subnormal quotient rounds to zero, flushed or not.
  if (format.isWideRange() || !policy.roundsToNearest() ||
      !policy.ieeeArithmetic)
    return each([&](Real value) {
      return scaleInIntegers(value, kScaleBias - scale, scale, policy);
    });
  // From this scale up a subnormal value rounds to zero too, so one product
  // will do. The test pays when a block shares it.
  constexpr int kLeastPlainScale = 32;
  Bool isPlain = values.size() < 4
                     ? Bool(false)
                     : (scale >= kLeastPlainScale) & (scale < 2 * kScaleBias);
  return branch(
      isPlain,
      [&] {
        Real reciprocal = real(powerOfTwo(kScaleBias - scale));
        return each([&](Real value) {
          return flagged<arith::MulFOp>(value, reciprocal, policy);
        });
      },
      [&] {
        return each(
            [&](Real value) { return divideOnDevice(value, scale, policy); });
      });
}

} // namespace mlir::spirv_ext
