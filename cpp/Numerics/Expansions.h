// The expansions that the conversion to SPIR-V also runs by itself.

#ifndef SPIRV_EXT_NUMERICS_EXPANSIONS_H
#define SPIRV_EXT_NUMERICS_EXPANSIONS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Tells the ops to leave as they are.
using OpFilter = function_ref<bool(Operation *)>;

/// Expands the float ops on f32 and f64 that a device would get wrong.
LogicalResult expandMath(Operation *root, OpFilter skips = nullptr);

/// Expands the integer ops that a device lacks or would get wrong.
/// `hasWidth` tells the widths that need no wider register. `hasPadding` says
/// that some threads compute on junk, and so may divide by zero.
void expandIntegers(Operation *root, function_ref<bool(unsigned)> hasWidth,
                    OpFilter skips = nullptr, bool hasPadding = true);

/// Holds each integer of more than 32 bits in two words. No loop of `function`
/// may count in such a type, and no call may pass one.
LogicalResult splitWideIntegers(Operation *function);

} // namespace mlir::spirv_ext

#endif
