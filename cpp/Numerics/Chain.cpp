#include "Numerics/Chain.h"

#include "Numerics/Formats/SmallArithmetic.h"

namespace mlir::spirv_ext {

/// The bounds of zero, an infinity and NaN.
constexpr int kUnbounded = 1000;
/// Beside an addend of at least 2 to this power, no subnormal can show in a
/// sum, and no sum is subnormal.
constexpr int kLeastAbsorbing = -76;

Chain::Chain(const SubnormalRule &rule, scf::ForOp loop)
    : rule(rule), loop(loop) {
  if (loop)
    for (Value carried : loop.getRegionIterArgs())
      floors[carried].least = kLeastNormal;
}

Chain::Floor Chain::floorOf(Value value) const {
  if (auto known = floors.find(value); known != floors.end())
    return known->second;
  if (APFloat number(0.0); matchPattern(value, m_ConstantFloat(&number))) {
    if (!number.isFiniteNonZero())
      return {kUnbounded, kUnbounded, !number.isZero()};
    int spare = llvm::countr_zero(number.bitcastToAPInt().getZExtValue());
    int least = ilogb(number);
    return {least, std::min(least, least - 23 + spare), /*isNonzero=*/true};
  }
  Operation *op = value.getDefiningOp();
  if (isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(op))
    return {0, 0};
  if (isa_and_present<arith::ExtFOp>(op) &&
      flagsOf(op) == arith::FastMathFlags::none) {
    int least = Format::of(op->getOperand(0).getType())->leastExponent();
    return {least, least};
  }
  return {};
}

void Chain::require(Value value, int least, bool isNonzero) {
  Floor floor = floorOf(value);
  if (floor.least >= least && floor.isNonzero >= isNonzero)
    return;
  floor.least = std::max(floor.least, least);
  floor.quantum = std::max(floor.quantum, floor.least - 23);
  floor.isNonzero |= isNonzero;
  floors[value] = tests[value] = floor;
}

/// Shares the bound between the factors, but asks nothing more of one that is
/// known well enough.
void Chain::requireProduct(Value a, Value b, int least) {
  if (matchPattern(b, m_Constant()) || floorOf(b).least > floorOf(a).least)
    std::swap(a, b);
  require(a, matchPattern(a, m_Constant()) ? kLeastNormal : least / 2);
  require(b, std::max(least - floorOf(a).least, kLeastNormal));
}

bool Chain::absorbs(Value addend) {
  if (loop && loop.isDefinedOutsideOfLoop(addend) &&
      !matchPattern(addend, m_Constant()))
    require(addend, kLeastAbsorbing, /*isNonzero=*/true);
  Floor floor = floorOf(addend);
  return floor.isNonzero && floor.least >= kLeastAbsorbing;
}

Chain::Floor Chain::addSum(Operation *op) {
  for (Value addend : op->getOperands())
    if (absorbs(addend)) {
      int least = floorOf(addend).least - 24;
      return {least, least};
    }
  int quantum = kUnbounded;
  for (Value addend : op->getOperands()) {
    if (floorOf(addend).quantum < kLeastNormal)
      require(addend, kLeastSafeTerm);
    quantum = std::min(quantum, floorOf(addend).quantum);
  }
  return {quantum, quantum};
}

Chain::Floor Chain::addProduct(Operation *op) {
  Value a = op->getOperand(0), b = op->getOperand(1);
  Operation *sum = op->hasOneUse() ? *op->user_begin() : nullptr;
  if (isa_and_present<arith::AddFOp, arith::SubFOp>(sum) &&
      absorbs(sum->getOperand(sum->getOperand(0) == op->getResult(0)))) {
    require(a, kLeastNormal), require(b, kLeastNormal);
    return {};
  }
  // Where it is cheap, enough for a sum to need no test of the product.
  auto isTinyConstant = [&](Value x) {
    return matchPattern(x, m_Constant()) &&
           floorOf(x).least < kLeastSafeTerm / 2;
  };
  if (std::min(floorOf(a).least, floorOf(b).least) < kLeastNormal ||
      floorOf(a).least + floorOf(b).least < kLeastNormal)
    requireProduct(a, b,
                   isTinyConstant(a) || isTinyConstant(b) ? kLeastNormal
                                                          : kLeastSafeTerm);
  Floor x = floorOf(a), y = floorOf(b);
  int least = std::min(x.least + y.least, kUnbounded);
  return {least, std::clamp(x.quantum + y.quantum, least - 23, least)};
}

Chain::Floor Chain::addFma(math::FmaOp op) {
  Value a = op.getA(), b = op.getB(), c = op.getC();
  require(a, kLeastNormal), require(b, kLeastNormal);
  if (absorbs(c)) {
    // A product that can cancel the addend has 48 bits.
    int least = floorOf(c).least - 49;
    return {least, least};
  }
  if (floorOf(a).quantum + floorOf(b).quantum < kLeastNormal)
    requireProduct(a, b, 2 * kLeastSafeFactor);
  if (floorOf(c).quantum < kLeastNormal)
    require(c, kLeastSafeTerm);
  int quantum =
      std::min(floorOf(a).quantum + floorOf(b).quantum, floorOf(c).quantum);
  return {quantum, quantum};
}

/// One test of a scale serves a whole block, whose elements then need none.
std::optional<Chain::Floor> Chain::addScaling(arith::ScalingExtFOp op) {
  const Format &format = *Format::of(op.getIn().getType());
  if (!isa<Float8E8M0FNUType>(op.getScale().getType()) || format.width() > 8 ||
      format.isWideRange() || !rule.target.hasIeeeArithmetic() ||
      flagsOf(op) != arith::FastMathFlags::none)
    return std::nullopt;
  natives.push_back(op);
  int &least = leastScales.try_emplace(op.getScale(), INT_MIN).first->second;
  least = std::max(least, kLeastSafeFactor - format.leastExponent());
  return Floor{kLeastSafeFactor, kLeastSafeFactor};
}

/// A subnormal and zero compare alike with any normal number.
bool Chain::isSafe(arith::CmpFOp op) const {
  Floor a = floorOf(op.getLhs()), b = floorOf(op.getRhs());
  auto isNormal = [](Floor x) { return x.least >= kLeastNormal; };
  return (isNormal(a) && (a.isNonzero || isNormal(b))) ||
         (isNormal(b) && b.isNonzero);
}

void Chain::add(Operation *op) {
  Value result = op->getNumResults() == 1 ? op->getResult(0) : nullptr;
  std::optional<Floor> floor;
  if (auto comparison = dyn_cast<arith::CmpFOp>(op)) {
    if (rule.mayLose(op) && isSafe(comparison))
      natives.push_back(op);
  } else if (!result || !result.getType().isF32()) {
    return;
  } else if (isa<arith::NegFOp>(op)) {
    floor = floorOf(op->getOperand(0));
  } else if (auto scaling = dyn_cast<arith::ScalingExtFOp>(op)) {
    floor = addScaling(scaling);
  } else if (auto choice = dyn_cast<arith::SelectOp>(op)) {
    Floor a = floorOf(choice.getTrueValue()),
          b = floorOf(choice.getFalseValue());
    floor = {std::min(a.least, b.least), std::min(a.quantum, b.quantum)};
  } else if (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, math::FmaOp>(
                 op) &&
             rule.needsCare(op)) {
    natives.push_back(op);
    needsFusedFma |= rule.mayRoundTwice(op);
    if (rule.mayLose(op))
      floor = isa<math::FmaOp>(op)     ? addFma(cast<math::FmaOp>(op))
              : isa<arith::MulFOp>(op) ? addProduct(op)
                                       : addSum(op);
  }
  if (floor)
    floors[result] = *floor;
}

bool Chain::holdsForEveryTrip() {
  if (!llvm::all_of(tests.keys(), [&](Value value) {
        return loop.isDefinedOutsideOfLoop(value);
      }))
    return false;
  if (llvm::none_of(natives, [&](Operation *op) { return rule.mayLose(op); }))
    return true;
  for (auto [first, next] :
       llvm::zip_equal(loop.getInitArgs(), loop.getYieldedValues())) {
    if (!first.getType().isF32())
      continue;
    if (floorOf(next).least < kLeastNormal)
      return false;
    require(first, kLeastNormal);
  }
  return true;
}

Bool Chain::emitSuspicion(Emitter &e) const {
  Bool isSuspect = needsFusedFma ? !fmaRoundsOnce(e) : Bool(false);
  for (auto [value, floor] : tests) {
    isSuspect = isSuspect | isBelow(e, value, floor.least);
    if (floor.isNonzero)
      isSuspect = isSuspect | (bitsOf(e, value) << 1 == 0);
  }
  for (auto [scale, least] : leastScales)
    isSuspect =
        isSuspect | !unsignedLess(bitsOf(e, scale) - (least + kScaleBias),
                                  kGreatestNativeScale - least + 1);
  return isSuspect;
}

} // namespace mlir::spirv_ext
