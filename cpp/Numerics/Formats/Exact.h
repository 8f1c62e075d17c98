// Arithmetic on f32 values that is exact on any device, subnormals included,
// because integers carry it. The caller rounds the result with `pack`.

#ifndef SPIRV_EXT_NUMERICS_FORMATS_EXACT_H
#define SPIRV_EXT_NUMERICS_FORMATS_EXACT_H

#include "Numerics/Formats/Codec.h"

namespace mlir::spirv_ext {

Number unpack(Real value, const Policy &policy = {});
Real packF32(const Number &number);

/// For an integer of any width up to 64.
Number fromInteger(Int value, bool isSigned);

Number multiply(const Number &a, const Number &b);
/// The device's own sum, of operands that are scaled clear of subnormals.
Real addScaled(Real a, Real b);

/// The sign of `a` / `b`, and whether it is NaN, infinite or zero.
Number classifyQuotient(const Number &a, const Number &b);
Number divide(const Number &a, const Number &b);
/// Rounded to nearest.
Real divideExactly(Real a, Real b, const Policy &policy = {});
Number squareRoot(const Number &a);
/// It also takes the numbers of `unpackF64`.
Number multiplyAdd(const Number &a, const Number &b, const Number &c);
/// C's `fmod`. It emits a loop, so it is for scalars only.
Number remainder(const Number &a, const Number &b);

/// The significand as an f32 in [1, 2).
Real significandOf(const Number &number);

} // namespace mlir::spirv_ext

#endif
