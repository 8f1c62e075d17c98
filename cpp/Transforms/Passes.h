#ifndef SPIRV_EXT_TRANSFORMS_PASSES_H
#define SPIRV_EXT_TRANSFORMS_PASSES_H

#include "Dialect/Dialect.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DECL
#include "Transforms/Passes.h.inc"

void registerPasses();

/// Whether the option `name` has the value `on`; an error unless it is `off`.
FailureOr<bool> parseSwitch(Operation *root, StringRef name, StringRef value,
                            StringRef off, StringRef on);

// The private stages of `spirv-ext-pipeline`, in its order.

/// Leaves only the kernels and tensor functions, each checked and with its
/// calls inlined and its branches structured.
LogicalResult gatherKernels(ModuleOp module, bool emulateFloats);
/// Replaces each tensor function by the kernels that compute it.
LogicalResult scheduleTensors(ModuleOp module);
/// Leaves only `scf.for`, `scf.while` and `scf.if` as control flow.
LogicalResult lowerToLoops(ModuleOp module);
/// Leaves vectors only in contiguous loads and stores.
LogicalResult unrollVectors(ModuleOp module);
/// Fuses products into sums, where flags allow.
LogicalResult fuseProducts(ModuleOp module);
/// Takes a shared block scale out of a sum of products, where flags allow.
LogicalResult factorScales(ModuleOp module);
/// Turns arguments, memory, ids and collectives into SPIR-V on whole words.
LogicalResult lowerKernels(ModuleOp module);
/// Moves repeated ops that are about to be expanded into shared functions.
LogicalResult outlineExpansions(ModuleOp module);
/// Expands the float ops on f32 and f64 that a device would get wrong.
LogicalResult expandMath(Operation *root);
/// Expands the integer ops that a device lacks or would get wrong.
/// `isNative` tells the widths that need no wider register.
void expandIntegers(Operation *root, function_ref<bool(unsigned)> isNative);
/// Converts the kernels, and declares their entry points.
LogicalResult convertKernels(ModuleOp module);

} // namespace mlir::spirv_ext

#endif
