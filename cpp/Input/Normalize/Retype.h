#ifndef SPIRV_EXT_INPUT_NORMALIZE_RETYPE_H
#define SPIRV_EXT_INPUT_NORMALIZE_RETYPE_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// `type` with `change` applied to its scalars, inside arrays and pairs too.
Type mapScalars(Type type, function_ref<Type(Type)> change);

/// Applies `mapScalars` to every value in `function`, and to its own type.
void retypeValues(FunctionOpInterface function,
                  function_ref<Type(Type)> change);

/// The same bits as `type`, which differs at most in the signs of integers.
ElementsAttr withSignsOf(ShapedType type, ElementsAttr data);

} // namespace mlir::spirv_ext

#endif
