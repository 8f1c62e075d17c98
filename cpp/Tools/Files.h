// A path of "-" is the standard input or output. Each function prints its own
// errors.

#ifndef SPIRV_EXT_TOOLS_FILES_H
#define SPIRV_EXT_TOOLS_FILES_H

#include "Support/Mlir.h"
#include "llvm/Support/MemoryBuffer.h"

namespace mlir::spirv_ext {

using Buffer = std::unique_ptr<llvm::MemoryBuffer>;

/// The input, without a byte order mark; null on failure. From then on it gets
/// the blame for any crash.
Buffer readInput(StringRef path, StringRef nameOfStdin = "<stdin>");

/// An existing file is replaced only once all is written.
LogicalResult writeFile(const std::string &path, StringRef content);
/// Closes the descriptor too. `name` is for errors.
LogicalResult writeDescriptor(int descriptor, StringRef name,
                              function_ref<void(raw_ostream &)> write);

/// Writes what `transform` makes of `input`, if there is one, and returns the
/// exit status. A failure leaves an existing file as it was.
int transformFile(Buffer input, const std::string &path,
                  function_ref<LogicalResult(Buffer, raw_ostream &)> transform);

} // namespace mlir::spirv_ext

#endif
