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

static bool isSameValue(Value a, Value b) {
  Attribute first, second;
  return a == b || (matchPattern(a, m_Constant(&first)) &&
                    matchPattern(b, m_Constant(&second)) && first == second);
}

void simplifyLoops(spirv::ModuleOp module) {
  module.walk<WalkOrder::PreOrder>([](spirv::LoopOp loop) {
    auto entry = cast<spirv::BranchOp>(loop.getEntryBlock()->getTerminator());
    Block *header = loop.getHeaderBlock(), *body = loop.getContinueBlock();
    auto back = cast<spirv::BranchOp>(body->getTerminator());
    for (unsigned i = header->getNumArguments(); i-- > 0;)
      if (isSameValue(entry.getOperand(i), back.getOperand(i))) {
        header->getArgument(i).replaceAllUsesWith(entry.getOperand(i));
        header->eraseArgument(i);
        entry->eraseOperand(i);
        back->eraseOperand(i);
      }
    Block *latch = body->splitBlock(back);
    auto builder = OpBuilder::atBlockEnd(body);
    spirv::BranchOp::create(builder, loop.getLoc(), latch);
  });
}

void rewriteSwitches(Operation *root) {
  SmallVector<cf::SwitchOp> switches;
  root->walk([&](cf::SwitchOp op) { switches.push_back(op); });
  for (cf::SwitchOp op : switches) {
    ImplicitLocOpBuilder b(op.getLoc(), op);
    for (auto [number, destination] :
         llvm::enumerate(op.getCaseDestinations())) {
      Value label = arith::ConstantOp::create(
          b, op.getCaseValues()->getValues<IntegerAttr>()[number]);
      Value matches = arith::CmpIOp::create(b, arith::CmpIPredicate::eq,
                                            op.getFlag(), label);
      Block *test = op->getBlock(), *rest = test->splitBlock(op);
      b.setInsertionPointToEnd(test);
      cf::CondBranchOp::create(b, matches, destination,
                               op.getCaseOperands(number), rest, ValueRange());
      b.setInsertionPoint(op);
    }
    cf::BranchOp::create(b, op.getDefaultDestination(),
                         op.getDefaultOperands());
    op.erase();
  }
}

void castBranchOperands(Operation *root) {
  root->walk([](BranchOpInterface branch) {
    ImplicitLocOpBuilder b(branch.getLoc(), branch);
    for (OpOperand &operand : branch->getOpOperands())
      if (std::optional<BlockArgument> argument =
              branch.getSuccessorBlockArgument(operand.getOperandNumber());
          argument && argument->getType() != operand.get().getType())
        operand.set(UnrealizedConversionCastOp::create(b, argument->getType(),
                                                       operand.get())
                        .getResult(0));
  });
}

} // namespace mlir::spirv_ext
