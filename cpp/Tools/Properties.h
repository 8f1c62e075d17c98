// MLIR's parser drops the properties of an op in generic form that it does not
// know, such as the rounding mode that a newer MLIR gives to a sum. Only the
// text still shows them.

#ifndef SPIRV_EXT_TOOLS_PROPERTIES_H
#define SPIRV_EXT_TOOLS_PROPERTIES_H

#include "Support/Mlir.h"
#include "llvm/Support/SourceMgr.h"

namespace mlir::spirv_ext {

/// Reports the first property in the main text of `sources` that is missing
/// from `parsed`, which is what the parser made of that text.
LogicalResult checkPropertiesKept(llvm::SourceMgr &sources, Operation *parsed);

} // namespace mlir::spirv_ext

#endif
