#ifndef SPIRV_EXT_INPUT_NORMALIZE_TENSORBUILDER_H
#define SPIRV_EXT_INPUT_NORMALIZE_TENSORBUILDER_H

#include "Emit/Emitter.h"

namespace mlir::spirv_ext {

/// Sizes, or a position in a tensor: `index` values, and literals where known.
using Indices = SmallVector<Int, 4>;

Int product(ArrayRef<Int> sizes);
inline Int divideUp(Int size, Int divisor) {
  return (size + (divisor - 1)) / divisor;
}
/// Between a position and its number in row-major order.
Int flatten(ArrayRef<Int> position, ArrayRef<Int> sizes);
Indices unflatten(Int number, ArrayRef<Int> sizes);
/// `indices` with that of `dim` changed, dropped or added.
Indices with(ArrayRef<Int> indices, unsigned dim, Int index);
Indices without(ArrayRef<Int> indices, unsigned dim);
Indices inserting(ArrayRef<Int> indices, unsigned dim, Int index);

/// Builds the replacement of one op, from the tensor ops that later stages
/// know.
class TensorBuilder : public Emitter {
public:
  explicit TensorBuilder(Operation *op);

  /// An integer as an index.
  Int indexOf(OpFoldResult integer);
  /// The same for one that comes from data. It is negative if it does not fit.
  Int checkedIndexOf(Value integer);
  Value valueOf(Int index) { return emit(*this, index, getIndexType()); }
  SmallVector<Value> valuesOf(ArrayRef<Int> indices);
  /// `select`, whose result is an index even if both choices are literals.
  Int pick(Bool condition, Int a, Int b);
  /// `select` for any type.
  Value choose(Bool condition, Value a, Value b);
  SmallVector<OpFoldResult> mixed(ArrayRef<Int> indices);

  Indices sizesOf(Value tensor);
  void require(Bool condition, const Twine &message);
  void requireEqual(ArrayRef<Int> a, ArrayRef<Int> b, const Twine &message);

  Value castTo(Type type, Value tensor);
  Value empty(ArrayRef<Int> sizes, Type element);
  Value filled(ArrayRef<Int> sizes, Value element);
  /// A tensor that is going to be overwritten whole.
  Value unread(ArrayRef<Int> sizes, Type element);
  Value extract(Value tensor, ArrayRef<Int> position);
  /// The elements in one dimension, in row-major order.
  Value flat(Value tensor);
  /// Splits each dimension into a group of those of `sizes`.
  Value expand(Value tensor, ArrayRef<ReassociationIndices> groups,
               ArrayRef<Int> sizes);
  Value slice(Value tensor, ArrayRef<Int> offsets, ArrayRef<Int> sizes);
  Value insert(Value piece, Value tensor, ArrayRef<Int> offsets);
  /// A `linalg.generic`, whose body gets an element of each operand.
  Value generic(ValueRange inputs, Value dest, ArrayRef<AffineMap> maps,
                ArrayRef<utils::IteratorType> iterators,
                function_ref<Value(ValueRange)> body);
  /// One with a loop for each dimension of its first input, which reduces the
  /// first of those if `dest` lacks it. Any operand may lack it.
  Value combine(ValueRange inputs, Value dest,
                function_ref<Value(ValueRange)> body);
  /// The tensor that has `element(position)` everywhere.
  Value tabulate(ArrayRef<Int> sizes, Type type,
                 function_ref<Value(const Indices &)> element);

  /// A `spirv_ext.update`, whose body gets the lane and a memref for each
  /// destination.
  ValueRange update(Int lanes, ValueRange dests,
                    function_ref<void(Int, ValueRange)> body);
  Value load(Value memory, Int number);
  void store(Value element, Value memory, Int number);

  /// Counts from `first` to below `end`, and carries `state`.
  Values loop(Int first, Int end, ValueRange state,
              function_ref<Values(Int, ValueRange)> body);
  Values loopWhile(ValueRange state, function_ref<Bool(ValueRange)> condition,
                   function_ref<Values(ValueRange)> body);
  void when(Bool condition, function_ref<void()> body);
  /// Copies `body`, and returns the one value that it yields.
  Value call(Block &body, ValueRange arguments);
};

} // namespace mlir::spirv_ext

#endif
