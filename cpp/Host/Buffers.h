// What the stages of host functions ask about memrefs.

#ifndef SPIRV_EXT_HOST_BUFFERS_H
#define SPIRV_EXT_HOST_BUFFERS_H

#include "Input/Normalize/TensorBuilder.h"
#include "Support/Holds.h"
#include "Target/Spaces.h"

namespace mlir::spirv_ext {

/// Whether `op` gives a view of its first operand.
bool isViewOp(Operation *op);
/// What `memref` is a view of, or else itself.
Value rootOf(Value memref);
/// Whether ops on tensors can say what each view on the way there does.
bool isRaisable(Value memref);
/// Whether two indices may lead to one element.
bool repeatsElements(MemRefType type);
RankedTensorType tensorTypeOf(Value memref);

/// Whether `op` itself takes or gives any.
bool touchesMemRefs(Operation *op);
bool touchesTensors(Operation *op);
/// Whether a function has memrefs, other than those of a `spirv_ext.update`, or
/// hints for bufferization.
bool hasBuffers(func::FuncOp function);
bool isStorableScalar(Value value);
bool isAllocation(Operation *op);
/// A loop whose trips are independent, and that gives no result.
bool isParallelLoop(Operation *op);

/// The most that an index, or a size of a shaped value, can be.
std::optional<int64_t> boundOf(Value value,
                               std::optional<int64_t> dim = std::nullopt);
/// The most elements of a shaped value, and the most points of the linalg ops
/// in `root`; infinity if that is not known.
double mostElements(Value shaped);
double mostPoints(Operation *root);

} // namespace mlir::spirv_ext

#endif
