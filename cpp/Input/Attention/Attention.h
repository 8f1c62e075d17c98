// The steps of spirv-ext-form-attention.

#ifndef SPIRV_EXT_INPUT_ATTENTION_ATTENTION_H
#define SPIRV_EXT_INPUT_ATTENTION_ATTENTION_H

#include "Dialect/Dialect.h"

namespace mlir::spirv_ext {

/// If `product` multiplies values by the softmax of another product, replaces
/// it by attention, and returns true.
bool restateSoftmaxChain(linalg::LinalgOp product);

/// Where `op` has few queries, restates it as reductions that store the scores,
/// so that many workgroups can share the keys. Returns whether it may have.
bool splitKeys(AttentionOp op);

} // namespace mlir::spirv_ext

#endif
