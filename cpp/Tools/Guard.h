// MLIR's readers meet some malformed input with an assertion, an endless loop
// or a corrupted heap. None of these may take the user's process with it.

#ifndef SPIRV_EXT_TOOLS_GUARD_H
#define SPIRV_EXT_TOOLS_GUARD_H

#include "Support/Mlir.h"
#include "llvm/Support/MemoryBufferRef.h"

namespace mlir::spirv_ext {

/// Runs `work` on a large stack. An assertion fails it, with a message on
/// `errors`.
LogicalResult runGuarded(StringRef name, raw_ostream &errors,
                         function_ref<LogicalResult()> work);

/// Tries `read`, which reads the binary `input`, in a child process with limits
/// on time and memory. If it fails, reports why in `context`; if not, it is
/// safe to repeat here. Call it from the work of `runGuarded`.
LogicalResult tryInChild(llvm::MemoryBufferRef input, MLIRContext &context,
                         function_ref<bool()> read);

} // namespace mlir::spirv_ext

#endif
