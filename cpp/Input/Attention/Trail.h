// Follows a value through the reshapes, transposes, broadcasts and casts that
// front ends put between two ops, and keeps track of its axes on the way.

#ifndef SPIRV_EXT_INPUT_ATTENTION_TRAIL_H
#define SPIRV_EXT_INPUT_ATTENTION_TRAIL_H

#include "Input/Attention/Axes.h"

namespace mlir::spirv_ext {

/// A tensor, with the axes of its dimensions; or a scalar in the body of a
/// linalg op, with the axes of its loops. It is null if the trail is lost.
using Node = AlongAxes;

/// Between floats, to one of at least 16 bits.
bool isMildCast(Operation *op);
/// The operand behind an argument of a linalg body; null for any other value.
OpOperand *operandOf(Value argument);
/// The value that `value` only moves, repeats or casts; null if there is none.
Value sourceOf(Value value);
Value originOf(Value value);
/// What every element of `value` is, if that is known. Casts are not applied.
std::optional<double> numberIn(Value value);

class Trail {
public:
  /// Adds to `sizes` that of each new axis.
  Trail(TensorBuilder &builder, Indices &sizes) : b(builder), sizes(sizes) {}

  /// Gives each dimension or loop of the result of an op a new axis.
  Node start(Value result);
  /// Places `other`, which is the source of `node` or has it as its source.
  Node cross(const Node &node, Value other);
  /// Up to the op that computes `node`.
  Node resolve(Node node);
  /// Up to the tensor that has the elements of `node` with the fewest repeats.
  Node leastTensor(Node node);

  /// The axes of the loops of an op, given those of one operand. Any other loop
  /// gets a new axis.
  std::optional<Dims> loopsFrom(OpOperand &operand, ArrayRef<Axes> dims);
  static Node at(OpOperand &operand, ArrayRef<Axes> loops);
  /// Resolves `term`, in the body of the reduction `total`, whose one reduction
  /// loop is taken to run along `axes`.
  Node termAlong(const Node &total, Value term, const Axes &axes);

private:
  Axes newAxis(Value tensor, unsigned dim);
  Axes newLoop(linalg::LinalgOp op, unsigned loop);
  std::optional<Dims> deal(ArrayRef<unsigned> axes,
                           ArrayRef<int64_t> shape) const;
  Node crossReshape(const Node &node, Value other, Operation *reshape) const;

  TensorBuilder &b;
  Indices &sizes;
};

} // namespace mlir::spirv_ext

#endif
