#include "Analysis/MatrixUnits.h"

#include "Emit/Emitter.h"

namespace mlir::spirv_ext {

using Cap = spirv::Capability;

constexpr StringLiteral kNotFast =
    "the units sum floats in an order of their own, which needs matmul=fast";

static bool canHold(const Target &target, Type type) {
  return type.isF16()    ? target.allows(Cap::Float16)
         : type.isBF16() ? target.allows(Cap::BFloat16CooperativeMatrixKHR)
                         : type.isInteger(8) && target.allows(Cap::Int8);
}

static UnitChoice choose(const Target &target, ValueRange factors,
                         bool isInteger, function_ref<bool(Units)> suits) {
  ArrayAttr listed = target.limits().getCooperativeMatrixPropertiesKhr();
  if (!listed || !target.hasMatrixUnits())
    return {nullptr, "the target lists none; compile for device.target"};
  auto merit = [](Units units) {
    return std::pair(units.getMSize() * units.getNSize() * units.getKSize(),
                     units.getAType().isF16());
  };
  UnitChoice best{nullptr,
                  "the target lists none that can hold the factors exactly"};
  for (Attribute attribute : listed) {
    auto units = dyn_cast<Units>(attribute);
    if (!units || units.getAccSat() ||
        units.getScope().getValue() != spirv::Scope::Subgroup ||
        units.getCType() != units.getResultType() ||
        !(isInteger ? units.getCType().isInteger(32)
                    : units.getCType().isF32()) ||
        units.getAType() != units.getBType() ||
        units.getAType().isInteger() != isInteger ||
        !canHold(target, units.getAType()))
      continue;
    bool hasPlainShape = llvm::all_of(
        std::array{units.getMSize(), units.getNSize(), units.getKSize()},
        [](uint32_t size) {
          return llvm::isPowerOf2_32(size) && size >= 8 && size <= 32;
        });
    bool holdsFactors = llvm::all_of(factors, [&](Value factor) {
      return NumberRange::of(factor).fits(units.getAType());
    });
    if (hasPlainShape && holdsFactors && suits(units) &&
        (!best.units || merit(units) > merit(best.units)))
      best = {units};
  }
  return best;
}

UnitChoice UnitChoice::of(linalg::LinalgOp op, const Contraction &contraction,
                          const Target &target) {
  ArrayRef<Operation *> step = contraction.step;
  Type total = step.back()->getResult(0).getType();
  if (isa<FloatType>(total) && !op->hasAttr(kFastProductNote))
    return {nullptr, kNotFast};
  if (!(total.isF32() || total.isInteger(32)) ||
      !(isa<math::FmaOp>(step.back()) ||
        (step.size() == 2 && isa<arith::AddFOp, arith::AddIOp>(step.back()))))
    return {nullptr, "it is not a plain sum of products in f32 or i32"};
  return choose(
      target,
      {contraction.sides[0].factor.value, contraction.sides[1].factor.value},
      total.isInteger(), [](Units) { return true; });
}

UnitChoice UnitChoice::of(AttentionOp op, const Target &target) {
  if (!op->hasAttr(kFastProductNote))
    return {nullptr, kNotFast};
  // The scores of one multiplication are the first factor of the next, and the
  // places of a fragment must be numbers that bf16 can hold.
  return choose(target, {op.getQuery(), op.getKey(), op.getValue()},
                /*isInteger=*/false, [&](Units units) {
                  int64_t area = units.getMSize() * units.getNSize();
                  return units.getNSize() == units.getKSize() && area <= 256 &&
                         area >= 2 * target.limits().getSubgroupSize() &&
                         target.allows(Cap::GroupNonUniformArithmetic);
                });
}

} // namespace mlir::spirv_ext
