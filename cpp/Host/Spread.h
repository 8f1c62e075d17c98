// Spreads code that says nothing of threads over those of a kernel.

#ifndef SPIRV_EXT_HOST_SPREAD_H
#define SPIRV_EXT_HOST_SPREAD_H

#include "Host/Buffers.h"
#include "Target/Target.h"

namespace mlir::spirv_ext {

/// The trips of a parallel loop, as one list. The dimension that its mapping
/// gives to the axis x, or else its last, changes fastest.
class Trips {
public:
  Trips(TensorBuilder &b, Operation *loop);

  Int count() const { return product(counts); }
  /// Moves the body to where the builder stands, as trip `number`.
  void take(Int number);

private:
  TensorBuilder &b;
  Block &body;
  SmallVector<unsigned> order;
  Indices firsts, steps, counts;
};

/// A branch, or a loop whose trips come in order.
bool isFlow(Operation *op);
/// Replaces a parallel loop by an `scf.for`.
void takeTripsInOrder(Operation *loop);

/// Restates the code of one workgroup in ops that threads can share. Returns
/// how many should; 1 if it is best left to a single thread.
int64_t prepareToShare(Block &code, const Target &target);
/// Lets `threads` threads run `code` as if they were one: they share its
/// parallel loops and linalg ops, and its allocations.
void shareAmongThreads(Block &code, int64_t threads, bool sumsInTree);

/// The loops of a linalg op on buffers, from result `first` on in strides of
/// `stride`. Each result is reduced in the tree, if it is a sum and that is
/// wanted. It needs `hasOwnResults`.
void emitLinalgLoops(TensorBuilder &b, linalg::LinalgOp op, Int first,
                     int64_t stride, bool sumsInTree);
/// Whether each point of the parallel loops writes its own elements, and the
/// body no others.
bool hasOwnResults(linalg::LinalgOp op);
/// An `scf.for` over indices.
Values stridedLoop(TensorBuilder &b, Int first, Int end, Int stride,
                   ValueRange start,
                   function_ref<Values(Int, ValueRange)> body);

} // namespace mlir::spirv_ext

#endif
