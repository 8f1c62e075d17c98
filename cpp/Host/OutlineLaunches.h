#ifndef SPIRV_EXT_HOST_OUTLINELAUNCHES_H
#define SPIRV_EXT_HOST_OUTLINELAUNCHES_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Whether the trips of a parallel loop hold so much work that each had better
/// be spread over the whole device, one after another.
bool hasHugeTrips(Operation *loop);

/// Whether one thread had better run all of `op`, which moves vectors, than the
/// host.
bool isVectorCode(Operation *op);

} // namespace mlir::spirv_ext

#endif
