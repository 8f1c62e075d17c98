#ifndef SPIRV_EXT_TOOLS_SAFETENSORS_H
#define SPIRV_EXT_TOOLS_SAFETENSORS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// The pieces of a .safetensors file with the external weights of a compiled
/// module, or none. They point into the blobs, and into `header`.
FailureOr<SmallVector<StringRef>> encodeWeights(ModuleOp module,
                                                std::string &header);

} // namespace mlir::spirv_ext

#endif
