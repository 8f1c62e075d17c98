#include "Numerics/Formats/BitOps.h"

namespace mlir::spirv_ext {

Int orderKey(Int code) {
  int top = bitWidth(code.elementType()) - 1;
  return code ^ (shiftRightSigned(code, top) >> 1);
}

static Value markSignClear(Operation *op) {
  op->setDiscardableAttr(kSignClearAttr, UnitAttr::get(op->getContext()));
  return op->getResult(0);
}

/// Whether the op that made `code` shows it to be NaN or without a sign.
static bool hasClearSign(const Format &format, Value code) {
  Operation *op = code.getDefiningOp();
  if (!op)
    return false;
  // `extremum` marks such results, so a chain needs no walk.
  if (isa<arith::MaxUIOp, arith::SelectOp>(op))
    return op->hasAttr(kSignClearAttr);
  APInt mask;
  if (isa<arith::AndIOp>(op))
    return matchPattern(op->getOperand(1), m_ConstantInt(&mask)) &&
           !mask[format.width() - 1];
  APFloat number(0.0);
  return isa<arith::BitcastOp>(op) &&
         matchPattern(op->getOperand(0), m_ConstantFloat(&number)) &&
         !number.isNegative();
}

namespace {
class BitOps {
public:
  BitOps(const Format &format, Policy policy)
      : format(format), policy(policy) {}

  Bool isNaN(Int code) const { return spirv_ext::isNaN(format, code, policy); }

  /// `code` with the sign bit of `signSource`.
  Int withSign(Int code, Int signSource) const {
    Int size = magnitude(format, code);
    Int result =
        signSource.is(0) ? size : size | (signSource & format.signMask());
    // With only one zero, neither it nor the NaN beside it can change sign.
    return format.hasNegativeZero() ? result : select(size == 0, code, result);
  }

  Int negate(Int code) const {
    return format.isSigned() ? withSign(code, ~code) : Int(format.nanCode());
  }

  Int absolute(Int code) const {
    return format.isSigned() ? withSign(code, 0) : code;
  }

  Int copySign(Int code, Int signSource) const {
    return format.isSigned() ? withSign(code, signSource) : code;
  }

  Int extremum(Int a, Int b, bool isMaximum, bool propagatesNaN) const {
    // Among magnitudes NaN is the largest integer, so the usual block maximum
    // takes one op an element.
    Emitter &e = *a.emitter;
    int unsignedOperands = 0;
    if (isMaximum && (propagatesNaN || !policy.keepsNaN()) &&
        format.hasNegativeZero())
      unsignedOperands =
          hasClearSign(format, a.value) + hasClearSign(format, b.value);
    if (unsignedOperands == 2)
      return {e, markSignClear(arith::MaxUIOp::create(e, a.value, b.value))};
    auto key = [&](Int code) {
      int spare = bitWidth(code.elementType()) - format.width();
      return format.isSigned() ? orderKey(code << spare) : code;
    };
    Bool aWins = isMaximum ? key(a) > key(b) : key(a) < key(b);
    Bool forcesA = isNaN(propagatesNaN ? a : b);
    Bool forcesB = isNaN(propagatesNaN ? b : a);
    auto choice = arith::SelectOp::create(
        e, (forcesA | (aWins & !forcesB)).value, a.value, b.value);
    return {e, unsignedOperands ? markSignClear(choice) : choice.getResult()};
  }

  Bool compare(arith::CmpFPredicate predicate, Int a, Int b) const {
    using P = arith::CmpFPredicate;
    auto key = [&](Int code) {
      Int size = magnitude(format, code);
      return select(isNegative(format, code), -size, size);
    };
    Bool unordered = isNaN(a) | isNaN(b);
    Int x = key(a), y = key(b);
    auto ordered = [&](P which) -> Bool {
      switch (which) {
      case P::OEQ:
        return x == y;
      case P::OGT:
        return x > y;
      case P::OGE:
        return x >= y;
      case P::OLT:
        return x < y;
      case P::OLE:
        return x <= y;
      case P::ONE:
        return x != y;
      default:
        return which == P::ORD;
      }
    };
    if (predicate <= P::ORD)
      return ordered(predicate) & !unordered;
    if (predicate == P::AlwaysTrue)
      return true;
    // UEQ to ULE and UNE are numbered like OEQ to ONE, after ORD.
    if (predicate == P::UNO)
      return unordered;
    return ordered(P(uint64_t(predicate) - uint64_t(P::ORD))) | unordered;
  }

