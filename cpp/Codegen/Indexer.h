// A thread makes several neighbouring elements, and each needs the position of
// every operand. Emitted one by one, those positions would look unrelated. So a
// position is kept as `base * stride + offset`, and where the stride allows, a
// division by a row's length touches only the base. The neighbours then share
// their arithmetic, and their loads are seen to be contiguous.

#ifndef SPIRV_EXT_CODEGEN_INDEXER_H
#define SPIRV_EXT_CODEGEN_INDEXER_H

#include "Emit/Emitter.h"
#include "Shapes/ShapeNotes.h"

#include <map>

namespace mlir::spirv_ext {

/// The number `base * stride + offset`, for an i32 `base` that is not negative.
struct Index {
  Value base = nullptr;
  int64_t stride = 0, offset = 0;

  Index(int64_t constant = 0) : offset(constant) {}
  Index(Value base, int64_t stride = 1, int64_t offset = 0)
      : base(base), stride(stride), offset(offset) {}

  using Key = std::tuple<const void *, int64_t, int64_t>;
  Key key() const { return {base.getAsOpaquePointer(), stride, offset}; }
  bool operator<(const Index &other) const { return key() < other.key(); }
  /// The greatest number that certainly divides it; 0 if it is zero.
  int64_t divisor() const { return std::gcd(stride, offset); }
};

using Coordinates = SmallVector<Index, 4>;

/// Emits index arithmetic, each expression once. What it remembers is valid in
/// one region, so a nested region works on a copy.
class Indexer {
public:
  /// `symbols` holds the i32 value of each symbol.
  Indexer(Emitter &emitter, ArrayRef<Value> symbols)
      : e(&emitter), symbols(symbols) {}

  /// One that starts afresh, for a few values in some other region.
  Indexer forgetful() const { return {*e, symbols}; }

  Index add(Index a, Index b);
  Index multiply(Index a, Index b);
  /// The quotient and the remainder.
  std::pair<Index, Index> divide(Index a, Index b);
  /// `a`, but within [0, `size`).
  Index clamp(Index a, Index size);
  Index fromValue(Int value);
  Int toInt(Index a);
  Value toIndexType(Index a);

  Index evaluate(AffineExpr expr, ArrayRef<Index> dims = {});
  void assumeMultiple(AffineExpr size, int64_t factor);

  Index linearize(ArrayRef<Index> coordinates, ArrayRef<AffineExpr> shape);
  Coordinates delinearize(Index position, ArrayRef<AffineExpr> shape);

private:
  enum class Operator {
    Add,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Min,
    Max
  };
  Int once(Operator op, Int a, Int b);
  /// `a` / `factor`, where `factor` divides its stride and offset.
  Int reduced(Index a, int64_t factor);

  Emitter *e;
  ArrayRef<Value> symbols;
  std::map<std::tuple<Operator, Index, Index>, Int> emitted;
  DenseMap<AffineExpr, Index> assumed;
  /// By the length of a row: the row and the column of a position, and back.
  using Pair = std::pair<Index, Index>;
  std::map<std::pair<const void *, Index>, Pair> coordinatesAt;
  std::map<std::pair<const void *, Pair>, Index> positionAt;
};

} // namespace mlir::spirv_ext

#endif
