#include "Analysis/NumberRange.h"

#include "Emit/Emitter.h"
#include "Numerics/Formats/Format.h"
#include "Shapes/Traits.h"

namespace mlir::spirv_ext {

constexpr int kMaxDepth = 16;
constexpr NumberRange kZero = {0, 1000, -1000, /*isSigned=*/false};

static NumberRange ofIntegers(int digits, bool isSigned) {
  return {digits, 0, digits + isSigned, isSigned};
}

static NumberRange ofType(Type type) {
  if (const Format *format = Format::of(type))
    return {format->mantissaBits + 1, format->leastExponent(),
            format->maxExponent() + 1};
  return ofIntegers(bitWidth(type), /*isSigned=*/true);
}

static NumberRange either(NumberRange a, NumberRange b) {
  return {std::max(a.digits, b.digits), std::min(a.least, b.least),
          std::max(a.greatest, b.greatest), a.isSigned || b.isSigned};
}

/// Rounding adds no digits, but overflow may give the type's largest value.
static NumberRange roundedTo(Type type, NumberRange exact) {
  NumberRange whole = ofType(type);
  if (exact.digits > whole.digits || !Format::of(type)->isSigned() ||
      (exact.greatest > whole.greatest && bitWidth(type) < 16))
    return whole;
  return {exact.digits, std::max(exact.least, whole.least),
          std::min(exact.greatest, whole.greatest)};
}

NumberRange NumberRange::times(NumberRange other) const {
  // A power of two adds no digit.
  return {digits + other.digits - (digits == 1 || other.digits == 1),
          least + other.least, greatest + other.greatest};
}

static NumberRange rangeOf(Value value, int depth) {
  Type type = value.getType();
  if (depth == kMaxDepth)
    return ofType(type);
  auto of = [&](Value source) { return rangeOf(source, depth + 1); };
  Operation *op = value.getDefiningOp();
  if (!op) {
    auto structured =
        dyn_cast<linalg::LinalgOp>(value.getParentBlock()->getParentOp());
    OpOperand *operand =
        structured ? structured.getMatchingOpOperand(cast<BlockArgument>(value))
                   : nullptr;
    return operand && structured.isDpsInput(operand) ? of(operand->get())
                                                     : ofType(type);
  }
  if (matchPattern(value, m_AnyZeroFloat()) || matchPattern(value, m_Zero()))
    return kZero;
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return isReduction(op)
               ? ofType(type)
               : of(structured.getBlock()->getTerminator()->getOperand(
                     cast<OpResult>(value).getResultNumber()));
  if (isReshape(op) || isa<tensor::ExtractSliceOp, tensor::ExtractOp,
                           tensor::SplatOp, arith::NegFOp>(op))
    return of(op->getOperand(0));
  if (isa<arith::SelectOp>(op))
    return either(of(op->getOperand(1)), of(op->getOperand(2)));
  if (isa<tensor::InsertSliceOp>(op))
    return either(of(op->getOperand(0)), of(op->getOperand(1)));
  if (isa<arith::ExtSIOp, arith::ExtUIOp, arith::SIToFPOp, arith::UIToFPOp>(
          op)) {
    bool isSigned = isa<arith::ExtSIOp, arith::SIToFPOp>(op);
    int width = bitWidth(op->getOperand(0).getType());
    NumberRange whole = ofIntegers(std::max(width - isSigned, 1), isSigned);
    return Format::of(type) ? roundedTo(type, whole) : whole;
  }
  if (isa<arith::ExtFOp>(op))
    return roundedTo(type, of(op->getOperand(0)));
  if (isa<arith::MulFOp>(op))
    return roundedTo(type, of(op->getOperand(0)).times(of(op->getOperand(1))));
  if (isa<arith::ScalingExtFOp>(op))
    return roundedTo(
        type, of(op->getOperand(0))
                  .times(ofType(Float8E8M0FNUType::get(op->getContext()))));
  return ofType(type);
}

NumberRange NumberRange::of(Value value) { return rangeOf(value, 0); }

bool NumberRange::fits(Type type) const {
  const Format *format = Format::of(type);
  if (!format)
    return type.isUnsignedInteger() ? !isSigned && digits <= 8 : digits <= 7;
  // What is normal in f32 is normal in bf16.
  return digits <= format->mantissaBits + 1 &&
         greatest <= format->maxExponent() + 1 &&
         (format->isWideRange() || (least >= format->leastExponent() &&
                                    least + digits > format->minExponent()));
}

} // namespace mlir::spirv_ext
