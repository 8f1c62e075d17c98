// Hands a program's external weights to Python, which alone writes files of
// weights. For each, the stream holds its size in 64 bits; the size of its name
// and whether it is unsigned, in 32 bits each; the name; and the bytes. The
// last two are padded to a multiple of 16 bytes.

#ifndef SPIRV_EXT_TOOLS_WEIGHTSTREAM_H
#define SPIRV_EXT_TOOLS_WEIGHTSTREAM_H

#include "Support/Mlir.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::spirv_ext {

/// The names of the blobs of unsigned integers. The pipeline drops their signs.
llvm::StringSet<> findUnsignedBlobs(ModuleOp source);

/// Writes the weights of a compiled module, and closes the descriptor.
LogicalResult writeWeights(ModuleOp module,
                           const llvm::StringSet<> &unsignedBlobs,
                           int descriptor);

/// Replaces this process with one that calls `Program.save(path)`, and so
/// returns only on failure. `command` is the name that it was started by.
LogicalResult saveThroughPython(ModuleOp module,
                                const llvm::StringSet<> &unsignedBlobs,
                                StringRef binary, const std::string &path,
                                StringRef command);

} // namespace mlir::spirv_ext

#endif
