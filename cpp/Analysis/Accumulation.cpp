#include "Analysis/Accumulation.h"

#include "Dialect/Program.h"
#include "Emit/ToArith.h"
#include "Numerics/Formats/Format.h"
#include "mlir/Dialect/GPU/Utils/GPUUtils.h"

namespace mlir::spirv_ext {

using Kind = gpu::AllReduceOperation;

std::optional<Accumulation> Accumulation::of(linalg::LinalgOp op,
                                             unsigned result) {
  if (op.getNumReductionLoops() == 0)
    return std::nullopt;
  BlockArgument total = op.getRegionOutputArgs()[result];
  Operation *step =
      op.getBlock()->getTerminator()->getOperand(result).getDefiningOp();
  if (!step || !total.hasOneUse() || *total.user_begin() != step ||
      !step->hasOneUse() || step->getNumRegions() != 0 ||
      step->getNumResults() != 1)
    return std::nullopt;
  return Accumulation{step, total};
}

std::optional<Accumulation> Accumulation::ofOnlyResult(linalg::LinalgOp op) {
  return op->getNumResults() == 1 && !holdsAssertion(op) ? of(op, 0)
                                                         : std::nullopt;
}

Values Accumulation::terms() const {
  Values others(step->getOperands());
  llvm::erase(others, total);
  return others;
}

SmallVector<Operation *> Accumulation::opsFromProduct() const {
  if (auto fused = dyn_cast<math::FmaOp>(step); fused && fused.getC() == total)
    return {step};
  if (step->getNumOperands() != 2)
    return {};
  SmallVector<Operation *> ops = {step};
  for (Value term = terms().front();
       term.getParentBlock() == step->getBlock() && term.getDefiningOp();
       term = ops.front()->getOperand(0)) {
    ops.insert(ops.begin(), term.getDefiningOp());
    if (isa<arith::MulFOp, arith::MulIOp>(ops.front()))
      return ops;
    if (!isa<CastOpInterface>(ops.front()) ||
        ops.front()->getNumOperands() != 1)
      break;
  }
  return {};
}

std::optional<Kind> Accumulation::kind() const {
  static const llvm::StringMap<Kind> kKinds = {
      {"arith.addf", Kind::ADD},          {"arith.addi", Kind::ADD},
      {"arith.mulf", Kind::MUL},          {"arith.muli", Kind::MUL},
      {"arith.andi", Kind::AND},          {"arith.ori", Kind::OR},
      {"arith.xori", Kind::XOR},          {"arith.maxsi", Kind::MAXSI},
      {"arith.minsi", Kind::MINSI},       {"arith.maxui", Kind::MAXUI},
      {"arith.minui", Kind::MINUI},       {"arith.maximumf", Kind::MAXIMUMF},
      {"arith.minimumf", Kind::MINIMUMF}, {"arith.maxnumf", Kind::MAXNUMF},
      {"arith.minnumf", Kind::MINNUMF},   {"math.fma", Kind::ADD}};
  auto kind = kKinds.find(step->getName().getStringRef());
  if (kind == kKinds.end() || total.getType().isIndex() ||
      (isa<math::FmaOp>(step) && step->getOperand(2) != total))
    return std::nullopt;
  // An unsigned float has no zero to start a partial sum from.
  const Format *format = Format::of(total.getType());
  if (mayChangeInitial() && !(format && format->isSigned()))
    return std::nullopt;
  return kind->second;
}

bool Accumulation::mayChangeInitial() const {
  return isa<arith::AddFOp, arith::MulFOp, math::FmaOp>(step);
}

bool Accumulation::isFloatSum() const {
  return mayChangeInitial() && kind() == Kind::ADD;
}

bool Accumulation::isOrderFree() const {
  return kind() && (!mayChangeInitial() ||
                    hasAll(flagsOf(step), arith::FastMathFlags::reassoc));
}

Value Accumulation::combine(Emitter &e, Value earlier, Value later) const {
  return emitCombination(e, gpu::convertReductionKind(*kind()), earlier, later,
                         e.getAttr<arith::FastMathFlagsAttr>(flagsOf(step)));
}

Value Accumulation::identity(Emitter &e) const {
  Type type = total.getType();
  const Format *format = Format::of(type);
  if (kind() != Kind::ADD && kind() != Kind::MUL && kind() != Kind::XOR)
    return nullptr;
  if (!format)
    return e.constant(e.getIntegerAttr(type, kind() == Kind::MUL));
  const llvm::fltSemantics &semantics =
      cast<FloatType>(type).getFloatSemantics();
  return e.constant(e.getFloatAttr(
      type, kind() == Kind::MUL
                ? APFloat::getOne(semantics)
                : APFloat::getZero(semantics, format->hasNegativeZero())));
}

} // namespace mlir::spirv_ext
