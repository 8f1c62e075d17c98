#ifndef SPIRV_EXT_HOST_SOFTMAX_H
#define SPIRV_EXT_HOST_SOFTMAX_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Replaces a softmax on memrefs by a parallel loop over its rows, which needs
/// no temporary array and gives the bits that the op has on tensors.
void restateSoftmax(linalg::SoftmaxOp op);

} // namespace mlir::spirv_ext

#endif
