#ifndef SPIRV_EXT_INPUT_NORMALIZE_SIMPLIFY_H
#define SPIRV_EXT_INPUT_NORMALIZE_SIMPLIFY_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// The element `number`, in row-major order, of a tensor whose elements are in
/// plain sight, as those of a shape are. Null for any other.
Value knownElement(ImplicitLocOpBuilder &b, Value tensor, int64_t number);

/// Folds integers, and drops dead and repeated ops. It folds no float, since
/// stock folders get small formats and casts wrong.
void simplify(func::FuncOp function);

} // namespace mlir::spirv_ext

#endif
