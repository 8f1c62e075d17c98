// The one matcher of reductions: how a result takes in each term.

#ifndef SPIRV_EXT_ANALYSIS_ACCUMULATION_H
#define SPIRV_EXT_ANALYSIS_ACCUMULATION_H

#include "Emit/Emitter.h"

namespace mlir::spirv_ext {

/// A result of a linalg reduction whose running total goes through one op, and
/// nowhere else.
struct Accumulation {
  static std::optional<Accumulation> of(linalg::LinalgOp op, unsigned result);
  /// The same, if `op` has one result and asserts nothing.
  static std::optional<Accumulation> ofOnlyResult(linalg::LinalgOp op);

  /// The other operands of `step`.
  Values terms() const;
  /// The ops from a product to the new total; none if the term is no product.
  SmallVector<Operation *> opsFromProduct() const;

  /// How two partial totals combine, if they can.
  std::optional<gpu::AllReduceOperation> kind() const;
  bool isFloatSum() const;
  /// Whether no order can give other bits, or a flag allows any.
  bool isOrderFree() const;

  // These need a `kind`.

  Value combine(Emitter &emitter, Value earlier, Value later) const;
  /// What a partial total starts from; null if it may as well start from the
  /// initial value.
  Value identity(Emitter &emitter) const;
  /// Whether even the identity may flush or saturate the other operand.
  bool mayChangeInitial() const;

  Operation *step;
  BlockArgument total;
};

} // namespace mlir::spirv_ext

#endif
