#ifndef SPIRV_EXT_KERNELS_MATRICES_H
#define SPIRV_EXT_KERNELS_MATRICES_H

#include "Target/Target.h"

namespace mlir::spirv_ext {

/// Restates `gpu.subgroup_mma_*` as SPIR-V's cooperative matrices.
LogicalResult lowerMatrices(gpu::GPUFuncOp kernel, const Target &target);

/// M, N, K and the types of A, B and C, for each kind of multiplication in
/// `kernel`; null if it has none.
ArrayAttr describeMatrixProducts(gpu::GPUFuncOp kernel);

} // namespace mlir::spirv_ext

#endif
