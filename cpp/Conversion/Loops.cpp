#include "Conversion/Conversion.h"

namespace mlir::spirv_ext {

void rewriteAsWhile(scf::ForOp loop) {
  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  SmallVector<Value> initial = {loop.getLowerBound()};
  llvm::append_range(initial, loop.getInitArgs());
  auto test = [&](OpBuilder &b, Location loc, ValueRange state) {
    auto less = loop.getUnsignedCmp() ? arith::CmpIPredicate::ult
                                      : arith::CmpIPredicate::slt;
    scf::ConditionOp::create(b, loc,
                             arith::CmpIOp::create(b, loc, less, state.front(),
                                                   loop.getUpperBound()),
                             state);
  };
  auto rewritten =
      scf::WhileOp::create(b, ValueRange(initial).getTypes(), initial, test,
                           /*afterBuilder=*/nullptr);
  rewritten.getAfter().takeBody(loop.getRegion());

  scf::YieldOp yield = rewritten.getYieldOp();
  b.setInsertionPoint(yield);
  Value counter = rewritten.getAfterArguments().front(),
        end = loop.getUpperBound();
  Value next = arith::AddIOp::create(b, counter, loop.getStep());
  // A step past the end could wrap around.
  if (!matchPattern(loop.getStep(), m_One()))
    next = arith::SelectOp::create(
        b,
        arith::CmpIOp::create(b, arith::CmpIPredicate::ult, loop.getStep(),
                              arith::SubIOp::create(b, end, counter)),
        next, end);
  yield->insertOperands(0, next);
  loop.replaceAllUsesWith(rewritten.getResults().drop_front());
  loop.erase();
}

} // namespace mlir::spirv_ext
