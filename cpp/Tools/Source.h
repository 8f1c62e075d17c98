// Taking in what users give us, without trusting it.

#ifndef SPIRV_EXT_TOOLS_SOURCE_H
#define SPIRV_EXT_TOOLS_SOURCE_H

#include "Tools/Files.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::spirv_ext {

/// Upstream's dialects, ours, and those of the front ends.
void registerEverything(DialectRegistry &registry);

/// An input, and a context to read it into.
struct Source {
  explicit Source(Buffer input);

  /// As MLIR text or bytecode.
  OwningOpRef<ModuleOp> parse();
  /// Gives the arguments of functions the names that they have in the text.
  void nameArguments(ModuleOp module);
  /// As a SPIR-V binary.
  OwningOpRef<spirv::ModuleOp> deserialize();

  std::shared_ptr<llvm::SourceMgr> manager;
  MLIRContext context;
};

} // namespace mlir::spirv_ext

#endif
