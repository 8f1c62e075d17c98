#ifndef SPIRV_EXT_TENSORS_SIZEARITHMETIC_H
#define SPIRV_EXT_TENSORS_SIZEARITHMETIC_H

#include "Tensors/Shapes.h"

namespace mlir::spirv_ext {

/// The result of the integer op `op` on operands `in`; null if no expression
/// says it. A comparison gives 1 or 0. The host evaluates an expression in full
/// and the device in 32 bits: they agree with each other and with `op` if none
/// of the `conditions` that this adds is negative.
AffineExpr expressSize(const Shapes &shapes, Operation *op,
                       ArrayRef<AffineExpr> in,
                       SetVector<AffineExpr> &conditions);

} // namespace mlir::spirv_ext

#endif
