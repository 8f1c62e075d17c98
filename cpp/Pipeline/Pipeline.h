#ifndef SPIRV_EXT_PIPELINE_PIPELINE_H
#define SPIRV_EXT_PIPELINE_PIPELINE_H

#include "Dialect/Dialect.h"
#include "Support/Passes.h"

namespace mlir::spirv_ext {

void registerPasses();

/// The name of an option, as on a command line, and its value.
using OptionText = std::pair<std::string, std::string>;

/// `spirv-ext-pipeline`, with values that are taken as they are: no pipeline
/// string is built, so they need no quoting. Null if a name is unknown.
std::unique_ptr<Pass> createPipelineWith(ArrayRef<OptionText> options);

} // namespace mlir::spirv_ext

#endif
