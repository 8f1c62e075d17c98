#ifndef SPIRV_EXT_INPUT_PRECISION_CHECKTYPES_H
#define SPIRV_EXT_INPUT_PRECISION_CHECKTYPES_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Reports regions nested beyond the limit. It does not recurse.
LogicalResult checkNesting(Operation *root);

/// Reports the first array in `function` that no target can hold, so that the
/// stages before `spirv-ext-check-types` meet only dense, ranked ones.
LogicalResult checkShapes(Operation *function);

} // namespace mlir::spirv_ext

#endif
