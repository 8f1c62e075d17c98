#ifndef SPIRV_EXT_TOOLS_DIAGNOSTICS_H
#define SPIRV_EXT_TOOLS_DIAGNOSTICS_H

#include "Support/Mlir.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::spirv_ext {

/// Prints each diagnostic with its line of source, cut to a size fit to read.
class DiagnosticPrinter {
public:
  DiagnosticPrinter(llvm::SourceMgr &sources, MLIRContext &context);

private:
  struct Handler;
  std::shared_ptr<Handler> handler;
};

} // namespace mlir::spirv_ext

#endif
