#ifndef SPIRV_EXT_CODEGEN_EVALUATOR_H
#define SPIRV_EXT_CODEGEN_EVALUATOR_H

#include "Analysis/Contraction.h"
#include "Codegen/Indexer.h"
#include "Target/Target.h"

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
  /// Whether f32 arithmetic must keep subnormals.
  bool keepsSubnormals = false;
};

/// One element of a tensor, in row-major order. A scalar has only element 0.
struct Element {
  Value tensor;
  Index position;
  /// Which of the thread's rows it is for.
  unsigned lane = 0;
  /// Whether it may not exist, because something on the way here is empty.
  bool mayBeAbsent = false;
};

/// The loops of a linalg op, as outputs and the steps that each one takes.
class LoopNest {
public:
  explicit LoopNest(linalg::LinalgOp op);

  /// The loop indices of step `step` toward an element of a result.
  Coordinates point(Indexer &indexer, Element output, Index step) const;
  /// The element of `operand` that `point` reads or writes.
  Element at(Indexer &indexer, OpOperand &operand, ArrayRef<Index> point) const;

  linalg::LinalgOp op;
  /// The trip counts of the reduction loops.
  Shape reductionShape;

private:
  SmallVector<unsigned> reductionLoops;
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
