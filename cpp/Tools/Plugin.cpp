// Entry points for `mlir-opt --load-dialect-plugin` and `--load-pass-plugin`.

#include "Pipeline/Pipeline.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "mlir/Tools/Plugins/PassPlugin.h"

using namespace mlir;

extern "C" LLVM_ATTRIBUTE_VISIBILITY_DEFAULT DialectPluginLibraryInfo
mlirGetDialectPluginInfo() {
  return {
      MLIR_PLUGIN_API_VERSION, "spirv-ext", LLVM_VERSION_STRING,
      [](DialectRegistry *registry) { spirv_ext::registerDialect(*registry); }};
}

extern "C" LLVM_ATTRIBUTE_VISIBILITY_DEFAULT PassPluginLibraryInfo
mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "spirv-ext", LLVM_VERSION_STRING,
          spirv_ext::registerPasses};
}
