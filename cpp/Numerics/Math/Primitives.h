// What the elementary functions share.

#ifndef SPIRV_EXT_NUMERICS_MATH_PRIMITIVES_H
#define SPIRV_EXT_NUMERICS_MATH_PRIMITIVES_H

#include "Numerics/Formats/Exact.h"
#include "Numerics/Math/Coefficients.h"
#include "Numerics/Math/Functions.h"

namespace mlir::spirv_ext::functions {

/// An unevaluated sum, for about twice the precision of f32.
struct Pair {
  Real high, low;
};

/// Splits a constant so that `high` has `digits` significant bits.
Pair split(double constant, int digits);
/// Splits a value so that the product of any two halves is exact.
Pair split(Real x);
Pair exactSum(Real a, Real b);
Pair exactProduct(Real a, Real b);

/// `coefficients` start with the constant term.
Real polynomial(Real x, ArrayRef<float> coefficients);
/// A device's own division and roots differ from another's, so no function uses
/// them as they are. These round each step to nearest, for normal numbers.
Real inverse(Real x);
Real inverseRoot(Real x);
/// Within about half an ULP, for operands far from overflow and underflow.
Real quotient(Real a, Real b);
/// Within one ULP, for zero or a normal number.
Real root(Real x);
Real nearestInteger(Real x);
/// `x` × 2^`exponent` for a positive normal `x`; it may overflow or underflow.
Real scale(Real x, Int exponent);

Real abs(Real x);
/// Compares |x| on the bits, so NaN exceeds everything.
Bool exceeds(Real x, double bound);
/// `x` with its magnitude, or NaN, cut down to `bound`.
Real clamp(Real x, double bound);
Bool isNegative(Real x);
Bool isNaN(Real x);
Real negateIf(Bool condition, Real x);
Real nanIf(Bool condition, Real x);
Real infinityIf(Bool condition, Real x);
/// Extends to all `x` an odd function that is `positive` at |x| and close to
/// the identity near zero.
Real oddFunction(Real x, Real positive);

/// e^x is 2^`exponent` × (1 + `head` + `tail`).
struct Exponential {
  Int exponent;
  Real head, tail;

  /// For |x| up to `kExpLimit`, beyond which every result is 0 or infinite.
  static Exponential of(Pair x);
  Real significand() const { return 1.0 + (head + tail); }
};
constexpr double kExpLimit = 200;

/// A positive finite x is 2^`exponent` × (1 + `offset`), with 1 + `offset`
/// between 1/√2 and √2.
struct Binade {
  Int exponent;
  Real offset;

  static Binade of(Real x);
};

} // namespace mlir::spirv_ext::functions

#endif
