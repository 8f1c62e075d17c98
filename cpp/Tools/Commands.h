// The jobs of the executable. Each returns its exit status, and a process runs
// only one.

#ifndef SPIRV_EXT_TOOLS_COMMANDS_H
#define SPIRV_EXT_TOOLS_COMMANDS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

struct Invocation {
  /// The name of the command comes first.
  SmallVector<const char *> arguments;
  StringRef nameOfStdin = "<stdin>";
  /// Whether Python started this process, and opened the descriptors below.
  bool isChild = false;
};
constexpr int kReportDescriptor = 3, kWeightsDescriptor = 4,
              kRemarksDescriptor = 5;
constexpr StringLiteral kVersion = "mlir-spirv-ext " SPIRV_EXT_VERSION "\n";

int compileMain(const Invocation &invocation);
int translateMain(const Invocation &invocation);

} // namespace mlir::spirv_ext

#endif
