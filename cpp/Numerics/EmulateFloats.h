#ifndef SPIRV_EXT_NUMERICS_EMULATEFLOATS_H
#define SPIRV_EXT_NUMERICS_EMULATEFLOATS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Whether `op` computes with a small float, rather than moving its bits.
bool computesWithSmallFloat(Operation *op);

} // namespace mlir::spirv_ext

#endif
