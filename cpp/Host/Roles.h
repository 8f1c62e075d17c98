// Decides where each op of a host function runs.

#ifndef SPIRV_EXT_HOST_ROLES_H
#define SPIRV_EXT_HOST_ROLES_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

enum class Role {
  /// It touches no memory, and can run anywhere.
  Pure,
  Host,
  /// A loop or a branch of the host.
  Flow,
  /// For one workgroup, together with its neighbours.
  Serial,
  /// For a grid.
  Launch
};

Role roleOf(Operation *op);

/// Whether the trips of a parallel loop hold so much work that each had better
/// be spread over the whole device, one after another.
bool hasHugeTrips(Operation *loop);

/// Whether one thread had better run all of `op`, which moves vectors, than the
/// host.
bool isVectorCode(Operation *op);

/// Whether one thread can have `memref`, an allocation, to itself.
bool suitsOneThread(Value memref);

} // namespace mlir::spirv_ext

#endif
