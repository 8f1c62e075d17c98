// MLIR's readers meet some malformed input with an assertion, an endless loop
// or a corrupted heap. A command has its process to itself, so it can turn each
// of those into a message and the exit status 1.

#ifndef SPIRV_EXT_TOOLS_CRASHES_H
#define SPIRV_EXT_TOOLS_CRASHES_H

#include "Support/Mlir.h"

#include <sys/resource.h>

namespace mlir::spirv_ext {

/// Writes to the standard error, also while `ReadingLimits` mutes it.
void printError(const Twine &text);

/// From now on, a crash is reported as an error in the input of this name. Call
/// it on the main thread, whose stack it enlarges.
void reportCrashesIn(StringRef name);

/// Limits the processor time while an input is read, and for a binary input the
/// memory too.
class ReadingLimits {
public:
  ReadingLimits(size_t inputBytes, bool isBinary);
  ~ReadingLimits();

private:
  rlimit memory;
};

} // namespace mlir::spirv_ext

#endif
