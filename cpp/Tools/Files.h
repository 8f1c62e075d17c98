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

struct OutputFile {
  std::string path;
  SmallVector<StringRef> pieces;
};

/// No existing file is replaced until all are written.
LogicalResult writeFiles(ArrayRef<OutputFile> files);
LogicalResult writeDescriptor(int descriptor, const OutputFile &file);
/// Tells a file on disk from a device, a pipe or an open descriptor.
bool isReplaceable(StringRef path);

/// Writes what `transform` makes of `input`, if there is one, and returns the
/// exit status. A failure leaves an existing file as it was.
int transformFile(Buffer input, const std::string &path,
                  function_ref<LogicalResult(Buffer, raw_ostream &)> transform);

} // namespace mlir::spirv_ext

#endif
