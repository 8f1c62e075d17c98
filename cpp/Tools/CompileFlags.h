#ifndef SPIRV_EXT_TOOLS_COMPILEFLAGS_H
#define SPIRV_EXT_TOOLS_COMPILEFLAGS_H

#include "Tools/Commands.h"

namespace mlir::spirv_ext {

struct CompileFlags {
  std::string input = "-", output = "-";
  /// With its options set.
  std::unique_ptr<Pass> pipeline;
  /// The stages to print the IR after, if not all that change it.
  SmallVector<std::string> printedStages;
  std::string reproducer;
  bool printsStages = false, printsTiming = false, printsStatistics = false,
       verifiesStages = false, hasLocalReproducer = false, explains = false,
       hasDebugInfo = false;
};

/// Ends the process after `--help` or `--version`, and with status 2 on misuse.
CompileFlags parseCompileFlags(const Invocation &invocation);

} // namespace mlir::spirv_ext

#endif
