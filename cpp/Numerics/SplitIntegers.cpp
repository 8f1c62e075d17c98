// Holds each 64-bit integer in two words, for targets without Int64.

#include "Emit/Splitter.h"
#include "Numerics/Expansions.h"

namespace mlir::spirv_ext {

namespace {
struct Wide {
  Int low, high;
};
} // namespace

static Int asInt(Bool condition) { return select(condition, Int(1), Int(0)); }
static Wide select(Bool condition, Wide a, Wide b) {
  return {select(condition, a.low, b.low), select(condition, a.high, b.high)};
}
static Wide operator+(Wide a, Wide b) {
  Int low = a.low + b.low;
  return {low, a.high + b.high + asInt(unsignedLess(low, a.low))};
}
static Wide operator-(Wide a, Wide b) {
  return {a.low - b.low, a.high - b.high - asInt(unsignedLess(a.low, b.low))};
}
static Wide operator*(Wide a, Wide b) {
  return {a.low * b.low,
          multiplyHigh(a.low, b.low) + a.low * b.high + a.high * b.low};
}
static Wide negateIf(Bool condition, Wide a) {
  return select(condition, Wide{0, 0} - a, a);
}

static Bool less(Wide a, Wide b, bool isSigned) {
  return select(a.high == b.high, unsignedLess(a.low, b.low),
                isSigned ? a.high < b.high : unsignedLess(a.high, b.high));
}

static Bool compare(arith::CmpIPredicate predicate, Wide a, Wide b) {
  using P = arith::CmpIPredicate;
  if (predicate == P::eq)
    return (a.low == b.low) & (a.high == b.high);
  if (predicate == P::slt || predicate == P::ult)
    return less(a, b, predicate == P::slt);
  if (predicate == P::sgt || predicate == P::ugt)
    return less(b, a, predicate == P::sgt);
  return !compare(arith::invertPredicate(predicate), a, b);
}

// The bits that cross between the words move in two steps, since a shift by 32
// is undefined.

static Wide shiftLeft(Wide a, Int count) {
  Int n = count & 31, low = a.low << n;
  return select((count & 32) != 0, {0, low},
                {low, a.high << n | a.low >> 1 >> (31 - n)});
}

static Wide shiftRight(Wide a, Int count, bool isSigned) {
  Int n = count & 31,
      high = isSigned ? shiftRightSigned(a.high, n) : a.high >> n;
  return select((count & 32) != 0,
                {high, isSigned ? shiftRightSigned(a.high, 31) : 0},
                {a.low >> n | a.high << 1 << (31 - n), high});
}

/// The unsigned quotient and remainder: at once if both fit a word, and else a
/// bit at a time.
static std::pair<Wide, Wide> divide(Emitter &e, Wide a, Wide b) {
  Bool isShort = (a.high | b.high) == 0;
  Int divisor = select(b.low == 0, 1, b.low);
  SmallVector<Int> state = repeat(
      e,
      {select(isShort, a.low / divisor, a.low), a.high,
       select(isShort, a.low % divisor, 0), 0,
       select(isShort, Int(0), Int(64))},
      [](ArrayRef<Int> state) { return state[4] != 0; },
      [&](ArrayRef<Int> state) -> SmallVector<Int> {
        Wide rest{state[2] << 1 | state[1] >> 31,
                  state[3] << 1 | state[2] >> 31};
        Bool fits = (state[3] < 0) | !less(rest, b, /*isSigned=*/false);
        rest = select(fits, rest - b, rest);
        return {state[0] << 1 | asInt(fits), state[1] << 1 | state[0] >> 31,
                rest.low, rest.high, state[4] - 1};
      });
  return {{state[0], state[1]}, {state[2], state[3]}};
}

namespace {
class IntegerSplitter final : public Splitter {
public:
  using Splitter::Splitter;

private:
  std::optional<SmallVector<Type>> partTypes(Type type) override {
    if (type.isInteger() && bitWidth(type) > 32)
      return SmallVector<Type>(2, e.getI32Type());
    return std::nullopt;
  }
  Values partsOf(Value value) override { return words.at(value); }
  void setParts(Value value, ValueRange parts) override {
    words[value] = parts;
  }

  Wide in(Operation *op, unsigned number) {
    Values parts = partsOf(op->getOperand(number));
    return {{e, parts[0]}, {e, parts[1]}};
  }

  /// The first operand of a cast, in 64 bits.
  Wide extend(Operation *op) {
    bool isSigned = isa<arith::ExtSIOp, arith::IndexCastOp>(op);
    int spare = 64 - bitWidth(op->getOperand(0).getType());
    if (spare >= 32) {
      Int low = resize({e, op->getOperand(0)}, 32, isSigned);
      return {low, isSigned ? shiftRightSigned(low, 31) : 0};
    }
    Wide a = in(op, 0);
    return {a.low, isSigned ? shiftRightSigned(a.high << spare, spare)
                            : a.high << spare >> spare};
  }

