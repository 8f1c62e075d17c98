#ifndef SPIRV_EXT_INPUT_NORMALIZE_PARTNOTE_H
#define SPIRV_EXT_INPUT_NORMALIZE_PARTNOTE_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// On a linalg op: its last loop counts parts, each of which takes only its own
/// run of this many steps. A sole part takes all steps.
constexpr StringLiteral kPartNote = "spirv_ext.note.part";

} // namespace mlir::spirv_ext

#endif
