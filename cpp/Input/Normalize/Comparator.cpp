#include "Input/Normalize/Comparator.h"

namespace mlir::spirv_ext {

/// Left unordered, a NaN would tie with every number. If `body` yields a
/// comparison of floats, this makes it strict, and returns the operand that
/// must be the lower.
static Value rankNaNHighest(Block &body) {
  auto comparison = body.back().getOperand(0).getDefiningOp<arith::CmpFOp>();
  if (!comparison)
    return nullptr;
  using P = arith::CmpFPredicate;
  Value low = comparison.getLhs(), high = comparison.getRhs();
  if (llvm::is_contained({P::OGT, P::OGE, P::UGT, P::UGE},
                         comparison.getPredicate()))
    std::swap(low, high);
  else if (!llvm::is_contained({P::OLT, P::OLE, P::ULT, P::ULE},
                               comparison.getPredicate()))
    return nullptr;
  ImplicitLocOpBuilder b(comparison.getLoc(), &body.back());
  Value isLess = arith::CmpFOp::create(b, P::ULT, low, high);
  Value isNumber = arith::CmpFOp::create(b, P::ORD, low, low);
  body.back().setOperand(0, arith::AndIOp::create(b, isLess, isNumber));
  return low;
}

Comparator::Comparator(Block &body) : body(body) {
  for (unsigned number = 0; 2 * number < body.getNumArguments(); ++number)
    if (!body.getArgument(2 * number).use_empty() ||
        !body.getArgument(2 * number + 1).use_empty())
      used.push_back(number);
  using P = arith::CmpIPredicate;
  Operation *last = body.back().getOperand(0).getDefiningOp();
  auto integers = dyn_cast_if_present<arith::CmpIOp>(last);
  Value low = rankNaNHighest(body);
  isStrict =
      (low || (integers && llvm::is_contained({P::slt, P::sgt, P::ult, P::ugt},
                                              integers.getPredicate()))) &&
      used.size() == 1 &&
      llvm::all_of(last->getOperands(),
                   [&](Value operand) {
                     return llvm::is_contained(body.getArguments(), operand);
                   }) &&
      !llvm::all_equal(last->getOperands());
  if (isStrict && low) {
    floatRanks = FloatRanks::of(low.getType());
    descends = low != body.getArgument(2 * used.front());
  }
}

Bool Comparator::holds(TensorBuilder &b, ValueRange first,
                       ValueRange second) const {
  Values arguments(body.getArguments());
  for (auto [number, x, y] : llvm::zip_equal(used, first, second)) {
    arguments[2 * number] = x;
    arguments[2 * number + 1] = y;
  }
  return {b, b.call(body, arguments)};
}

Bool Comparator::precedes(TensorBuilder &b, ValueRange first,
                          ValueRange second) const {
  if (descends && floatRanks)
    std::swap(first, second);
  if (floatRanks)
    return floatRanks->isBelow({b, first.front()}, {b, second.front()});
  Bool forward = holds(b, first, second);
  return isStrict ? forward : forward & !holds(b, second, first);
}

} // namespace mlir::spirv_ext
