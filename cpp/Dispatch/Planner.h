#ifndef SPIRV_EXT_DISPATCH_PLANNER_H
#define SPIRV_EXT_DISPATCH_PLANNER_H

#include "Shapes/Shapes.h"

namespace mlir::spirv_ext {

/// The work of one dispatch.
struct Group {
  /// What it stores.
  SmallVector<Value> outputs;
  /// What it computes, last op first. Other groups may compute some of it too.
  SetVector<Operation *> ops = {};
  /// Those of `ops` that it computes once for each row.
  DenseSet<Operation *> perRow = {};
  /// The short reductions of which neighbouring outputs need the same result.
  DenseSet<Operation *> perBlock = {};
  /// Whether its last op changes copies of its destinations.
  bool isInPlace = false;
  /// Why its first output is stored.
  StringRef reason = "";
};

/// The groups to run in the place of each op.
using Plan = DenseMap<Operation *, SmallVector<Group, 0>>;

/// Decides which values are stored. docs/architecture.md gives the rules.
FailureOr<Plan> planDispatches(func::FuncOp function, Shapes &shapes);

/// The operands that an op changes if it runs in place.
MutableArrayRef<OpOperand> destinationsOf(Operation *op);
/// Whether a destination needs only room, and no content.
bool isUnread(Value destination);

} // namespace mlir::spirv_ext

#endif
