// Expands the integer ops that a device lacks or leaves undefined. An integer
// of a width that the target lacks lives in a wider register whose upper bits
// mean nothing, so an op that would read them extends its operands first.

#include "Emit/Emitter.h"
#include "Numerics/Expansions.h"
#include "Target/Target.h"

namespace mlir::spirv_ext {

static bool readsAsSigned(Operation *op) {
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return llvm::is_contained(
        {arith::CmpIPredicate::slt, arith::CmpIPredicate::sle,
         arith::CmpIPredicate::sgt, arith::CmpIPredicate::sge},
        comparison.getPredicate());
  return isa<arith::DivSIOp, arith::CeilDivSIOp, arith::FloorDivSIOp,
             arith::RemSIOp, arith::ShRSIOp, arith::MaxSIOp, arith::MinSIOp,
             arith::MulSIExtendedOp, arith::SIToFPOp, math::AbsIOp,
             math::IPowIOp>(op);
}

/// Whether the low bits of the result follow from those of the operands.
static bool ignoresUpperBits(Operation *op, unsigned width) {
  if (isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    return width != 1;
  return isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op);
}

static Int unsignedAbs(Int a) { return select(a < 0, -a, a); }

/// The high half of a product, from the products of the factors' halves.
static Int multiplyHighByHalves(Int a, Int b) {
  int half = bitWidth(a.elementType()) / 2;
  int64_t mask = llvm::maskTrailingOnes<uint64_t>(half);
  Int middle = (a >> half) * (b & mask) + (((a & mask) * (b & mask)) >> half);
  Int carried = (a & mask) * (b >> half) + (middle & mask);
  return (a >> half) * (b >> half) + (middle >> half) + (carried >> half);
}

namespace {
class IntegerExpander {
public:
  IntegerExpander(Operation *root, function_ref<bool(unsigned)> hasWidth,
                  bool hasPadding)
      : e(root), hasWidth(hasWidth), hasPadding(hasPadding) {}

  void rewrite(Operation *op) {
    e.moveBefore(op);
    isOpenCL = targets.of(op).isOpenCL();
    // A promise not to wrap says nothing of a wider register, and upstream
    // would state it with an extension that it does not declare.
    if (isa<arith::ArithIntegerOverflowFlagsInterface>(op))
      op->setAttr("overflowFlags", e.getAttr<arith::IntegerOverflowFlagsAttr>(
                                       arith::IntegerOverflowFlags::none));
    bool fromFloat = isa<arith::FPToSIOp, arith::FPToUIOp>(op);
    Type type =
        getElementTypeOrSelf(fromFloat ? op->getResult(0) : op->getOperand(0));
    if (!type.isIntOrIndex() || bitWidth(type) > 64)
      return;
    width = bitWidth(type);
    registerWidth = width <= 32 ? 32 : 64;
    isHeldWider = width != registerWidth && (width == 1 || !hasWidth(width));
    if (isHeldWider && ignoresUpperBits(op, width))
      return;

    SmallVector<Int> results = expand(op);
    if (results.empty())
      return;
    Values values;
    for (auto [result, old] : llvm::zip_equal(results, op->getResults())) {
      Type element = getElementTypeOrSelf(old);
      values.push_back(isa<FloatType>(element) ? result.value
                                               : resize(result, element).value);
    }
    e.replace(op, values);
  }

private:
  /// The results in registers; none if `op` is fine as it is.
  SmallVector<Int> expand(Operation *op) {
    bool isSigned = readsAsSigned(op);
    auto in = [&](unsigned i) {
      return resize(Int(e, op->getOperand(i)), registerWidth, isSigned);
    };
    if (isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp, arith::DivSIOp,
            arith::RemSIOp, arith::CeilDivSIOp, arith::FloorDivSIOp>(op)) {
      if (isa<arith::DivUIOp, arith::RemUIOp, arith::DivSIOp>(op) &&
          !isHeldWider && !mayTrap(op))
        return {};
      return {divide(op, in(0), in(1))};
    }
    if (isa<arith::MulUIExtendedOp, arith::MulSIExtendedOp>(op)) {
      if (width == 32 && !isOpenCL && !isSigned)
        return {};
      return multiplyExtended(in(0), in(1), isSigned);
    }
    if (isa<arith::AddUIExtendedOp>(op)) {
      Int sum = in(0) + in(1);
      Bool carry = width == registerWidth ? unsignedLess(sum, in(0))
                                          : (sum >> width) != 0;
      return {sum, Int(e, carry.value)};
    }
    if (isa<math::AbsIOp>(op))
      return {unsignedAbs(in(0))};
    if (isa<math::IPowIOp>(op))
      return {power(in(0), in(1))};
    if (isa<math::CountLeadingZerosOp, math::CountTrailingZerosOp,
            math::CtPopOp>(op)) {
      if (!isHeldWider && (isOpenCL || width == 32))
        return {};
      return {countBits(op, in(0))};
    }
    if (!isHeldWider)
      return {};

    IRMapping wide;
    for (auto [i, operand] : llvm::enumerate(op->getOperands()))
      if (!isa<FloatType>(getElementTypeOrSelf(operand)))
        wide.map(operand, in(i).value);
    Operation *copy = e.clone(*op, wide);
    if (!isa<arith::CmpIOp, arith::SIToFPOp, arith::UIToFPOp>(op))
      copy->getResult(0).setType(e.shaped(e.getIntegerType(registerWidth)));
    return {Int(e, copy->getResult(0))};
  }

