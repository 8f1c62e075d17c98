// The schedules of a tensor function's kernels.

#ifndef SPIRV_EXT_TENSORS_DISPATCH_H
#define SPIRV_EXT_TENSORS_DISPATCH_H

#include "Target/Target.h"
#include "Tensors/Evaluator.h"

namespace mlir::spirv_ext {

/// Roughly the instructions that `op` takes for each element, in fours.
int64_t costOf(Operation *op);

/// Beyond this cost a kernel is bound by arithmetic. More lanes would gain
/// nothing, and drivers are slow to compile long code.
constexpr int64_t kMemoryBoundCost = 64;

/// The ops that a kernel recomputes to get some values.
struct Cone {
  Cone(ValueRange roots, const Shapes &shapes,
       function_ref<bool(Value)> isInMemory);

  /// The sum of `costOf` over its ops.
  int64_t cost = 0;
  /// The tensors that it loads, and their element widths.
  SmallVector<Value> inputs;
  unsigned widestBits = 0, narrowestBits = 64;
  /// Whether each element reads only the same position everywhere, so that a
  /// lane past the end does no more than read padding.
  bool isPointwise = true;
  /// The sizes whose divisibility decides whether loads can be wide.
  SetVector<AffineExpr> innerSizes;
  /// The results of the short reductions in it.
  SetVector<Value> reductions;
};

/// A value, and the flat memref that receives it.
struct Output {
  Value value, buffer;
};

/// How many times the elements of `b` fit those of `a`; 0 unless it is certain.
int64_t countRatio(const Shapes &shapes, Value a, Value b);

struct Launch {
  int32_t threads;
  AffineExpr workgroups;
};

/// Emits a kernel in which each thread makes some neighbouring elements of
/// every output. Their element counts must be whole multiples of the least.
Launch emitMap(KernelContext &context, Indexer &indexer, const Target &target,
               ArrayRef<Output> outputs);

/// One workgroup would take a long time over a reduction to one number. If `op`
/// is one, and its order is free, this makes its users read a second reduction,
/// of the returned tensor; `emitReduction` must then fill that with partial
/// results.
Value splitReduction(linalg::LinalgOp op);

/// Emits a kernel that loops over the reduction `op`.
Launch emitReduction(KernelContext &context, Indexer &indexer,
                     const Target &target, linalg::LinalgOp op,
                     ArrayRef<Output> outputs);

// What the two share.

Cone coneOf(KernelContext &context, ValueRange roots);
/// `wanted` threads, or as many as the target allows.
int32_t threadsFor(const Target &target, int32_t wanted);
/// The workgroup's number in a grid of two axes.
Int workgroupNumber(Emitter &emitter);
Int threadNumber(Emitter &emitter);
void storeLanes(Emitter &emitter, Indexer &indexer, Value buffer, Index first,
                ValueRange lanes);

/// Emits `body` for when `condition` holds and each of `sizes` is a multiple of
/// `factor`, and if that is not certain, again for when it is not so.
Values specialize(Indexer &indexer, Bool condition, ArrayRef<AffineExpr> sizes,
                  int64_t factor,
                  function_ref<Values(Indexer &, bool isAligned)> body);

} // namespace mlir::spirv_ext

#endif
