#ifndef SPIRV_EXT_INPUT_NORMALIZE_SCAN_H
#define SPIRV_EXT_INPUT_NORMALIZE_SCAN_H

#include "Input/Normalize/BinaryBody.h"

namespace mlir::spirv_ext {

/// The running totals of `terms` along `dim`. Given `initial`, which has an
/// element for each row, they begin with that, and each leaves out its own
/// term.
Value emitScan(TensorBuilder &b, Value terms, unsigned dim,
               const BinaryBody &body, Value initial);

} // namespace mlir::spirv_ext

#endif
