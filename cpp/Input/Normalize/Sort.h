#ifndef SPIRV_EXT_INPUT_NORMALIZE_SORT_H
#define SPIRV_EXT_INPUT_NORMALIZE_SORT_H

#include "Input/Normalize/TensorBuilder.h"

namespace mlir::spirv_ext {

/// Whether the element at one position belongs before that at another.
using Precedes = function_ref<Bool(const Indices &, const Indices &)>;

/// The indices along `dim`, as i32, that put a tensor of `sizes` in order.
/// Elements of which neither precedes the other keep their order.
Value sortedOrder(TensorBuilder &b, ArrayRef<Int> sizes, unsigned dim,
                  Precedes precedes);

/// The elements of `tensor` in such an order.
Value permute(TensorBuilder &b, Value tensor, Value order, unsigned dim);

} // namespace mlir::spirv_ext

#endif
