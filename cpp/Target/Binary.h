// Writes and reads SPIR-V binaries. MLIR's serializer and deserializer do the
// bulk; this adds and removes, word by word, what they cannot express.

#ifndef SPIRV_EXT_TARGET_BINARY_H
#define SPIRV_EXT_TARGET_BINARY_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Serializes the one `spirv.module` in `root`, which it leaves unusable.
FailureOr<std::string> writeBinary(Operation *root);

/// Returns a verified module, or reports an error at `loc`.
OwningOpRef<spirv::ModuleOp> readBinary(StringRef bytes, Location loc);

} // namespace mlir::spirv_ext

#endif
