#ifndef SPIRV_EXT_TOOLS_COMPILEFLAGS_H
#define SPIRV_EXT_TOOLS_COMPILEFLAGS_H

#include "Tools/Commands.h"

namespace mlir::spirv_ext {

struct CompileFlags {
  std::string input = "-", output = "-";
  /// With its options set.
  std::unique_ptr<Pass> pipeline;
  bool printsStages = false, printsTiming = false, verifiesStages = false;
};

/// Ends the process after `--help` or `--version`, and with status 2 on misuse.
CompileFlags parseCompileFlags(const Invocation &invocation);

} // namespace mlir::spirv_ext

#endif
