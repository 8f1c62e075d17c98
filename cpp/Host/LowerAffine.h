#ifndef SPIRV_EXT_HOST_LOWERAFFINE_H
#define SPIRV_EXT_HOST_LOWERAFFINE_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Rewrites every op of the `affine` dialect in `root`.
LogicalResult lowerAffine(Operation *root);
/// Makes an `scf.parallel` of each `affine.parallel` without results. The
/// affine ops in it are then invalid until they are lowered.
void restateAffineParallel(Operation *root);

} // namespace mlir::spirv_ext

#endif
