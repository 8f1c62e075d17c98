#ifndef SPIRV_EXT_CODEGEN_EVALUATOR_H
#define SPIRV_EXT_CODEGEN_EVALUATOR_H

#include "Codegen/LoopNest.h"
#include "Numerics/Subnormals.h"

namespace mlir::spirv_ext {

/// A tensor whose elements `slot * span` onward a thread finds in workgroup
/// memory, from `first` on.
struct Staging {
  Value tensor = nullptr, memory = nullptr, slot = nullptr;
  int64_t span = 0;
  Int first = 0;
};

/// What one kernel of a tensor function can reach.
struct KernelContext {
  Emitter &e;
  const Target &target;
  SubnormalRule subnormals;
  /// The kernel's own values for the function's arguments: a flat memref for
  /// each tensor, and the scalars.
  DenseMap<Value, Value> buffers = DenseMap<Value, Value>(),
                         scalars = DenseMap<Value, Value>();
  Value flag = nullptr;
  /// For a tensor that has one element for each row: those of the thread's
  /// rows.
  DenseMap<Value, Values> perRow = DenseMap<Value, Values>();
  /// The elements that the kernel computes, against the limit.
  int64_t work = 0;
  Staging staging = {};
  /// Whether code may run on wrong values, provided that its results are
  /// dropped.
  bool maySpeculate = false;
};

/// A part of the body of a linalg op, at one point of its loops.
struct SlicePoint {
  const Slice *slice;
  Coordinates point;
};

/// Emits scalar code for elements of tensors, by following each back to memory.
/// This is all the fusion there is: an op that is not in memory is recomputed
/// by whoever needs it, once for each distinct element.
class Evaluator {
public:
  using Memo = DenseMap<std::pair<Value, Index::Key>, Value>;

  /// Evaluators that emit into one block may share a `memo` of elements.
  Evaluator(KernelContext &context, Indexer &indexer, Memo *memo = nullptr)
      : context(context), e(context.e), indexer(indexer), memo(memo) {}

  /// `whileLoading` emits code between the loads and their first use.
  Values evaluate(ArrayRef<Element> elements,
                  function_ref<void()> whileLoading = nullptr);
  Values evaluate(const LoopNest &nest, ArrayRef<SlicePoint> points,
                  function_ref<void()> whileLoading = nullptr);

  /// What step `point` of `nest` reads, other than the running results.
  SmallVector<Element> readsOfStep(const LoopNest &nest, ArrayRef<Index> point);
  /// Runs that step, given those reads first in `reads`, which it advances.
  Values runStep(const LoopNest &nest, ArrayRef<Index> point,
                 ArrayRef<Value> &reads, ValueRange running);

  /// The position, in a tensor of this shape, of an element of a slice of it.
  Index placeInWhole(OffsetSizeAndStrideOpInterface op,
                     const llvm::SmallBitVector &dropped,
                     ArrayRef<Index> inSlice, ArrayRef<AffineExpr> shape);
  /// Where `indices`, which may be anything, lead in `tensor`; always inside
  /// it.
  Int positionOf(Value tensor, ValueRange indices, const IRMapping &mapping);
  void cloneAsScalar(Operation *op, IRMapping &mapping, ArrayRef<Index> point);

private:
  struct Recipe {
    SmallVector<Element> reads;
    std::function<Value(ArrayRef<Value>)> compute;
  };

  Recipe plan(Element element);
  Recipe planLinalg(linalg::LinalgOp op, Element element);
  Recipe planCopy(Operation *op, Element element);
  Recipe planInsertSlice(tensor::InsertSliceOp op, Index position);
  Value load(Element element);
  Index indexOf(OpFoldResult index);
  Values cloneBody(Block &body, IRMapping &mapping, ArrayRef<Index> point);

  KernelContext &context;
  Emitter &e;
  Indexer &indexer;
  DenseMap<std::pair<Value, Index::Key>, Operation *> chunks;
  Memo *memo;
  /// The offsets that come from data.
  DenseMap<Value, Index> offsets;
};

} // namespace mlir::spirv_ext

#endif
