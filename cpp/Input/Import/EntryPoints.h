#ifndef SPIRV_EXT_INPUT_IMPORT_ENTRYPOINTS_H
#define SPIRV_EXT_INPUT_IMPORT_ENTRYPOINTS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// The kernels and the public functions that a program offers by name. Of two
/// launched kernels with one name, the later takes that of its module.
FailureOr<SmallVector<FunctionOpInterface>> findEntryPoints(ModuleOp module);

/// The host functions that a program can do without: those that launch kernels,
/// call others or are called.
SmallVector<func::FuncOp> optionalFunctions(ModuleOp module);
/// Leaves `function` as the only entry point of its module.
void hideOtherEntryPoints(func::FuncOp function);

} // namespace mlir::spirv_ext

#endif
