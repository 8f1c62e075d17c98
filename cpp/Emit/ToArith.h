// Restates ops of other dialects in `arith`, so that one set of rules covers
// them.

#ifndef SPIRV_EXT_EMIT_TOARITH_H
#define SPIRV_EXT_EMIT_TOARITH_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// For an op of the `index` dialect.
void rewriteIndexOp(Operation *op);

/// One step of a reduction. Upstream's builder would fold constants, by rules
/// that are not ours.
Value emitCombination(ImplicitLocOpBuilder &builder, vector::CombiningKind kind,
                      Value a, Value b,
                      arith::FastMathFlagsAttr flags = nullptr);

/// Spells out a reduction lane by lane.
LogicalResult unrollReduction(vector::ReductionOp op);

} // namespace mlir::spirv_ext

#endif
