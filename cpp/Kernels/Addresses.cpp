#include "Kernels/Addresses.h"

#include "Support/Limits.h"

namespace mlir::spirv_ext {

/// The first value of an argument of an `scf.for`, and what each trip adds to
/// it. Nothing if a trip does anything else to it.
static std::optional<std::pair<Value, Value>> progression(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument)
    return std::nullopt;
  auto loop =
      dyn_cast_if_present<scf::ForOp>(argument.getOwner()->getParentOp());
  if (!loop)
    return std::nullopt;
  // While its memrefs are being split, a loop has its old arguments first.
  ValueRange inits = loop.getInitArgs(), all = loop.getBody()->getArguments();
  ValueRange next = loop.getBody()->getTerminator()->getOperands();
  int64_t number = int64_t(argument.getArgNumber() + inits.size()) - all.size();
  if (number == -1)
    return {{loop.getLowerBound(), loop.getStep()}};
  if (number < 0 || next.size() != inits.size())
    return std::nullopt;
  auto sum = next[number].getDefiningOp<arith::AddIOp>();
  if (!sum || !llvm::is_contained(sum.getOperands(), value))
    return std::nullopt;
  return {{inits[number], sum.getOperand(sum.getLhs() == value)}};
}

unsigned Addresses::knownZeros(Int index) {
  return index.value ? knownZeros(index.value, 0)
                     : llvm::countr_zero(uint32_t(index.literal));
}

unsigned Addresses::knownZeros(Value value, int depth) {
  APInt constant;
  if (matchPattern(value, m_ConstantInt(&constant)))
    return std::min(constant.countr_zero(), 32u);
  if (depth > kMaxNesting)
    return zeros.lookup(value);
  // The 0 is also the answer for a value that depends on itself.
  if (auto [known, isNew] = zeros.try_emplace(value, 0); !isNew)
    return known->second;
  auto of = [&](Value value) { return knownZeros(value, depth + 1); };
  Operation *op = value.getDefiningOp();
  auto shift = [&](unsigned otherwise) -> unsigned {
    return matchPattern(op->getOperand(1), m_ConstantInt(&constant))
               ? constant.getLimitedValue(32)
               : otherwise;
  };

  unsigned count = 0;
  if (auto terms = progression(value))
    count = std::min(of(terms->first), of(terms->second));
  else if (!op)
    count = 0;
  else if (isa<arith::IndexCastOp, arith::IndexCastUIOp, arith::ExtUIOp,
               arith::ExtSIOp, arith::TruncIOp>(op))
    count = of(op->getOperand(0));
  else if (isa<arith::MulIOp>(op))
    count = of(op->getOperand(0)) + of(op->getOperand(1));
  else if (isa<arith::AndIOp>(op))
    count = std::max(of(op->getOperand(0)), of(op->getOperand(1)));
  else if (isa<arith::AddIOp, arith::SubIOp, arith::OrIOp, arith::XOrIOp,
               arith::RemUIOp, arith::RemSIOp, arith::MinUIOp, arith::MinSIOp,
               arith::MaxUIOp, arith::MaxSIOp, arith::SelectOp>(op))
    count =
        std::min(of(op->getOperands().end()[-2]), of(op->getOperands().back()));
  else if (isa<arith::ShLIOp>(op))
    count = of(op->getOperand(0)) + shift(0);
  else if (isa<arith::ShRUIOp>(op))
    count = std::max(of(op->getOperand(0)), shift(32)) - shift(32);
  return zeros[value] = std::min(count, 32u);
}

/// The terms say nothing of the quotient once their sum has wrapped around,
/// which the user's integers may do, but not `index`.
std::optional<Int> Addresses::divideTerms(Emitter &e, Value index,
                                          int64_t divisor, bool mayWrap,
                                          int depth) const {
  if (bitWidth(index.getType()) != 32)
    return std::nullopt;
  APInt constant;
  if (matchPattern(index, m_ConstantInt(&constant)))
    return constant.srem(divisor) == 0
               ? std::optional<Int>(constant.getSExtValue() / divisor)
               : std::nullopt;
  Operation *op = index.getDefiningOp();
  if (depth > 8 || !op)
    return std::nullopt;
  auto part = [&](unsigned i) {
    return divideTerms(e, op->getOperand(i), divisor, mayWrap, depth + 1);
  };
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op)) {
    mayWrap |= !isGenerated && index.getType().isIndex();
    return part(0);
  }
  auto flags = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op);
  if (!flags || (mayWrap && !flags.hasNoSignedWrap()))
    return std::nullopt;
  if (isa<arith::MulIOp>(op))
    if (std::optional<Int> factor = part(1))
      return resize({e, op->getOperand(0)}, 32) * *factor;
  if (isa<arith::AddIOp>(op))
    if (std::optional<Int> a = part(0), b = part(1); a && b)
      return *a + *b;
  return std::nullopt;
}

Int Addresses::divide(Int index, int64_t divisor) const {
  if (index.value && divisor > 1)
    if (std::optional<Int> quotient = divideTerms(
            *index.emitter, index.value, divisor, /*mayWrap=*/false, 0))
      return *quotient;
  return index / divisor;
}

} // namespace mlir::spirv_ext
