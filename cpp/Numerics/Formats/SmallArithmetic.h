// Sums, products and scaling of small floats that were widened to f32. The f32
// result, rounded to the small format, is the exact result rounded once.

#ifndef SPIRV_EXT_NUMERICS_FORMATS_SMALLARITHMETIC_H
#define SPIRV_EXT_NUMERICS_FORMATS_SMALLARITHMETIC_H

#include "Numerics/Formats/Codec.h"

namespace mlir::spirv_ext {

/// Of f8E8M0FNU.
constexpr int kScaleBias = 127;

enum class Operator { Add, Subtract, Multiply };

/// `a` and `b` are values of `format`.
Real compute(Operator op, const Format &format, Real a, Real b,
             const Policy &policy);
/// The same on any two f32 values, with no test and no fast path.
Real computeSlowly(Operator op, Real a, Real b, const Policy &policy);
/// The same on bf16, and rounded to it. It needs IEEE arithmetic.
Real computeBFloat(Operator op, Real a, Real b, const Policy &policy);

/// `value` times the f8E8M0FNU code `scale`. `value` is one of `format`.
Real multiplyByScale(const Format &format, Real value, Int scale,
                     const Policy &policy);

/// Each of the f32 `values` over the f8E8M0FNU code `scale`, about to be
/// rounded to `format`.
Values divideByScale(const Format &format, ValueRange values, Int scale,
                     const Policy &policy);

} // namespace mlir::spirv_ext

#endif