  std::optional<Wide> compute(Operation *op) {
    APInt constant;
    if (matchPattern(op, m_ConstantInt(&constant)))
      return Wide{constant.extractBitsAsZExtValue(32, 0),
                  constant.getZExtValue() >> 32};
    if (isa<ub::PoisonOp>(op))
      return Wide{0, 0};
    if (isa<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp, arith::IndexCastOp,
            arith::IndexCastUIOp>(op))
      return extend(op);
    if (isa<arith::SelectOp>(op))
      return select({e, op->getOperand(0)}, in(op, 1), in(op, 2));
    if (isa<spirv::BitcastOp>(op) &&
        isa<VectorType>(op->getOperand(0).getType()))
      return Wide{
          {e, spirv::CompositeExtractOp::create(e, op->getOperand(0), 0)},
          {e, spirv::CompositeExtractOp::create(e, op->getOperand(0), 1)}};
    if (isa<arith::BitcastOp>(op) && words.contains(op->getOperand(0)))
      return in(op, 0);
    if (op->getNumOperands() != 2 ||
        !isa<arith::ArithDialect>(op->getDialect()))
      return std::nullopt;

    Wide a = in(op, 0), b = in(op, 1);
    return llvm::TypeSwitch<Operation *, std::optional<Wide>>(op)
        .Case([&](arith::AddIOp) { return a + b; })
        .Case([&](arith::SubIOp) { return a - b; })
        .Case([&](arith::MulIOp) { return a * b; })
        .Case(
            [&](arith::AndIOp) { return Wide{a.low & b.low, a.high & b.high}; })
        .Case(
            [&](arith::OrIOp) { return Wide{a.low | b.low, a.high | b.high}; })
        .Case(
            [&](arith::XOrIOp) { return Wide{a.low ^ b.low, a.high ^ b.high}; })
        .Case([&](arith::ShLIOp) { return shiftLeft(a, b.low); })
        .Case<arith::ShRUIOp, arith::ShRSIOp>(
            [&](auto) { return shiftRight(a, b.low, isa<arith::ShRSIOp>(op)); })
        .Case<arith::MinUIOp, arith::MinSIOp>([&](auto) {
          return select(less(a, b, isa<arith::MinSIOp>(op)), a, b);
        })
        .Case<arith::MaxUIOp, arith::MaxSIOp>([&](auto) {
          return select(less(a, b, isa<arith::MaxSIOp>(op)), b, a);
        })
        .Case([&](arith::DivUIOp) { return divide(e, a, b).first; })
        .Case([&](arith::RemUIOp) { return divide(e, a, b).second; })
        .Case([&](arith::DivSIOp) {
          Wide dividend = negateIf(a.high < 0, a),
               divisor = negateIf(b.high < 0, b);
          Wide quotient = divide(e, dividend, divisor).first;
          return negateIf((a.high ^ b.high) < 0, quotient);
        })
        .Default(std::nullopt);
  }

  /// For an op whose result is not split.
  Value consume(Operation *op) {
    Type type = op->getResult(0).getType();
    if (auto comparison = dyn_cast<arith::CmpIOp>(op))
      return emit(e, compare(comparison.getPredicate(), in(op, 0), in(op, 1)));
    if (isa<arith::TruncIOp, arith::IndexCastOp, arith::IndexCastUIOp>(op))
      return fromBits(e, in(op, 0).low, type);
    if (isa<spirv::BitcastOp>(op) && isa<VectorType>(type))
      return spirv::CompositeConstructOp::create(e, type,
                                                 partsOf(op->getOperand(0)));
    return nullptr;
  }

  LogicalResult rewrite(Operation *op) override {
    if (!touchesSplitType(op))
      return success();
    retire(op);
    if (op->getNumResults() == 1 && partTypes(op->getResultTypes()[0])) {
      if (std::optional<Wide> value = compute(op)) {
        setParts(op->getResult(0),
                 Values{emit(e, value->low), emit(e, value->high)});
        return success();
      }
    } else if (Value value = op->getNumResults() == 1 ? consume(op) : nullptr) {
      op->getResult(0).replaceAllUsesWith(value);
      return success();
    }
    return op->emitOpError(
        "needs the Int64 capability, which the target lacks");
  }

  DenseMap<Value, Values> words;
};
} // namespace

LogicalResult splitWideIntegers(Operation *function) {
  // This leaves fewer kinds of op, and only casts on widths below 64.
  expandIntegers(function,
                 [](unsigned width) { return width == 32 || width == 64; });
  return IntegerSplitter(function).run();
}

} // namespace mlir::spirv_ext
