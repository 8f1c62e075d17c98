#ifndef SPIRV_EXT_EMIT_SPLITTER_H
#define SPIRV_EXT_EMIT_SPLITTER_H

#include "Emit/Emitter.h"

namespace mlir::spirv_ext {

/// The base of a rewrite that replaces each value of some types by several
/// scalars. It visits the ops of a function in order, and itself carries the
/// parts through `scf` loops and branches.
class Splitter {
public:
  explicit Splitter(Operation *function) : e(function), function(function) {}
  virtual ~Splitter() = default;

  LogicalResult run();

protected:
  /// The types of the parts of a `type`; nothing if it stays whole.
  virtual std::optional<SmallVector<Type>> partTypes(Type type) = 0;
  virtual Values partsOf(Value value) = 0;
  virtual void setParts(Value value, ValueRange parts) = 0;
  /// Rewrites any other op. `e` emits scalars before it.
  virtual LogicalResult rewrite(Operation *op) = 0;

  /// Has `op` erased once all ops are rewritten.
  void retire(Operation *op) { retired.push_back(op); }
  bool touchesSplitType(Operation *op);

  Emitter e;

private:
  LogicalResult visit(Block &block);
  Operation *splitControlFlow(Operation *op);
  SmallVector<Type> flatten(TypeRange types);
  void bind(ValueRange wholes, ValueRange parts);

  Operation *function;
  SmallVector<Operation *> retired;
  SmallVector<std::pair<Block *, unsigned>> retiredArguments;
};

} // namespace mlir::spirv_ext

#endif
