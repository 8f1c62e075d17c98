#include "Numerics/Subnormals.h"

#include "Numerics/Formats/BitOps.h"

namespace mlir::spirv_ext {

using Flags = arith::FastMathFlags;

static bool isOpenF32(Operation *op) {
  return getElementTypeOrSelf(op->getOperand(0)).isF32() && !isNative(op);
}

static bool isStrictFma(Operation *op) {
  return isa<math::FmaOp>(op) && isOpenF32(op) &&
         !bitEnumContainsAny(flagsOf(op), Flags::contract | Flags::afn);
}

bool SubnormalRule::mustKeep(Operation *op) const {
  return mode == Denormals::Exact ||
         (mode == Denormals::Preserve && flagsOf(op) == Flags::none);
}

bool SubnormalRule::mayLose(Operation *op) const {
  if (isStrictFma(op) || isa<arith::CmpFOp>(op) || isApproximateExtremum(op))
    return isOpenF32(op) && mustKeep(op) && !target.keepsSubnormalsInFma();
  return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op) &&
         isOpenF32(op) && mustKeep(op) && !target.keepsSubnormalsInBasicOps();
}

bool SubnormalRule::mayRoundTwice(Operation *op) const {
  return isStrictFma(op) && !target.isOpenCL();
}

Int nonzeroMagnitude(Emitter &e, Value x) { return (bitsOf(e, x) << 1) - 1; }

Bool isBelow(Emitter &e, Value x, int exponent) {
  if (APFloat known(0.0); matchPattern(x, m_ConstantFloat(&known)))
    return known.isFiniteNonZero() && ilogb(known) < exponent;
  return unsignedLess(nonzeroMagnitude(e, x),
                      int32_t((uint32_t(exponent + 127) << 24) - 1));
}

Bool fmaRoundsOnce(Emitter &e) {
  // The square is a tie, which only the addend breaks. The mask keeps the
  // driver from computing this in the instruction's place.
  Real x = real(opaqueOnes(e) & bits(1 + 0x1p-12));
  return bits(native<math::FmaOp>(x, x, 0x1p-30)) ==
         bits(1 + 0x1p-11 + 0x1p-23);
}

} // namespace mlir::spirv_ext
