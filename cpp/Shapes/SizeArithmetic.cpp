#include "Shapes/SizeArithmetic.h"

namespace mlir::spirv_ext {

using Kind = AffineExprKind;

static unsigned hostWidth(Type type) {
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

Range rangeOfType(Type type) {
  return type.isInteger(1) ? Range::between(0, 1)
                           : Range::ofSigned(hostWidth(type));
}

void SizeArithmetic::assume(AffineExpr natural) {
  if (graph.rangeOf(natural).low < 0)
    conditions.push_back(natural);
}

AffineExpr SizeArithmetic::asSigned(AffineExpr size, Type type) {
  unsigned width = hostWidth(type);
  if (width == 1)
    return -size;
  return rangeOfType(type).contains(graph.rangeOf(size))
             ? size
             : graph.wrapSigned(size, width);
}

AffineExpr SizeArithmetic::asUnsigned(AffineExpr size, Type type) {
  // The result would depend on the width of `index`.
  if (type.isIndex()) {
    assume(size = asSigned(size, type));
    return size;
  }
  if (Range range = graph.rangeOf(size);
      range.low >= 0 && range.high <= rangeOfType(type).high)
    return size;
  return graph.divide(Kind::Mod, size, graph.powerOfTwo(hostWidth(type)));
}

/// JAX multiplies sizes in i32. Refusing an overflow there, in place of
/// wrapping around, lets us see that such a product is a count of elements.
AffineExpr SizeArithmetic::extend(AffineExpr size, Type type, bool isSigned) {
  Range range = graph.rangeOf(size);
  if (!type.isInteger(32) || range.low < 0 || range.low == range.high)
    return isSigned ? asSigned(size, type) : asUnsigned(size, type);
  assume(
      graph.subtract(graph.constant(isSigned ? INT32_MAX : UINT32_MAX), size));
  return size;
}

AffineExpr SizeArithmetic::divide(Kind kind, AffineExpr a, AffineExpr b) {
  if (graph.rangeOf(b).high < 1)
    return nullptr;
  assume(graph.add(b, graph.constant(-1)));
  return graph.divide(kind, a, b);
}

AffineExpr SizeArithmetic::compare(arith::CmpIPredicate predicate, AffineExpr a,
                                   AffineExpr b, Type type) {
  using P = arith::CmpIPredicate;
  if (llvm::is_contained({P::eq, P::sle, P::sge, P::ule, P::uge}, predicate))
    return graph.subtract(
        graph.constant(1),
        compare(arith::invertPredicate(predicate), a, b, type));
  // Two indices are in the same unsigned order at any width.
  Type wide = IntegerType::get(type.getContext(), 64);
  for (AffineExpr *side : {&a, &b})
    *side = predicate != P::ult && predicate != P::ugt ? asSigned(*side, type)
            : type.isIndex() ? asUnsigned(asSigned(*side, type), wide)
                             : asUnsigned(*side, type);
  if (predicate != P::ne)
    return predicate == P::slt || predicate == P::ult ? graph.less(a, b)
                                                      : graph.less(b, a);
  AffineExpr isLess = graph.less(a, b);
  return graph.choose(isLess, graph.constant(1), graph.less(b, a));
}

AffineExpr SizeArithmetic::expressLogic(Operation *op,
                                        ArrayRef<AffineExpr> in) {
  AffineExpr one = graph.constant(1);
  if (isa<arith::AndIOp>(op))
    return graph.multiply(in[0], in[1]);
  if (isa<arith::OrIOp>(op))
    return graph.choose(in[0], one, in[1]);
  if (isa<arith::XOrIOp>(op))
    return graph.choose(in[1], graph.subtract(one, in[0]), in[0]);
  return nullptr;
}

AffineExpr SizeArithmetic::express(Operation *op, ArrayRef<AffineExpr> in) {
  if (in.empty())
    return nullptr;
  Type from = op->getOperand(0).getType(), to = op->getResult(0).getType();
  if (isa<arith::SelectOp>(op))
    return graph.choose(in[0], in[1], in[2]);
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return compare(comparison.getPredicate(), in[0], in[1], from);
  if (to.isInteger(1))
    return expressLogic(op, in);

  auto operand = [&](unsigned i) {
    bool isUnsigned = isa<arith::DivUIOp, arith::CeilDivUIOp, arith::RemUIOp,
                          arith::MinUIOp, arith::MaxUIOp, arith::ShRUIOp>(op);
    return isUnsigned ? asUnsigned(in[i], from) : asSigned(in[i], from);
  };
  auto quotient = [&](Kind kind) {
    AffineExpr a = operand(0);
    return divide(kind, a, operand(1));
  };
  return llvm::TypeSwitch<Operation *, AffineExpr>(op)
      .Case<arith::IndexCastOp, arith::IndexCastUIOp, arith::ExtSIOp,
            arith::ExtUIOp, arith::TruncIOp>([&](auto) {
        return hostWidth(to) <= hostWidth(from)
                   ? in[0]
                   : extend(in[0], from,
                            isa<arith::IndexCastOp, arith::ExtSIOp>(op));
      })
      .Case([&](arith::AddIOp) { return graph.add(in[0], in[1]); })
      .Case([&](arith::SubIOp) { return graph.subtract(in[0], in[1]); })
      .Case([&](arith::MulIOp) { return graph.multiply(in[0], in[1]); })
      .Case<arith::FloorDivSIOp, arith::DivUIOp>(
          [&](auto) { return quotient(Kind::FloorDiv); })
      .Case<arith::CeilDivSIOp, arith::CeilDivUIOp>(
          [&](auto) { return quotient(Kind::CeilDiv); })
      .Case([&](arith::RemUIOp) { return quotient(Kind::Mod); })
      .Case([&](arith::AndIOp) -> AffineExpr {
        int64_t mask = constantOf(in[1]).value_or(-1);
        return llvm::isUInt<31>(mask) && llvm::isPowerOf2_64(mask + 1)
                   ? divide(Kind::Mod, in[0], graph.constant(mask + 1))
                   : nullptr;
      })
      .Case<arith::DivSIOp, arith::RemSIOp>([&](auto) -> AffineExpr {
        AffineExpr a = operand(0), b = operand(1);
        AffineExpr down = divide(Kind::FloorDiv, a, b);
        if (!down)
          return nullptr;
        AffineExpr up = graph.divide(Kind::CeilDiv, a, b);
        AffineExpr toZero =
            graph.choose(graph.less(a, graph.constant(0)), up, down);
        return isa<arith::DivSIOp>(op)
                   ? toZero
                   : graph.subtract(a, graph.multiply(toZero, b));
      })
      .Case<arith::MinSIOp, arith::MinUIOp, arith::MaxSIOp, arith::MaxUIOp>(
          [&](auto) {
            AffineExpr a = operand(0);
            return graph.extremum(isa<arith::MinSIOp, arith::MinUIOp>(op), a,
                                  operand(1));
          })
      .Case<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(
          [&](auto) -> AffineExpr {
            uint64_t places = constantOf(in[1]).value_or(-1);
            if (places >= hostWidth(to))
              return nullptr;
            AffineExpr power = graph.powerOfTwo(places);
            return isa<arith::ShLIOp>(op)
                       ? graph.multiply(in[0], power)
                       : divide(Kind::FloorDiv, operand(0), power);
          })
      .Default(AffineExpr());
}

} // namespace mlir::spirv_ext
