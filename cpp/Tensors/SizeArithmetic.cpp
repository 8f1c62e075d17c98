#include "Tensors/SizeArithmetic.h"

namespace mlir::spirv_ext {

namespace {
struct SizeArithmetic {
  const Shapes &shapes;
  SetVector<AffineExpr> &conditions;

  /// Sums and products wrap around alike everywhere. Nothing else does.
  AffineExpr exact(AffineExpr n) {
    if (isa<AffineSymbolExpr>(n))
      return n;
    conditions.insert(INT32_MAX - n);
    if (shapes.mayBeNegative(n))
      conditions.insert(n - INT32_MIN);
    return n;
  }

  AffineExpr natural(AffineExpr n) {
    if (shapes.mayBeNegative(n))
      conditions.insert(n);
    return exact(n);
  }

  AffineExpr divide(AffineExprKind kind, AffineExpr a, AffineExpr b) {
    conditions.insert(exact(b) - 1);
    // The device adds this to round up, which only a sign bit gets in the way
    // of.
    if (kind == AffineExprKind::CeilDiv && shapes.mayBeNegative(a))
      exact(a + b - 1);
    return getAffineBinaryOpExpr(kind, exact(a), b);
  }

  /// The sign bit of the difference.
  AffineExpr less(AffineExpr a, AffineExpr b) {
    return -exact(exact(a) - exact(b)).floorDiv(uint64_t(1) << 31);
  }

  AffineExpr compare(arith::CmpIPredicate predicate, AffineExpr a,
                     AffineExpr b) {
    using P = arith::CmpIPredicate;
    if (llvm::is_contained({P::ult, P::ule, P::ugt, P::uge}, predicate))
      natural(a), natural(b);
    switch (predicate) {
    case P::slt:
    case P::ult:
      return less(a, b);
    case P::sgt:
    case P::ugt:
      return less(b, a);
    case P::ne:
      return less(a, b) + less(b, a);
    default:
      return 1 - compare(arith::invertPredicate(predicate), a, b);
    }
  }

  static AffineExpr choose(AffineExpr flag, AffineExpr a, AffineExpr b) {
    return b + (a - b) * flag;
  }

  AffineExpr extremum(bool isMin, AffineExpr a, AffineExpr b) {
    return isMin ? choose(less(a, b), a, b) : choose(less(a, b), b, a);
  }

  AffineExpr substitute(AffineExpr expr, unsigned dims,
                        ArrayRef<AffineExpr> in) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
    if (!binary)
      return expr.replaceDimsAndSymbols(in.take_front(dims),
                                        in.drop_front(dims));
    AffineExpr a = substitute(binary.getLHS(), dims, in),
               b = substitute(binary.getRHS(), dims, in);
    return expr.getKind() == AffineExprKind::Add ? a + b
           : expr.getKind() == AffineExprKind::Mul
               ? a * b
               : divide(expr.getKind(), a, b);
  }

  AffineExpr express(Operation *op, ArrayRef<AffineExpr> in) {
    using Kind = AffineExprKind;
    return llvm::TypeSwitch<Operation *, AffineExpr>(op)
        .Case<affine::AffineApplyOp, affine::AffineMinOp, affine::AffineMaxOp>(
            [&](auto affineOp) {
              AffineMap map = affineOp.getMap();
              AffineExpr result;
              for (AffineExpr expr : map.getResults()) {
                expr = substitute(expr, map.getNumDims(), in);
                result = result ? extremum(isa<affine::AffineMinOp>(op), result,
                                           expr)
                                : expr;
              }
              return result;
            })
        .Case<arith::IndexCastOp, arith::IndexCastUIOp>([&](auto) {
          if (bitWidth(op->getResultTypes()[0]) <= 32)
            return in[0];
          return isa<arith::IndexCastOp>(op) ? exact(in[0]) : natural(in[0]);
        })
        .Case([&](arith::AddIOp) { return in[0] + in[1]; })
        .Case([&](arith::SubIOp) { return in[0] - in[1]; })
        .Case([&](arith::MulIOp) { return in[0] * in[1]; })
        // Our division rounds down, as only these two do whatever the sign.
        .Case([&](arith::FloorDivSIOp) {
          return divide(Kind::FloorDiv, in[0], in[1]);
        })
        .Case([&](arith::CeilDivSIOp) {
          return divide(Kind::CeilDiv, in[0], in[1]);
        })
        .Case<arith::DivUIOp, arith::DivSIOp>(
            [&](auto) { return divide(Kind::FloorDiv, natural(in[0]), in[1]); })
        .Case([&](arith::CeilDivUIOp) {
          return divide(Kind::CeilDiv, natural(in[0]), in[1]);
        })
        .Case<arith::RemUIOp, arith::RemSIOp>(
            [&](auto) { return divide(Kind::Mod, natural(in[0]), in[1]); })
        .Case<arith::MinSIOp, arith::MaxSIOp>([&](auto) {
          return extremum(isa<arith::MinSIOp>(op), in[0], in[1]);
        })
        .Case<arith::MinUIOp, arith::MaxUIOp>([&](auto) {
          natural(in[0]), natural(in[1]);
          return extremum(isa<arith::MinUIOp>(op), in[0], in[1]);
        })
        .Case([&](arith::CmpIOp comparison) {
          return compare(comparison.getPredicate(), in[0], in[1]);
        })
        .Case([&](arith::SelectOp) { return choose(in[0], in[1], in[2]); })
        .Default(AffineExpr());
  }
};
} // namespace

AffineExpr expressSize(const Shapes &shapes, Operation *op,
                       ArrayRef<AffineExpr> in,
                       SetVector<AffineExpr> &conditions) {
  return SizeArithmetic{shapes, conditions}.express(op, in);
}

} // namespace mlir::spirv_ext
