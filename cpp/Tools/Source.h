// Taking in what users give us, without trusting it.

#ifndef SPIRV_EXT_TOOLS_SOURCE_H
#define SPIRV_EXT_TOOLS_SOURCE_H

#include "Support/Mlir.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::spirv_ext {

/// Upstream's dialects and ours.
void registerEverything(DialectRegistry &registry);

/// A copy of MLIR text or bytecode that is safe to parse; null, with a message
/// on `errors`, if it is beyond our limits.
std::unique_ptr<llvm::MemoryBuffer>
copyIfWithinLimits(StringRef contents, StringRef name, raw_ostream &errors);

/// Makes sure that reading `input` does no harm, if it is bytecode.
LogicalResult tryInChildIfBytecode(llvm::MemoryBufferRef input,
                                   MLIRContext &context);

/// Parses the main buffer of `sources`.
OwningOpRef<ModuleOp>
parseSource(const std::shared_ptr<llvm::SourceMgr> &sources,
            MLIRContext &context);
/// Parses the main buffer of `sources` and serializes its `spirv.module`.
FailureOr<std::string>
serializeSource(const std::shared_ptr<llvm::SourceMgr> &sources,
                MLIRContext &context);
/// The text of the binary in the main buffer of `sources`.
FailureOr<std::string> deserializeSource(const llvm::SourceMgr &sources,
                                         MLIRContext &context);

} // namespace mlir::spirv_ext

#endif
