// The f64 counterparts of Exact.h, for Vulkan, whose own may be as coarse as
// f32's. Here a `Number` has 64-bit fields, and its leading one at bit 62.

#ifndef SPIRV_EXT_NUMERICS_FORMATS_EXACTF64_H
#define SPIRV_EXT_NUMERICS_FORMATS_EXACTF64_H

#include "Numerics/Formats/Codec.h"

namespace mlir::spirv_ext {

Number unpackF64(Real value, const Policy &policy);
/// Rounds to nearest even.
Real packF64(const Number &number);

Number divideF64(const Number &a, const Number &b);
Number squareRootF64(const Number &a);

} // namespace mlir::spirv_ext

#endif