  Bool isFinite(Int code) const {
    return !(isNaN(code) | isInfinite(format, code, policy));
  }

  Bool isNormal(Int code) const {
    if (!format.isSigned())
      return isFinite(code);
    return isFinite(code) &
           (magnitude(format, code) >= format.leastNormalCode());
  }

private:
  const Format &format;
  Policy policy;
};
} // namespace

Value expandOnBits(Emitter &e, Operation *op) {
  const Format *format = Format::of(op->getOperand(0).getType());
  if (!format)
    return nullptr;
  BitOps ops(*format, Policy::of(op));
  auto in = [&](unsigned index) { return bitsOf(e, op->getOperand(index)); };
  auto out = [&](Int code) {
    return fromBits(e, code, op->getResult(0).getType());
  };

  if (isa<arith::NegFOp>(op))
    return out(ops.negate(in(0)));
  if (isa<math::AbsFOp>(op))
    return out(ops.absolute(in(0)));
  if (isa<math::CopySignOp>(op))
    return out(ops.copySign(in(0), in(1)));
  if (isa<arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp,
          arith::MinNumFOp>(op))
    return out(ops.extremum(in(0), in(1),
                            isa<arith::MaximumFOp, arith::MaxNumFOp>(op),
                            isa<arith::MaximumFOp, arith::MinimumFOp>(op)));
  if (isa<math::ClampFOp>(op)) {
    Int capped =
        ops.extremum(in(0), in(2), /*isMaximum=*/false, /*propagatesNaN=*/true);
    return out(ops.extremum(capped, in(1), /*isMaximum=*/true,
                            /*propagatesNaN=*/true));
  }
  if (auto comparison = dyn_cast<arith::CmpFOp>(op))
    return emit(e, ops.compare(comparison.getPredicate(), in(0), in(1)));
  if (isa<math::IsNaNOp>(op))
    return emit(e, ops.isNaN(in(0)));
  if (isa<math::IsInfOp>(op))
    return emit(e, isInfinite(*format, in(0), Policy::of(op)));
  if (isa<math::IsFiniteOp>(op))
    return emit(e, ops.isFinite(in(0)));
  if (isa<math::IsNormalOp>(op))
    return emit(e, ops.isNormal(in(0)));
  return nullptr;
}

Value expandRoundToInteger(Emitter &e, Operation *op) {
  if (!isa<math::FloorOp, math::CeilOp, math::TruncOp, math::RoundOp,
           math::RoundEvenOp>(op))
    return nullptr;
  Type type = op->getResult(0).getType();
  const Format &format = *Format::of(type);
  int m = format.mantissaBits;
  Int code = bitsOf(e, op->getOperand(0)), size = magnitude(format, code);
  int64_t one = format.oneCode(), half = one - (int64_t(1) << m);

  // From 1 up, add to the fraction bits what makes them carry, and clear them.
  Int places = min(max((format.bias + m) - (size >> m), 0), m);
  Int fraction = (Int(1) << places) - 1;
  Int increment = 0;
  Bool reachesOne = false;
  if (isa<math::RoundOp>(op)) {
    increment = (fraction + 1) >> 1;
    reachesOne = size >= half;
  } else if (isa<math::RoundEvenOp>(op)) {
    // In [1, 2) the bit read is the exponent's, which is odd as it should be.
    increment = (fraction + ((size >> places) & 1)) >> 1;
    reachesOne = size > half;
  } else if (!isa<math::TruncOp>(op)) {
    Bool outward = isNegative(format, code) ^ isa<math::CeilOp>(op);
    increment = select(outward, fraction, 0);
    reachesOne = outward & (size != 0);
  }
  Int belowOne =
      select(reachesOne, Int(e, emit(e, one, code.elementType())), 0);
  Int rounded = select(size < one, belowOne, (size + increment) & ~fraction);
  return fromBits(e, rounded | (code & format.signMask()), type);
}

bool isApproximateExtremum(Operation *op) {
  using Flags = arith::FastMathFlags;
  return isa<arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp,
             arith::MinNumFOp>(op) &&
         hasAll(flagsOf(op), Flags::nnan | Flags::nsz | Flags::afn);
}

} // namespace mlir::spirv_ext
