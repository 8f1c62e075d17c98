// What the planner and the schedules both need to know of a reduction.

#ifndef SPIRV_EXT_ANALYSIS_REDUCTIONS_H
#define SPIRV_EXT_ANALYSIS_REDUCTIONS_H

#include "Shapes/SizeProduct.h"
#include "Shapes/Traits.h"

namespace mlir::spirv_ext {

/// A reduction of up to this many steps is unrolled. A longer one is a loop.
constexpr int64_t kShortReduction = 64;
/// The first level of a reduction to one number: enough threads to fill a large
/// GPU.
constexpr int64_t kPartials = 256, kPartialThreads = 1024;

/// The one op through which a result accumulates, in any order.
struct Combiner {
  Operation *op;
  gpu::AllReduceOperation kind;

  /// Whether even its identity may flush or saturate the other operand.
  bool mayChangeInitial() const {
    return isa<arith::AddFOp, arith::MulFOp>(op);
  }
};
std::optional<Combiner> findCombiner(linalg::LinalgOp op, unsigned result);

/// The trip counts of the reduction loops, out of those of all loops.
Shape reductionShape(linalg::LinalgOp op, ArrayRef<AffineExpr> loops);
/// Their product, or INT64_MAX if it is not a constant.
int64_t mostSteps(linalg::LinalgOp op, ArrayRef<AffineExpr> loops);
bool isLongReduction(linalg::LinalgOp op, ArrayRef<AffineExpr> loops);
bool dependsOn(linalg::LinalgOp op, AffineExpr index, utils::IteratorType kind);
/// Whether neighbouring steps read neighbouring elements.
bool isAlongMemory(linalg::LinalgOp op);
/// Whether the threads of a workgroup may share the steps, and had better.
bool isShared(linalg::LinalgOp op);
/// Whether some threads can load the terms of a row together, and then take
/// them in order.
bool isStaged(linalg::LinalgOp op);

/// One workgroup would take a long time over a reduction to one number. If `op`
/// is one, and its order is free, this makes its users read a second reduction,
/// of a `spirv_ext.partials`.
void splitReduction(linalg::LinalgOp op);

} // namespace mlir::spirv_ext

#endif
