#ifndef SPIRV_EXT_HOST_CHOICES_H
#define SPIRV_EXT_HOST_CHOICES_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Replaces each memref that control flow chooses by a number, and each use of
/// it by branches on that number.
LogicalResult resolveChoices(func::FuncOp function);

} // namespace mlir::spirv_ext

#endif
