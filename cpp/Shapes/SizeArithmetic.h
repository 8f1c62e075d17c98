#ifndef SPIRV_EXT_SHAPES_SIZEARITHMETIC_H
#define SPIRV_EXT_SHAPES_SIZEARITHMETIC_H

#include "Shapes/SizeGraph.h"

namespace mlir::spirv_ext {

/// Restates integer ops in a graph. An expression equals its value modulo the
/// width of the value's type; `index` counts as 64 bits, and an i1 is 1 or 0.
struct SizeArithmetic {
  /// The result of `op` on the operands `in`; null if no expression says it.
  AffineExpr express(Operation *op, ArrayRef<AffineExpr> in);
  /// The value that `size` has in `type`, read as signed.
  AffineExpr asSigned(AffineExpr size, Type type);

  SizeGraph &graph;
  /// What must not be negative for the results to be right.
  Shape conditions = {};

private:
  void assume(AffineExpr natural);
  AffineExpr asUnsigned(AffineExpr size, Type type);
  AffineExpr extend(AffineExpr size, Type type, bool isSigned);
  AffineExpr divide(AffineExprKind kind, AffineExpr a, AffineExpr b);
  AffineExpr compare(arith::CmpIPredicate predicate, AffineExpr a, AffineExpr b,
                     Type type);
  AffineExpr expressLogic(Operation *op, ArrayRef<AffineExpr> in);
};

/// The values of an integer type on the host.
Range rangeOfType(Type type);

} // namespace mlir::spirv_ext

#endif
