#ifndef SPIRV_EXT_INPUT_CHECKKERNEL_H
#define SPIRV_EXT_INPUT_CHECKKERNEL_H

#include "Target/Target.h"

namespace mlir::spirv_ext {

/// Reports regions nested beyond the limit. It does not recurse.
LogicalResult checkNesting(Operation *root);

/// Reports the first type or constant in `function` that we cannot compile for
/// `target`, while the ops are still the user's own.
LogicalResult checkKernel(FunctionOpInterface function, const Target &target,
                          bool emulateFloats);

} // namespace mlir::spirv_ext

#endif
