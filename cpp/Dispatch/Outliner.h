#ifndef SPIRV_EXT_DISPATCH_OUTLINER_H
#define SPIRV_EXT_DISPATCH_OUTLINER_H

#include "Dispatch/Planner.h"

namespace mlir::spirv_ext {

/// Makes a private function of each group of one tensor function. Equal groups
/// get the same one.
class Outliner {
public:
  /// What an argument stands for: a symbol, or else an array in memory or a
  /// scalar argument.
  struct Input {
    AffineExpr symbol;
    Value value;
  };
  struct Call {
    func::FuncOp callee;
    SmallVector<Input> inputs;
  };

  Outliner(func::FuncOp source, Shapes &shapes, SymbolTable &symbols)
      : source(source), shapes(shapes), symbols(symbols) {}

  FailureOr<Call> outline(const Group &group);

  /// The messages of the assertions so far, by their numbers.
  ArrayAttr messages;

private:
  func::FuncOp share(OwningOpRef<func::FuncOp> function, const Group &group);

  func::FuncOp source;
  Shapes &shapes;
  SymbolTable &symbols;
  DenseMap<llvm::hash_code, SmallVector<func::FuncOp, 1>> made;
};

} // namespace mlir::spirv_ext

#endif
