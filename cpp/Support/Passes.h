// The constructors and options of all passes, which Passes.td describes.

#ifndef SPIRV_EXT_SUPPORT_PASSES_H
#define SPIRV_EXT_SUPPORT_PASSES_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DECL
#include "Support/Passes.h.inc"

} // namespace mlir::spirv_ext

#endif