  /// A division by zero or an overflowing one is undefined behaviour, even in a
  /// lane that only computes padding. A CPU driver ends the process.
  bool mayTrap(Operation *op) const {
    APInt divisor;
    return (isOpenCL || hasPadding) &&
           !(matchPattern(op->getOperand(1), m_ConstantInt(&divisor)) &&
             divisor.isStrictlyPositive());
  }

  /// Goes through magnitudes: Vulkan leaves a negative remainder undefined.
  Int divide(Operation *op, Int a, Int b) {
    bool isSigned = readsAsSigned(op);
    Int dividend = isSigned ? unsignedAbs(a) : a;
    Int divisor = isSigned ? unsignedAbs(b) : b;
    if (mayTrap(op))
      divisor = select(divisor == 0, 1, divisor);
    Bool negative = isSigned ? (a ^ b) < 0 : Bool(false);
    if (isa<arith::RemUIOp, arith::RemSIOp>(op)) {
      Int rest = dividend % divisor;
      return isSigned ? select(a < 0, -rest, rest) : rest;
    }
    Int quotient = dividend / divisor;
    Bool growsOutward = isa<arith::FloorDivSIOp>(op) ? negative
                        : isa<arith::CeilDivSIOp, arith::CeilDivUIOp>(op)
                            ? !negative
                            : Bool(false);
    quotient = select(growsOutward & (quotient * divisor != dividend),
                      quotient + 1, quotient);
    return select(negative, -quotient, quotient);
  }

  SmallVector<Int> multiplyExtended(Int a, Int b, bool isSigned) {
    Int low = a * b;
    if (2 * width <= registerWidth)
      return {low, low >> width};
    Int high = registerWidth == 32 && !isOpenCL ? multiplyHigh(a, b)
                                                : multiplyHighByHalves(a, b);
    if (isSigned)
      high = high - select(a < 0, b, 0) - select(b < 0, a, 0);
    if (width != registerWidth)
      high = high << (registerWidth - width) | low >> width;
    return {low, high};
  }

  Int power(Int base, Int exponent) {
    Int one(e, emit(e, 1, base.elementType()));
    auto step = [&](ArrayRef<Int> state) -> SmallVector<Int> {
      return {select((state[2] & 1) != 0, state[0] * state[1], state[0]),
              state[1] * state[1], state[2] >> 1};
    };
    SmallVector<Int> state = {one, base, unsignedAbs(exponent)};
    if (e.isScalar())
      state = repeat(
          e, state, [](ArrayRef<Int> state) { return state[2] != 0; }, step);
    else
      for (unsigned bit = 0; bit < width; ++bit)
        state = step(state);
    return select((exponent < 0) & (unsignedAbs(base) != 1), 0, state[0]);
  }

  Int countBits(Operation *op, Int a) {
    auto count = [&](Int word) {
      return Int(e, e.create(e.getLoc(), op->getName().getIdentifier(),
                             word.value, word.value.getType())
                        ->getResult(0));
    };
    bool isLeading = isa<math::CountLeadingZerosOp>(op);
    bool isTrailing = isa<math::CountTrailingZerosOp>(op);
    Int total;
    if (registerWidth == 32 || isOpenCL) {
      total = count(a);
    } else {
      // Vulkan counts in 32 bits only.
      Int first = count(resize(isLeading ? a >> 32 : a, 32));
      Int second = count(resize(isLeading ? a : a >> 32, 32));
      total = isLeading || isTrailing
                  ? select(first == 32, first + second, first)
                  : first + second;
    }
    if (isLeading)
      return total - (registerWidth - width);
    return isTrailing && width != registerWidth ? min(total, width) : total;
  }

  Emitter e;
  function_ref<bool(unsigned)> hasWidth;
  bool hasPadding;
  TargetCache targets;
  bool isOpenCL = false, isHeldWider = false;
  unsigned width = 0, registerWidth = 0;
};
} // namespace

void expandIntegers(Operation *root, function_ref<bool(unsigned)> hasWidth,
                    OpFilter skips, bool hasPadding) {
  SmallVector<Operation *> ops;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    // The conversion itself handles the ops that only move or resize bits.
    bool computes = isa_and_present<arith::ArithDialect, math::MathDialect>(
                        op->getDialect()) &&
                    !isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp,
                         arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp,
                         arith::IndexCastOp, arith::IndexCastUIOp>(op) &&
                    !isa<TensorType>(op->getResult(0).getType());
    if (computes && !(skips && skips(op)))
      ops.push_back(op);
  });
  IntegerExpander expander(root, hasWidth, hasPadding);
  for (Operation *op : ops)
    expander.rewrite(op);
}

} // namespace mlir::spirv_ext
