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
  Value next = arith::AddIOp::create(b, rewritten.getAfterArguments().front(),
                                     loop.getStep());
  yield->insertOperands(0, next);
  loop.replaceAllUsesWith(rewritten.getResults().drop_front());
  loop.erase();
}

} // namespace mlir::spirv_ext
