#ifndef SPIRV_EXT_HOST_LOWERREGIONS_H
#define SPIRV_EXT_HOST_LOWERREGIONS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Inlines the regions that only make a scope, and turns switches into
/// `scf.if`.
void lowerBranchOps(Operation *root);

} // namespace mlir::spirv_ext

#endif
