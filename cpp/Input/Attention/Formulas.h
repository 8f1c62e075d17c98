// The scalar steps of attention, which every way to run it shares.

#ifndef SPIRV_EXT_INPUT_ATTENTION_FORMULAS_H
#define SPIRV_EXT_INPUT_ATTENTION_FORMULAS_H

#include "Emit/Emitter.h"

namespace mlir::spirv_ext::attention {

/// A smaller weight counts as 0. No product with a weight is then tiny, unless
/// the other factor is.
constexpr int kLeastWeight = -40;

/// Any float of at most 32 bits, as f32.
Real widen(Emitter &emitter, Value value);
/// `bias` may be null. An excluded key has the score -inf.
Real scoreOf(Real product, Real scale, Value bias, Bool isIncluded);
Real larger(Real a, Real b);
/// If it `isExpanded`, it has no call and no branch, so several can overlap.
Real weightOf(Real score, Real peak, bool isExpanded = false);
/// The output, of `type`, from the weighted sum of values and that of weights.
Value averageOf(Real sum, Real total, Type type);
Real logSumOf(Real peak, Real total);

} // namespace mlir::spirv_ext::attention

#endif
