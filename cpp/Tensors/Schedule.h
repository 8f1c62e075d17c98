// The ways to spread the function of a dispatch over threads.

#ifndef SPIRV_EXT_TENSORS_SCHEDULE_H
#define SPIRV_EXT_TENSORS_SCHEDULE_H

#include "Target/Layout.h"
#include "Tensors/Evaluator.h"
#include "Tensors/Reductions.h"

namespace mlir::spirv_ext {

/// A value, and the flat memref that receives it.
struct Output {
  Value value, buffer;
};

struct Launch {
  int32_t threads;
  AffineExpr workgroups;
};

/// Each thread makes some neighbouring elements of every output. Their element
/// counts must be whole multiples of the least.
Launch emitMap(KernelContext &context, Indexer &indexer,
               ArrayRef<Output> outputs);
/// A thread or a workgroup loops over the long reductions of `body` for a row,
/// and then makes that row of every output.
Launch emitRows(KernelContext &context, Indexer &indexer, Block &body,
                ArrayRef<Output> outputs);
/// Threads change only the elements that an insertion or an update names.
Launch emitUpdate(KernelContext &context, Indexer &indexer,
                  ArrayRef<Output> outputs);

// What they share.

/// The ops that a kernel computes to get some values, back to memory and to
/// what it has for each row.
struct Cone {
  Cone(const KernelContext &context, ValueRange roots);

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

SmallVector<Value> valuesOf(ArrayRef<Output> outputs);
/// How many times the elements of `b` fit those of `a`; 0 unless it is certain.
int64_t countRatio(Value a, Value b);
/// `wanted` threads, or as many as the target allows.
int32_t threadsFor(const Target &target, int32_t wanted);
/// The workgroup's number in a grid of two axes.
Int workgroupNumber(Emitter &emitter);
Int threadNumber(Emitter &emitter);
void storeLanes(Emitter &emitter, Indexer &indexer, Value buffer, Index first,
                ValueRange lanes);
void when(Bool condition, function_ref<void()> body);

/// Emits `body` for when `condition` holds and each of `sizes` is a multiple of
/// `factor`, and if that is not certain, again for when it is not so.
Values specialize(Indexer &indexer, Bool condition, ArrayRef<AffineExpr> sizes,
                  int64_t factor,
                  function_ref<Values(Indexer &, bool isAligned)> body);

} // namespace mlir::spirv_ext

#endif
