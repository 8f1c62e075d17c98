#ifndef SPIRV_EXT_TENSORS_SHAPES_H
#define SPIRV_EXT_TENSORS_SHAPES_H

#include "Target/Description.h"

namespace mlir::spirv_ext {

using Shape = SmallVector<AffineExpr, 4>;

/// The sizes of all tensors of a function, as expressions that the host can
/// evaluate. Their symbols are the dynamic sizes and integers of its arguments.
class Shapes {
public:
  struct Symbol {
    unsigned argument;
    /// Of a tensor; nothing for the value of a scalar.
    std::optional<unsigned> dim;
  };

  /// Also reports the ops that a tensor function cannot hold.
  LogicalResult infer(func::FuncOp function);

  /// A scalar has the empty shape.
  Shape of(Value value) const;
  /// The trip counts of the loops of `op`.
  Shape loopsOf(linalg::LinalgOp op) const;
  /// Null if `index` depends on data.
  AffineExpr sizeOf(OpFoldResult index) const;
  AffineExpr product(ArrayRef<AffineExpr> sizes) const;

  /// For a size, or an index in terms of loop indices.
  bool mayBeNegative(AffineExpr expr) const;

  ArrayRef<Symbol> symbols() const { return allSymbols; }
  json::Value describe(AffineExpr size) const;
  /// What the arguments must satisfy.
  json::Array checks;

private:
  AffineExpr constant(int64_t value) const;
  AffineExpr canonical(AffineExpr size) const;
  LogicalResult check(Operation *op, AffineExpr left, StringRef relation,
                      AffineExpr right, StringRef message);
  LogicalResult unify(Operation *op, Shape &shape, ArrayRef<AffineExpr> other);
  LogicalResult define(Value tensor, Shape shape);
  FailureOr<Shape> sizesOf(Operation *op, ArrayRef<OpFoldResult> indices);
  void inferSize(Operation *op);
  LogicalResult inferOp(Operation *op);
  LogicalResult inferElementwise(Operation *op);
  LogicalResult inferLinalg(linalg::LinalgOp op);
  LogicalResult checkAssertion(Operation *op, Value condition, StringRef text);
  LogicalResult checkSlice(OffsetSizeAndStrideOpInterface op, Value whole);

  MLIRContext *context = nullptr;
  SmallVector<Symbol> allSymbols;
  DenseMap<Value, Shape> shapes;
  DenseMap<Operation *, Shape> loops;
  DenseMap<Value, AffineExpr> sizes;
  /// What must not be negative for an entry of `sizes` to be right.
  DenseMap<Value, SetVector<AffineExpr>> conditions;
  /// Symbols that a check makes equal to a constant or an earlier symbol.
  DenseMap<AffineExpr, AffineExpr> aliases;
};

/// Whether each element of the results of `op` needs only the same element of
/// its tensor operands: an elementwise op, or control flow around such ops.
bool isLifted(Operation *op);

/// The values from outside that `op` and its regions use as such: not the
/// tensors that they only index or measure.
SetVector<Value> valuesUsedBy(Operation *op, bool includeOperands);

} // namespace mlir::spirv_ext

#endif
