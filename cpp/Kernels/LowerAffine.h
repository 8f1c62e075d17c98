#ifndef SPIRV_EXT_KERNELS_LOWERAFFINE_H
#define SPIRV_EXT_KERNELS_LOWERAFFINE_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Rewrites every op of the `affine` dialect in `root`.
LogicalResult lowerAffine(Operation *root);

} // namespace mlir::spirv_ext

#endif
