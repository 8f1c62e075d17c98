#ifndef SPIRV_EXT_TRANSFORMS_EMULATEFLOATS_H
#define SPIRV_EXT_TRANSFORMS_EMULATEFLOATS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Whether `op` computes with a small float, rather than moving its bits.
bool computesWithSmallFloat(Operation *op);

struct Emulation {
  bool saturate, mayFlush;
  /// Whether the output may hold SPIR-V ops, as it may inside the pipeline.
  bool mayEmitSpirv = false;
};

LogicalResult emulateFloats(Operation *root, Emulation options);

} // namespace mlir::spirv_ext

#endif
