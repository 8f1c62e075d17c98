// The ops that torch-mlir and IREE leave in dialects of their own.

#ifndef SPIRV_EXT_INPUT_IMPORT_FOREIGNDIALECTS_H
#define SPIRV_EXT_INPUT_IMPORT_FOREIGNDIALECTS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Adds dialects that parse those ops, and know nothing else about them.
void registerForeignDialects(DialectRegistry &registry);

bool isForeign(Operation *op);

} // namespace mlir::spirv_ext

#endif
