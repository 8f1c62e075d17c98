#include "Numerics/Formats/NativeHalves.h"

#include "Dialect/Program.h"

namespace mlir::spirv_ext {

static Value keepingSubnormals(Operation *instruction) {
  instruction->setAttr(kSubnormalsNote,
                       UnitAttr::get(instruction->getContext()));
  return instruction->getResult(0);
}

Value NativeHalves::toDevice(Value value) {
  if (Value known = made.lookup(value))
    return known;
  Value pair = spirv::BitcastOp::create(e, VectorType::get(2, e.getF16Type()),
                                        bitsOf(e, value).value);
  return spirv::CompositeExtractOp::create(e, pair, int32_t(0));
}

Int NativeHalves::twice(Value half) {
  Value pair = spirv::CompositeConstructOp::create(
      e, VectorType::get(2, half.getType()), ValueRange{half, half});
  return {e, spirv::BitcastOp::create(e, e.getI32Type(), pair)};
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
  Value ours = fromBits(e, twice(half), half.getType());
  made[ours] = half;
  return ours;
}

Real NativeHalves::widen(Value value) {
  return {e, keepingSubnormals(spirv::FConvertOp::create(e, e.getF32Type(),
                                                         toDevice(value)))};
}

Value NativeHalves::narrow(Real value) {
  Int word = twice(keepingSubnormals(
      spirv::FConvertOp::create(e, e.getF16Type(), value.value)));
  // NVIDIA's driver drops a conversion that it sees undone, rounding and all.
  // It sees through bitcasts, but not through this.
  return fromBits(e, word & (word >> 16), e.getF16Type());
}

} // namespace mlir::spirv_ext
