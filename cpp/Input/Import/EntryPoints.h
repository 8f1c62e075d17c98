#ifndef SPIRV_EXT_INPUT_IMPORT_ENTRYPOINTS_H
#define SPIRV_EXT_INPUT_IMPORT_ENTRYPOINTS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// The kernels and the public functions that a program offers by name. Of two
/// launched kernels with one name, the later takes that of its module.
FailureOr<SmallVector<FunctionOpInterface>> findEntryPoints(ModuleOp module);

/// The host functions that a program can do without: those that launch kernels,
/// call others or are called.
SmallVector<FunctionOpInterface> optionalFunctions(ModuleOp module);
/// The kernels that need no name of their own, since a host function launches
/// them.
SmallVector<FunctionOpInterface> optionalKernels(ModuleOp module);
/// Leaves `function` to those that call or launch it.
void hideEntryPoint(FunctionOpInterface function);

} // namespace mlir::spirv_ext

#endif
