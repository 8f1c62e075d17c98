#ifndef SPIRV_EXT_SHAPES_SIZEGRAPH_H
#define SPIRV_EXT_SHAPES_SIZEGRAPH_H

#include "Shapes/SizeProduct.h"
#include "llvm/ADT/DynamicAPInt.h"

namespace mlir::spirv_ext {

struct Range {
  llvm::DynamicAPInt low, high;

  static Range ofSigned(unsigned width);
  static Range between(int64_t low, int64_t high) {
    return {llvm::DynamicAPInt(low), llvm::DynamicAPInt(high)};
  }
  bool contains(const Range &other) const {
    return low <= other.low && other.high <= high;
  }
};

/// The point from which the host knows a number: after an op of a block, or at
/// its start. Without a block it is always known.
struct Birth {
  Block *block = nullptr;
  Operation *after = nullptr;

  static Birth of(Value value) {
    return {value.getParentBlock(), value.getDefiningOp()};
  }
  /// For two points of which one leads to the other.
  bool isBefore(const Birth &other) const;
};

/// The integers that the host computes, exactly. Each is a short sum of
/// products of symbols. A symbol is a leaf, or a node that stands for another
/// expression, so what is used twice is spelt once. Every quotient and choice
/// is a node, which leaves a kernel only what is right modulo 2^32.
class SizeGraph {
public:
  explicit SizeGraph(MLIRContext *context) : context(context) {}

  AffineExpr leaf(Range range, Birth birth);
  AffineExpr constant(int64_t value);
  AffineExpr powerOfTwo(unsigned exponent);
  AffineExpr add(AffineExpr a, AffineExpr b) { return settle(a + b); }
  AffineExpr subtract(AffineExpr a, AffineExpr b) {
    return add(a, multiply(b, constant(-1)));
  }
  AffineExpr multiply(AffineExpr a, AffineExpr b);
  AffineExpr multiply(ArrayRef<AffineExpr> sizes);
  /// `kind` is FloorDiv, CeilDiv or Mod, and `b` must be positive.
  AffineExpr divide(AffineExprKind kind, AffineExpr a, AffineExpr b);
  /// The low `width` bits of `size`, read as a signed number.
  AffineExpr wrapSigned(AffineExpr size, unsigned width);
  /// 1 or 0.
  AffineExpr less(AffineExpr a, AffineExpr b);
  /// `flag` must be 1 or 0.
  AffineExpr choose(AffineExpr flag, AffineExpr a, AffineExpr b);
  AffineExpr extremum(bool isMin, AffineExpr a, AffineExpr b);

  Range rangeOf(AffineExpr size) const;
  Birth birthOf(AffineExpr size) const;
  /// Null for a leaf.
  AffineExpr definitionOf(AffineExpr symbol) const {
    return at(symbol).definition;
  }

private:
  struct Symbol {
    AffineExpr definition;
    Range range;
    Birth birth;
  };
  const Symbol &at(AffineExpr symbol) const {
    return symbols[cast<AffineSymbolExpr>(symbol).getPosition()];
  }
  AffineExpr node(AffineExpr definition, const Range &range);
  AffineExpr settle(AffineExpr size);

  MLIRContext *context;
  std::vector<Symbol> symbols;
  DenseMap<AffineExpr, AffineExpr> nodes;
};

/// The symbols in `size`, each once, from left to right.
Shape symbolsOf(AffineExpr size);
/// A `spirv_ext.size` of the values that `valueOf` gives for the symbols.
Value createSize(ImplicitLocOpBuilder &builder, AffineExpr size,
                 function_ref<Value(AffineExpr)> valueOf);

} // namespace mlir::spirv_ext

#endif
