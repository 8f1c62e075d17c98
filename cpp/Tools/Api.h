// What Python can call. MLIR is built without exceptions and RTTI, and nanobind
// needs both, so only plain types and the C API's handles cross this header.

#ifndef SPIRV_EXT_TOOLS_API_H
#define SPIRV_EXT_TOOLS_API_H

#include "mlir-c/IR.h"

#include <string>
#include <vector>

namespace mlir::spirv_ext::api {

void registerPasses();
void registerDialect(MlirDialectRegistry registry);

/// spirv-ext-opt, which needs all of upstream's passes, and so the bindings'
/// library. It takes over the process.
int optMain(const std::vector<std::string> &arguments,
            const std::string &version);

} // namespace mlir::spirv_ext::api

#endif
