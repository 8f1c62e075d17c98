// The elementary functions on scalar f32, within OpenCL's full-profile bounds
// on any device. They decide special values on the bits, keep subnormals, and
// ask of the device only what Vulkan guarantees; they need no fused multiply.

#ifndef SPIRV_EXT_NUMERICS_MATH_FUNCTIONS_H
#define SPIRV_EXT_NUMERICS_MATH_FUNCTIONS_H

#include "Emit/Emitter.h"

namespace mlir::spirv_ext::functions {

Real exp(Real x);
/// The same bits as `exp`, for NaN and for |x| up to 87.
Real moderateExp(Real x);
Real exp2(Real x);
Real expm1(Real x);
Real sinh(Real x);
Real cosh(Real x);
Real tanh(Real x);
Real erf(Real x);
Real erfc(Real x);

Real log(Real x);
Real log2(Real x);
Real log10(Real x);
Real log1p(Real x);
Real asinh(Real x);
Real acosh(Real x);
Real atanh(Real x);

/// If `approximate`, the device computes the magnitude of an ordinary result.
Real pow(Real x, Real y, bool approximate);
Real pow(Real x, Int n, bool approximate);
Real cbrt(Real x);
Real rsqrt(Real x);

Real sin(Real x);
Real cos(Real x);
Real tan(Real x);
Real asin(Real x);
Real acos(Real x);
Real atan(Real x);
Real atan2(Real y, Real x);

} // namespace mlir::spirv_ext::functions

#endif
