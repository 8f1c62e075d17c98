#include "Codegen/Indexer.h"

namespace mlir::spirv_ext {

Index Indexer::fromValue(Int value) {
  return value.value ? Index(resize(value, 32, /*isSigned=*/true).value)
                     : Index(value.literal);
}

/// Rounds a signed `a` over a positive `b` down, through the complement if
/// negative.
static Int floorDivide(Int a, Int b) {
  Int sign = shiftRightSigned(a, 31);
  return ((a ^ sign) / b) ^ sign;
}

Int Indexer::once(Operator op, Int a, Int b) {
  auto [entry, isNew] = emitted.try_emplace({op, fromValue(a), fromValue(b)});
  if (isNew)
    entry->second = op == Operator::Add           ? a + b
                    : op == Operator::Multiply    ? a * b
                    : op == Operator::Min         ? min(a, b)
                    : op == Operator::Max         ? max(a, b)
                    : b.is(0)                     ? Int(0)
                    : op == Operator::Divide      ? a / b
                    : op == Operator::FloorDivide ? floorDivide(a, b)
                                                  : a % b;
  return entry->second;
}

Int Indexer::reduced(Index a, int64_t factor) {
  if (!a.base)
    return a.offset / factor;
  return once(Operator::Add,
              once(Operator::Multiply, {*e, a.base}, a.stride / factor),
              a.offset / factor);
}

Int Indexer::toInt(Index a) { return reduced(a, 1); }

Value Indexer::toIndexType(Index a) {
  return fromBits(*e, toInt(a), e->getIndexType());
}

Index Indexer::add(Index a, Index b) {
  int64_t offset = a.offset + b.offset;
  if (!a.base || !b.base)
    return {a.base ? a.base : b.base, a.stride + b.stride, offset};
  int64_t common = std::gcd(a.stride, b.stride);
  Int base = once(Operator::Add, reduced({a.base, a.stride}, common),
                  reduced({b.base, b.stride}, common));
  // A difference may be negative until its offset is added.
  if (a.stride < 0 || b.stride < 0)
    return fromValue(toInt({base.value, common, offset}));
  return {base.value, common, offset};
}

Index Indexer::multiply(Index a, Index b) {
  if (!a.base)
    std::swap(a, b);
  if (!b.base)
    return b.offset == 0
               ? Index(0)
               : Index(a.base, a.stride * b.offset, a.offset * b.offset);
  return {
      once(Operator::Multiply, reduced(a, a.divisor()), reduced(b, b.divisor()))
          .value,
      a.divisor() * b.divisor()};
}

std::pair<Index, Index> Indexer::divide(Index a, Index b) {
  if (b.divisor() == 0)
    return {};
  if (a.stride < 0 || a.offset < 0)
    a = fromValue(toInt(a));
  // What `a` has below the common factor goes straight into the remainder.
  int64_t common = std::gcd(a.stride, b.divisor()), below = a.offset % common;
  a.offset -= below;
  if (!b.base && b.offset == common)
    return {{a.base, a.stride / common, a.offset / common}, below};
  Int dividend = reduced(a, common), divisor = reduced(b, common);
  // A size may be 0 where the element is read but not used.
  divisor = once(Operator::Max, divisor, 1);
  return {fromValue(once(Operator::Divide, dividend, divisor)),
          add(multiply(fromValue(once(Operator::Remainder, dividend, divisor)),
                       common),
              below)};
}

Index Indexer::clamp(Index a, Index size) {
  return fromValue(once(
      Operator::Max, once(Operator::Min, toInt(a), toInt(add(size, -1))), 0));
}

/// For a count of elements, or an index in terms of loop indices.
static bool mayBeNegative(AffineExpr expr) {
  return expr
      .walk([](AffineExpr part) {
        return constantOf(part).value_or(0) < 0 ? WalkResult::interrupt()
                                                : WalkResult::advance();
      })
      .wasInterrupted();
}

Index Indexer::evaluate(AffineExpr expr, ArrayRef<Index> dims) {
  if (auto known = assumed.find(expr); known != assumed.end())
    return known->second;
  if (auto number = dyn_cast<AffineConstantExpr>(expr))
    return number.getValue();
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return dims[dim.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return symbols[symbol.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Index a = evaluate(binary.getLHS(), dims),
        b = evaluate(binary.getRHS(), dims);
  AffineExprKind kind = expr.getKind();
  if (kind == AffineExprKind::Add)
    return add(a, b);
  if (kind == AffineExprKind::Mul)
    return multiply(a, b);
  if (kind == AffineExprKind::CeilDiv)
    a = add(a, add(b, -1));
  if (!mayBeNegative(binary.getLHS()))
    return kind == AffineExprKind::Mod ? divide(a, b).second
                                       : divide(a, b).first;
  Int quotient = once(Operator::FloorDivide, toInt(a), toInt(b));
  return fromValue(kind == AffineExprKind::Mod ? toInt(a) - quotient * toInt(b)
                                               : quotient);
}

void Indexer::assumeMultiple(AffineExpr size, int64_t factor) {
  Index multiple = multiply(divide(evaluate(size), factor).first, factor);
  assumed[size] = multiple;
}

// Each of these two remembers its inverse, a dimension at a time. So a position
// passes through ops and reshapes without a division, as far as they agree in
// their last sizes.

Index Indexer::linearize(ArrayRef<Index> coordinates,
                         ArrayRef<AffineExpr> shape) {
  if (shape.empty())
    return 0;
  const void *length = shape.back().getAsOpaquePointer();
  Pair place = {linearize(coordinates.drop_back(), shape.drop_back()),
                coordinates.back()};
  if (shape.size() == 1)
    return place.second;
  auto [entry, isNew] = positionAt.try_emplace({length, place});
  if (isNew) {
    entry->second =
        add(multiply(place.first, evaluate(shape.back())), place.second);
    coordinatesAt.try_emplace({length, entry->second}, place);
  }
  return entry->second;
}

Coordinates Indexer::delinearize(Index position, ArrayRef<AffineExpr> shape) {
  if (shape.size() <= 1)
    return Coordinates(shape.size(), position);
  const void *length = shape.back().getAsOpaquePointer();
  auto [entry, isNew] = coordinatesAt.try_emplace({length, position});
  if (isNew) {
    entry->second = divide(position, evaluate(shape.back()));
    positionAt.try_emplace({length, entry->second}, position);
  }
  auto [row, column] = entry->second;
  Coordinates coordinates = delinearize(row, shape.drop_back());
  coordinates.push_back(column);
  return coordinates;
}

} // namespace mlir::spirv_ext
