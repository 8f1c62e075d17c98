#include "Input/Attention/Formulas.h"

#include "Numerics/Math/Functions.h"

namespace mlir::spirv_ext::attention {

using Predicate = arith::CmpFPredicate;

Real widen(Emitter &e, Value value) {
  return {e, value.getType().isF32()
                 ? value
                 : arith::ExtFOp::create(e, e.getF32Type(), value)};
}

Real scoreOf(Real product, Real scale, Value bias, Bool isIncluded) {
  Real score = product * scale;
  if (bias)
    score = score + widen(*product.emitter, bias);
  return select(isIncluded, score, -INFINITY);
}

Real larger(Real a, Real b) {
  Emitter &e = *b.emitter;
  return {e, arith::MaximumFOp::create(e, emit(e, a), b.value)};
}

Real weightOf(Real score, Real peak, bool isExpanded) {
  Emitter &e = *score.emitter;
  // The device's own difference will do: e to a tiny power is 1 either way.
  Real power = native<arith::SubFOp>(
      score, select(bits(peak) == bits(-INFINITY), 0.0, peak));
  // This bound lies below the least weight, and keeps `exp` on its short path.
  constexpr double kLeastPower = kLeastWeight * 0.75;
  power =
      select(compare(Predicate::OLT, power, kLeastPower), kLeastPower, power);
  Real weight = isExpanded ? functions::moderateExp(power)
                           : Real(e, math::ExpOp::create(e, power.value));
  return select(compare(Predicate::OLT, weight, std::ldexp(1, kLeastWeight)),
                0.0, weight);
}

Value averageOf(Real sum, Real total, Type type) {
  Emitter &e = *sum.emitter;
  // The sign of a zero would depend on how many keys were left out.
  sum = select(bits(sum) == bits(-0.0), 0.0, sum);
  total = select(bits(total) << 1 == 0, 1.0, total);
  Value average = arith::DivFOp::create(e, sum.value, total.value);
  return type.isF32() ? average : arith::TruncFOp::create(e, type, average);
}

Real logSumOf(Real peak, Real total) {
  Emitter &e = *total.emitter;
  return peak + Real(e, math::LogOp::create(e, total.value));
}

} // namespace mlir::spirv_ext::attention
