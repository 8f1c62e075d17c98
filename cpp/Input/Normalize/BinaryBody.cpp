#include "Input/Normalize/BinaryBody.h"

#include "Numerics/Formats/Format.h"

namespace mlir::spirv_ext {

BinaryBody::BinaryBody(Block &block, SumOptions sums)
    : body(&block), total(elementType()) {
  Operation *only = block.back().getOperand(0).getDefiningOp();
  if (block.getOperations().size() != 2 || only != &block.front() ||
      only->getNumOperands() != 2 ||
      !llvm::all_of(block.getArguments(), [&](Value argument) {
        return llvm::is_contained(only->getOperands(), argument);
      }))
    return;
  step = only;
  if (sums.accumulateInF32 && Format::ofSmall(total) &&
      isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(step))
    total = Float32Type::get(total.getContext());
  if (isa<arith::AddFOp, arith::MulFOp>(step)) {
    // A format without a sign has no zero to begin a block with.
    const Format *format = Format::of(total);
    isForTree = format && format->isSigned() &&
                ((sums.followTree && isa<arith::AddFOp>(step)) ||
                 hasAll(flagsOf(step), arith::FastMathFlags::reassoc));
    return;
  }
  isForTree = isa<arith::AddIOp, arith::MulIOp, arith::AndIOp, arith::OrIOp,
                  arith::XOrIOp, arith::MaxSIOp, arith::MinSIOp, arith::MaxUIOp,
                  arith::MinUIOp, arith::MaximumFOp, arith::MinimumFOp,
                  arith::MaxNumFOp, arith::MinNumFOp>(step);
}

Value BinaryBody::toTotal(TensorBuilder &b, Value element) const {
  return total == elementType() ? element
                                : arith::ExtFOp::create(b, total, element);
}

Value BinaryBody::toElement(TensorBuilder &b, Value sum) const {
  return total == elementType()
             ? sum
             : arith::TruncFOp::create(b, elementType(), sum);
}

Value BinaryBody::combine(TensorBuilder &b, Value first, Value second) const {
  Value result = b.call(*body, {first, second});
  if (!step)
    return result;
  result.setType(total);
  // In another order, a part of the terms may overflow where the chain does
  // not.
  if (isForTree && isa<arith::AddIOp, arith::MulIOp>(step))
    result.getDefiningOp()->setAttr("overflowFlags",
                                    b.getAttr<arith::IntegerOverflowFlagsAttr>(
                                        arith::IntegerOverflowFlags::none));
  return result;
}

Value BinaryBody::beginBlock(TensorBuilder &b, Value term) const {
  // Only an infinity can change, in a format that may saturate.
  const Format *format = Format::ofSmall(total);
  if (!isa_and_present<arith::AddFOp>(step) || !format ||
      !format->hasInfinity() || format->width() > 8)
    return term;
  return combine(b, fromBits(b, format->signMask(), total), term);
}

std::optional<arith::AtomicRMWKind> BinaryBody::atomicKind() const {
  using Kind = arith::AtomicRMWKind;
  if (!step || !total.isInteger(32))
    return std::nullopt;
  return llvm::StringSwitch<std::optional<Kind>>(step->getName().getStringRef())
      .Case("arith.addi", Kind::addi)
      .Case("arith.andi", Kind::andi)
      .Case("arith.ori", Kind::ori)
      .Case("arith.maxsi", Kind::maxs)
      .Case("arith.minsi", Kind::mins)
      .Case("arith.maxui", Kind::maxu)
      .Case("arith.minui", Kind::minu)
      .Default(std::nullopt);
}

int64_t BinaryBody::copiesAllowed() const {
  int64_t ops = 0;
  body->walk([&](Operation *) { ++ops; });
  return isForTree ? 32 : ops <= 16 ? 8 : 1;
}

} // namespace mlir::spirv_ext
