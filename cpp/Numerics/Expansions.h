// The expansions that the conversion to SPIR-V also runs by itself.

#ifndef SPIRV_EXT_NUMERICS_EXPANSIONS_H
#define SPIRV_EXT_NUMERICS_EXPANSIONS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Expands the float ops on f32 and f64 that a device would get wrong.
LogicalResult expandMath(Operation *root);

/// Expands the integer ops that a device lacks or would get wrong.
/// `isNative` tells the widths that need no wider register.
void expandIntegers(Operation *root, function_ref<bool(unsigned)> isNative);

/// Holds each integer of more than 32 bits in two words. No loop of `function`
/// may count in such a type, and no call may pass one.
LogicalResult splitWideIntegers(Operation *function);

} // namespace mlir::spirv_ext

#endif
