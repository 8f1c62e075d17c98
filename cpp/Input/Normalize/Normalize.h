// The steps of spirv-ext-normalize-input, in its order.

#ifndef SPIRV_EXT_INPUT_NORMALIZE_NORMALIZE_H
#define SPIRV_EXT_INPUT_NORMALIZE_NORMALIZE_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Makes integers signless, and notes the function's type as it was declared.
void dropSigns(FunctionOpInterface function);

/// What the options `sums` and `accumulate` ask of scans and scatters.
struct SumOptions {
  bool followTree, accumulateInF32;
};

/// Restates the ops of `tm_tensor` and `iree_linalg_ext`.
LogicalResult lowerForeignOps(func::FuncOp function, SumOptions sums);

/// Leaves on complex numbers only the ops that pair, part and move them.
LogicalResult expandComplex(FunctionOpInterface function);

/// Leaves fewer kinds of op on tensors.
LogicalResult decomposeTensorOps(func::FuncOp function);

/// Restates argmax and its kin as reductions whose order is free. Returns
/// whether there were any.
bool restateArgmax(func::FuncOp function);

} // namespace mlir::spirv_ext

#endif
