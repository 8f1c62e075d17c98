#ifndef SPIRV_EXT_SHAPES_SHAPES_H
#define SPIRV_EXT_SHAPES_SHAPES_H

#include "Shapes/SizeGraph.h"
#include "Shapes/Traits.h"

namespace mlir::spirv_ext {

/// What the host knows of a tensor function: the shape of each tensor, the
/// integers that it can compute, and what it must check.
class Shapes {
public:
  struct Check {
    Location loc;
    AffineExpr left;
    StringRef relation;
    AffineExpr right;
    std::string message;
  };

  explicit Shapes(MLIRContext *context) : graph(context) {}

  /// A scalar has the empty shape.
  Shape of(Value value) const { return canonical(shapes.lookup(value)); }
  /// The trip counts of the loops of `op`.
  Shape loopsOf(linalg::LinalgOp op) const {
    return canonical(loops.lookup(op));
  }
  /// Null if `index` depends on data.
  AffineExpr sizeOf(OpFoldResult index);
  /// The symbols that `value` brings: the dynamic sizes of an argument or of
  /// what a loop or branch carries, or the number itself.
  Shape leavesOf(Value value) const { return leaves.lookup(value); }
  /// Whether the host reads the scalar `value` from the device.
  bool isReadBack(Value value) const { return readBack.contains(value); }
  /// Whether kernels get the scalar `value` from the host, as a size.
  bool isFromHost(Value value);
  /// Whether the host runs this loop or branch.
  bool isOnHost(Operation *op) const { return hostOps.contains(op); }
  /// The checks that can be made at `point`, and no sooner.
  ArrayRef<Check> checksAt(Birth point) const;

  // For those who find out these things.

  /// Gives leaves to a tensor or an integer that comes from outside.
  void introduce(Value value);
  /// Records the value of an integer op, if the host can compute it.
  void inferSize(Operation *op);
  /// The value of `index`, which the host reads back if it must.
  FailureOr<AffineExpr> require(Operation *user, OpFoldResult index);
  FailureOr<Shape> require(Operation *user, ArrayRef<OpFoldResult> indices);
  LogicalResult check(Operation *op, AffineExpr left, StringRef relation,
                      AffineExpr right, StringRef message);
  /// Checks that `size` equals `other`, and makes it the simpler of the two.
  LogicalResult unify(Operation *op, AffineExpr &size, AffineExpr other,
                      StringRef message = "needs equal sizes");
  LogicalResult unify(Operation *op, Shape &shape, ArrayRef<AffineExpr> other);
  /// Records the shape of a result, which must agree with its type.
  LogicalResult define(Value tensor, Shape shape);

  SizeGraph graph;
  DenseMap<Value, Shape> shapes;
  DenseMap<Operation *, Shape> loops;
  DenseSet<Operation *> hostOps;

private:
  AffineExpr canonical(AffineExpr size) const;
  Shape canonical(Shape shape) const;

  DenseMap<Value, AffineExpr> sizes;
  DenseMap<Value, Shape> leaves;
  /// What must not be negative for an entry of `sizes` to be right.
  DenseMap<Value, Shape> conditions;
  DenseSet<std::pair<Block *, Value>> required;
  /// `wide` has the integers that come from an `index` constant too great for a
  /// device.
  DenseSet<Value> readBack, wide;
  /// Symbols that a check makes equal to a constant or an earlier symbol.
  DenseMap<AffineExpr, AffineExpr> aliases;
  DenseMap<std::pair<Block *, Operation *>, SmallVector<Check, 0>> checks;
  DenseSet<std::tuple<Block *, AffineExpr, StringRef, AffineExpr>> checked;
};

/// Also reports the ops that a tensor function cannot hold. An assertion on
/// data ends up inside an op that has a result.
LogicalResult inferShapes(func::FuncOp function, Shapes &shapes);

} // namespace mlir::spirv_ext

#endif
