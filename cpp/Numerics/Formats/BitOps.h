// Float ops that never round, computed on the codes of any format.

#ifndef SPIRV_EXT_NUMERICS_FORMATS_BITOPS_H
#define SPIRV_EXT_NUMERICS_FORMATS_BITOPS_H

#include "Numerics/Formats/Codec.h"

namespace mlir::spirv_ext {

/// The result of `op` if it is a sign op, a comparison, a classification, a
/// minimum, a maximum or a clamp; null otherwise.
Value expandOnBits(Emitter &emitter, Operation *op);

/// The result of floor, ceil, trunc, round or roundeven on f32 or f64; null for
/// any other op.
Value expandRoundToInteger(Emitter &emitter, Operation *op);

/// Maps f32 or f64 bits to an integer whose signed order is the order of the
/// values, with -0 below +0. It is its own inverse.
Int orderKey(Int code);

/// Whether `op` is a minimum or maximum whose flags allow the device's
/// instruction. That may flush a subnormal, so they include `afn`.
bool isApproximateExtremum(Operation *op);

} // namespace mlir::spirv_ext

#endif
