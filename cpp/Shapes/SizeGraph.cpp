#include "Shapes/SizeGraph.h"

#include "Dialect/Program.h"

namespace mlir::spirv_ext {

using llvm::DynamicAPInt;

constexpr int kMaxTerms = 24;
/// A greater constant is a node, since MLIR multiplies constants in 64 bits
/// without looking.
constexpr int64_t kMaxConstant = int64_t(1) << 40;

Range Range::ofSigned(unsigned width) {
  return between(llvm::minIntN(width), llvm::maxIntN(width));
}

bool Birth::isBefore(const Birth &other) const {
  if (block != other.block)
    return !block || (other.block && block->getParent()->isProperAncestor(
                                         other.block->getParent()));
  return other.after && (!after || (after != other.after &&
                                    after->isBeforeInBlock(other.after)));
}

AffineExpr SizeGraph::leaf(Range range, Birth birth) {
  symbols.push_back({nullptr, std::move(range), birth});
  return getAffineSymbolExpr(symbols.size() - 1, context);
}

static bool isSmallPoint(const Range &range) {
  return range.low == range.high && abs(range.low) <= kMaxConstant;
}

AffineExpr SizeGraph::node(AffineExpr definition, const Range &range) {
  if (isSmallPoint(range))
    return constant(int64_t(range.low));
  if (isa<AffineSymbolExpr>(definition))
    return definition;
  AffineExpr &symbol = nodes[definition];
  if (!symbol) {
    symbol = leaf(range, birthOf(definition));
    symbols.back().definition = definition;
  }
  return symbol;
}

AffineExpr SizeGraph::settle(AffineExpr size) {
  int terms = 0;
  bool hasLargeConstant = false;
  size.walk([&](AffineExpr part) {
    int64_t number = constantOf(part).value_or(0);
    hasLargeConstant |= number > kMaxConstant || number < -kMaxConstant;
    ++terms;
  });
  if (terms == 1 && !hasLargeConstant)
    return size;
  Range range = rangeOf(size);
  return terms > kMaxTerms || hasLargeConstant || isSmallPoint(range)
             ? node(size, range)
             : size;
}

AffineExpr SizeGraph::constant(int64_t value) {
  return settle(getAffineConstantExpr(value, context));
}

AffineExpr SizeGraph::powerOfTwo(unsigned exponent) {
  return exponent < 63 ? constant(int64_t(1) << exponent)
                       : multiply(powerOfTwo(62), powerOfTwo(exponent - 62));
}

AffineExpr SizeGraph::multiply(AffineExpr a, AffineExpr b) {
  if (std::abs(double(SizeProduct(a).constant) * SizeProduct(b).constant) <=
      0x1p62)
    return settle(a * b);
  // One of them has to become a symbol, even if it is a small constant.
  AffineExpr symbol = leaf(rangeOf(a), birthOf(a));
  symbols.back().definition = a;
  return settle(symbol * b);
}

AffineExpr SizeGraph::multiply(ArrayRef<AffineExpr> sizes) {
  AffineExpr result = constant(1);
  for (AffineExpr size : sizes)
    result = multiply(result, size);
  return result;
}

/// The least and the greatest of `apply` at the corners.
template <typename Function>
static Range corners(const Range &a, const Range &b, Function apply) {
  auto [low, high] = std::minmax({apply(a.low, b.low), apply(a.low, b.high),
                                  apply(a.high, b.low), apply(a.high, b.high)});
  return {low, high};
}

AffineExpr SizeGraph::divide(AffineExprKind kind, AffineExpr a, AffineExpr b) {
  if (SizeProduct dividend(a), divisor(b); divisor.divides(dividend))
    return kind == AffineExprKind::Mod
               ? constant(0)
               : dividend.over(divisor).expression(context);
  Range x = rangeOf(a), y = rangeOf(b);
  y = {std::max(y.low, DynamicAPInt(1)), std::max(y.high, DynamicAPInt(1))};
  if (kind == AffineExprKind::Mod && x.low >= 0 && x.high < y.low)
    return a;
  Range range =
      corners(x, y, [&](const DynamicAPInt &n, const DynamicAPInt &d) {
        return kind == AffineExprKind::CeilDiv ? llvm::ceilDiv(n, d)
                                               : llvm::floorDiv(n, d);
      });
  if (kind == AffineExprKind::Mod)
    range = x.low == x.high && y.low == y.high
                ? Range{llvm::mod(x.low, y.low), llvm::mod(x.low, y.low)}
                : Range{DynamicAPInt(0), y.high - 1};
  return node(getAffineBinaryOpExpr(kind, a, b), range);
}

AffineExpr SizeGraph::wrapSigned(AffineExpr size, unsigned width) {
  AffineExpr half = powerOfTwo(width - 1);
  AffineExpr wrapped = subtract(
      divide(AffineExprKind::Mod, add(size, half), powerOfTwo(width)), half);
  // A kernel must receive the whole, since its parts do not fit in 32 bits.
  return node(wrapped, rangeOf(wrapped));
}

AffineExpr SizeGraph::less(AffineExpr a, AffineExpr b) {
  // Dividing the difference often enough leaves its sign: -1 or 0.
  AffineExpr sign = a == b ? constant(0) : subtract(a, b);
  for (;; sign = divide(AffineExprKind::FloorDiv, sign, powerOfTwo(40))) {
    Range range = rangeOf(sign);
    if (range.low >= 0 || range.high < 0)
      return constant(range.high < 0);
    if (Range::between(-1, 0).contains(range))
      return -sign;
  }
}

AffineExpr SizeGraph::choose(AffineExpr flag, AffineExpr a, AffineExpr b) {
  if (isa<AffineConstantExpr>(flag) || a == b)
    return flag == 0 ? b : a;
  Range x = rangeOf(a), y = rangeOf(b);
  return node(add(b, multiply(subtract(a, b), flag)),
              {std::min(x.low, y.low), std::max(x.high, y.high)});
}

AffineExpr SizeGraph::extremum(bool isMin, AffineExpr a, AffineExpr b) {
  Range x = rangeOf(a), y = rangeOf(b);
  if (x.high <= y.low || y.high <= x.low)
    return (x.high <= y.low) == isMin ? a : b;
  AffineExpr flag = isMin ? less(a, b) : less(b, a);
  return node(add(b, multiply(subtract(a, b), flag)),
              corners(x, y, [&](const DynamicAPInt &m, const DynamicAPInt &n) {
                return (m < n) == isMin ? m : n;
              }));
}

Range SizeGraph::rangeOf(AffineExpr size) const {
  if (std::optional<int64_t> number = constantOf(size))
    return Range::between(*number, *number);
  auto binary = dyn_cast<AffineBinaryOpExpr>(size);
  if (!binary)
    return at(size).range;
  Range a = rangeOf(binary.getLHS()), b = rangeOf(binary.getRHS());
  if (size.getKind() == AffineExprKind::Add)
    return {a.low + b.low, a.high + b.high};
  assert(size.getKind() == AffineExprKind::Mul && "a quotient is a node");
  return corners(a, b, std::multiplies<DynamicAPInt>());
}

Birth SizeGraph::birthOf(AffineExpr size) const {
  Birth latest;
  for (AffineExpr symbol : symbolsOf(size))
    if (latest.isBefore(at(symbol).birth))
      latest = at(symbol).birth;
  return latest;
}

Shape symbolsOf(AffineExpr size) {
  Shape symbols;
  size.walk([&](AffineExpr part) {
    if (isa<AffineSymbolExpr>(part) && !llvm::is_contained(symbols, part))
      symbols.push_back(part);
  });
  return symbols;
}

Value createSize(ImplicitLocOpBuilder &b, AffineExpr size,
                 function_ref<Value(AffineExpr)> valueOf) {
  DenseMap<AffineExpr, AffineExpr> renamed;
  SmallVector<Value> operands;
  for (AffineExpr symbol : symbolsOf(size)) {
    renamed[symbol] = b.getAffineSymbolExpr(operands.size());
    operands.push_back(valueOf(symbol));
  }
  return SizeOp::create(
      b, b.getIndexType(),
      AffineMap::get(0, operands.size(), size.replace(renamed)), operands);
}

} // namespace mlir::spirv_ext
