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

static void carryAsInteger(BlockArgument argument, spirv::LoopOp loop) {
  Block *block = argument.getOwner();
  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  Type word = b.getI32Type();
  Value zero = spirv::ConstantOp::getZero(word, b.getLoc(), b);
  Value one = spirv::ConstantOp::getOne(word, b.getLoc(), b);
  for (BlockOperand &edge : block->getUses()) {
    auto branch = cast<BranchOpInterface>(edge.getOwner());
    OpOperand &passed = branch->getOpOperand(
        branch.getSuccessorOperands(edge.getOperandNumber())
            .getOperandIndex(argument.getArgNumber()));
    // The entry block of a loop may hold nothing but its branch.
    b.setInsertionPoint(branch->getBlock()->isEntryBlock()
                            ? loop.getOperation()
                            : branch.getOperation());
    passed.set(spirv::SelectOp::create(b, passed.get(), one, zero));
  }
  argument.setType(word);
  b.setInsertionPointToStart(block);
  auto test = spirv::INotEqualOp::create(b, argument, zero);
  argument.replaceAllUsesExcept(test, test);
}

void simplifyLoops(spirv::ModuleOp module) {
  module.walk([](spirv::LoopOp loop) {
    for (Block &block : loop.getBody())
      for (BlockArgument argument : block.getArguments())
        if (argument.getType().isInteger(1))
          carryAsInteger(argument, loop);
    Block *body = loop.getContinueBlock();
    Block *latch = body->splitBlock(body->getTerminator());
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
