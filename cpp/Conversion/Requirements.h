#ifndef SPIRV_EXT_CONVERSION_REQUIREMENTS_H
#define SPIRV_EXT_CONVERSION_REQUIREMENTS_H

#include "Target/Target.h"

namespace mlir::spirv_ext {

/// The target around `module`, or else the preset for its memory model.
Target targetOf(spirv::ModuleOp module);

/// Adds to the requirements of `module`, if it states any.
void declare(spirv::ModuleOp module, spirv::Capability capability,
             ArrayRef<spirv::Extension> extensions = {});

/// Declares FloatControls2 if the module uses it, and raises its version to
/// suit.
void deduceFloatControls2(spirv::ModuleOp module);

} // namespace mlir::spirv_ext

#endif
