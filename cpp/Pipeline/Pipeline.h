#ifndef SPIRV_EXT_PIPELINE_PIPELINE_H
#define SPIRV_EXT_PIPELINE_PIPELINE_H

#include "Dialect/Dialect.h"
#include "Support/Passes.h"

namespace mlir::spirv_ext {

void registerPasses();

/// `spirv-ext-pipeline`, and its options sorted by name. A value that is set
/// through one of those is taken as it is: no pipeline string is built, so none
/// needs quoting.
std::unique_ptr<Pass>
createPipelineAndOptions(SmallVectorImpl<llvm::cl::Option *> &options);

} // namespace mlir::spirv_ext

#endif
