#ifndef SPIRV_EXT_HOST_GUARDS_H
#define SPIRV_EXT_HOST_GUARDS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Nothing checks a kernel's indexing. This gives a loop on tensors that is to
/// become one the checks that other ops on tensors have, as far as they are
/// cheap.
void guardIndexing(scf::ForallOp loop);

} // namespace mlir::spirv_ext

#endif
