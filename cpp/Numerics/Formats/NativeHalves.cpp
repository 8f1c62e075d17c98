#include "Numerics/Formats/NativeHalves.h"

#include "Dialect/Program.h"

namespace mlir::spirv_ext {

static Value keepingSubnormals(Operation *instruction) {
  instruction->setAttr(kSubnormalsNote,
                       UnitAttr::get(instruction->getContext()));
  return instruction->getResult(0);
}

Value lowHalfOf(Int word, Type type) {
  Emitter &e = *word.emitter;
  Value pair =
      spirv::BitcastOp::create(e, VectorType::get(2, type), word.value);
  return spirv::CompositeExtractOp::create(e, pair, int32_t(0));
}

Int inBothHalves(Emitter &e, Value half) {
  Value pair = spirv::CompositeConstructOp::create(
      e, VectorType::get(2, half.getType()), ValueRange{half, half});
  return {e, spirv::BitcastOp::create(e, e.getI32Type(), pair)};
}

Value NativeHalves::toDevice(Value value) {
  Value known = made.lookup(value);
  return known ? known : lowHalfOf(bitsOf(e, value), e.getF16Type());
}

Value NativeHalves::compute(Operator op, Value a, Value b,
                            const Policy &policy) {
  a = toDevice(a), b = toDevice(b);
  Operation *instruction = op == Operator::Add ? spirv::FAddOp::create(e, a, b)
                           : op == Operator::Subtract
                               ? spirv::FSubOp::create(e, a, b).getOperation()
                               : spirv::FMulOp::create(e, a, b).getOperation();
  if (policy.flags != arith::FastMathFlags::none)
    instruction->setAttr(kFlagsAttr,
                         e.getAttr<arith::FastMathFlagsAttr>(policy.flags));
  Value half = keepingSubnormals(instruction);
  Value ours = fromBits(e, inBothHalves(e, half), half.getType());
  made[ours] = half;
  return ours;
}

/// Whether `value` is some bits of a loaded word, and so no constant.
static bool isLoaded(Value value) {
  Operation *op = value.getDefiningOp();
  while (isa_and_present<arith::BitcastOp, arith::TruncIOp, arith::ShRUIOp,
                         spirv::CompositeExtractOp, spirv::UConvertOp>(op))
    op = op->getOperand(0).getDefiningOp();
  return isa_and_present<spirv::LoadOp>(op);
}

Real NativeHalves::widen(Value value) {
  Int word = bitsOf(e, value);
  // NVIDIA's driver can crash as it folds the conversion of a constant.
  if (!isLoaded(value))
    word = word & opaqueOnes(e);
  return {e, keepingSubnormals(spirv::FConvertOp::create(
                 e, e.getF32Type(), lowHalfOf(word, e.getF16Type())))};
}

Value NativeHalves::narrow(Real value) {
  Int word = inBothHalves(e, keepingSubnormals(spirv::FConvertOp::create(
                                 e, e.getF16Type(), value.value)));
  // NVIDIA's driver drops a conversion that it sees undone, rounding and all.
  // It sees through bitcasts, but not through this.
  return fromBits(e, word & (word >> 16), e.getF16Type());
}

} // namespace mlir::spirv_ext
