#ifndef SPIRV_EXT_INPUT_NORMALIZE_LEADINGSLICES_H
#define SPIRV_EXT_INPUT_NORMALIZE_LEADINGSLICES_H

#include "Input/Normalize/TensorBuilder.h"

namespace mlir::spirv_ext {

/// If only slices read the results of `op`, which have `sizes`: how far they
/// reach along `dim`. What computes their sizes is moved ahead of `op`.
std::optional<Int> leadingPartInUse(TensorBuilder &b, Operation *op,
                                    ArrayRef<Int> sizes, unsigned dim);

} // namespace mlir::spirv_ext

#endif
