// The shapes in the function of a dispatch, where symbol N is argument N.

#ifndef SPIRV_EXT_SHAPES_SHAPENOTES_H
#define SPIRV_EXT_SHAPES_SHAPENOTES_H

#include "Shapes/SizeProduct.h"
#include "Shapes/Traits.h"

namespace mlir::spirv_ext {

/// On a linalg op: the trip counts of its loops.
constexpr StringLiteral kLoopsNote = "spirv_ext.note.loops";
/// On an op that is computed once for each row.
constexpr StringLiteral kPerRowNote = "spirv_ext.note.per_row";
/// On a short reduction: neighbouring outputs need the same result of it.
constexpr StringLiteral kPerBlockNote = "spirv_ext.note.per_block";

/// A scalar has the empty shape.
Shape shapeOf(Value value);
AffineExpr countOf(Value value);
/// The trip counts of the loops of `op`.
Shape loopsOf(linalg::LinalgOp op);
/// Null if `index` depends on data.
AffineExpr sizeOf(OpFoldResult index, MLIRContext *context);

} // namespace mlir::spirv_ext

#endif
