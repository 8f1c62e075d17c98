#ifndef SPIRV_EXT_DISPATCH_ESTIMATES_H
#define SPIRV_EXT_DISPATCH_ESTIMATES_H

#include "Shapes/Shapes.h"

namespace mlir::spirv_ext {

/// What it takes to compute a value, as seen from the arguments.
struct Estimate {
  /// Of one element, in the units of `costOf`.
  double cost = 1;
  /// The size of the largest array that it comes from; 0 if it needs no memory.
  double sourceBits = 0;
  /// A long reduction whose result leads only to this value, element by
  /// element. Storing the value in its place is free.
  linalg::LinalgOp longReduction = nullptr;
  /// The latest short reduction in it.
  Operation *shortReduction = nullptr;
  /// Whether it repeats the results of a long reduction, as a norm does.
  bool spreadsTotals = false;
  /// The insertions that lead to it, one into the other, and whether the first
  /// one's destination is in memory from the start.
  int insertions = 0;
  bool startsInMemory = false;
};

class Estimates {
public:
  Estimates(func::FuncOp function, Shapes &shapes);

  Estimate of(Value value) const;
  /// Whether no kernel computes `value`: it is in memory or a parameter.
  bool isGiven(Value value) const;
  /// Whether `value` is so cheap that it is not worth a buffer.
  bool isTrivial(Value value) const;
  bool isLongReduction(Operation *op) const;
  double bitsOf(Value value) const;

private:
  void visit(Block &block);
  void estimate(OpResult result);

  Shapes &shapes;
  DenseMap<Value, Estimate> known;
  /// The long reduction that a value follows from element by element, and for
  /// each of those, the uses of its followers that have not been followed.
  DenseMap<Value, Operation *> follows;
  DenseMap<Operation *, int64_t> openUses;
};

} // namespace mlir::spirv_ext

#endif
