// What the stages of host functions ask about memrefs.

#ifndef SPIRV_EXT_HOST_BUFFERS_H
#define SPIRV_EXT_HOST_BUFFERS_H

#include "Input/Normalize/TensorBuilder.h"
#include "Target/Spaces.h"

namespace mlir::spirv_ext {

/// Whether `op` gives a view of its first operand.
bool isViewOp(Operation *op);
/// What `memref` is a view of, or else itself.
Value rootOf(Value memref);
/// Whether ops on tensors can say what each view on the way there does.
bool isRaisable(Value memref);
RankedTensorType tensorTypeOf(Value memref);

/// Whether `test` holds for `root` or for an op in it.
bool holds(Operation *root, function_ref<bool(Operation *)> test);
bool touchesMemRefs(Operation *op);
/// Whether a function has memrefs, other than those of a `spirv_ext.update`, or
/// hints for bufferization.
bool hasBuffers(func::FuncOp function);
bool touchesTensors(Operation *op);
/// A loop whose trips are independent, and that gives no result.
bool isParallelLoop(Operation *op);

/// The most elements of a shaped value, and the most points of the linalg ops
/// in `root`; infinity if that is not known.
double mostElements(Value shaped);
double mostPoints(Operation *root);

/// Gives each allocation of a kernel a static size and the default layout.
LogicalResult flattenAllocations(gpu::GPUFuncOp kernel);

/// Replaces each memref that control flow chooses by a number, and each use of
/// it by branches on that number.
LogicalResult resolveChoices(func::FuncOp function);

} // namespace mlir::spirv_ext

#endif
