#include "Host/LowerRegions.h"

#include "Emit/Blocks.h"

namespace mlir::spirv_ext {

/// Picks among the cases `[first, last)` of a switch, the default being the
/// last. Halving keeps the nesting shallow.
static SmallVector<Value> lowerCases(scf::IndexSwitchOp op, Value choice,
                                     unsigned first, unsigned last,
                                     RewriterBase &rewriter) {
  if (last - first == 1)
    return spliceBlock(rewriter, first == op.getNumCases()
                                     ? op.getDefaultBlock()
                                     : op.getCaseBlock(first));
  Location loc = op.getLoc();
  unsigned middle = (first + last) / 2;
  Value isLow = arith::CmpIOp::create(
      rewriter, loc, arith::CmpIPredicate::ult, choice,
      arith::ConstantIndexOp::create(rewriter, loc, middle));
  auto branch = scf::IfOp::create(rewriter, loc, op.getResultTypes(), isLow,
                                  /*addThenBlock=*/true, /*addElseBlock=*/true);
  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(rewriter, loc,
                       lowerCases(op, choice, first, middle, rewriter));
  rewriter.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(rewriter, loc,
                       lowerCases(op, choice, middle, last, rewriter));
  return branch.getResults();
}

static void lowerSwitch(scf::IndexSwitchOp op, RewriterBase &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value choice = arith::ConstantIndexOp::create(b, op.getNumCases());
  for (auto [number, written] : llvm::enumerate(op.getCases())) {
    int64_t label = written;
    if (!llvm::isInt<32>(label) && !llvm::isUInt<32>(label))
      continue;
    if (op->getParentOfType<gpu::GPUFuncOp>() ||
        op->getParentOfType<gpu::LaunchOp>())
      label = int32_t(label);
    Value matches =
        arith::CmpIOp::create(b, arith::CmpIPredicate::eq, op.getArg(),
                              arith::ConstantIndexOp::create(b, label));
    choice = arith::SelectOp::create(
        b, matches, arith::ConstantIndexOp::create(b, number), choice);
  }
  rewriter.replaceOp(op,
                     lowerCases(op, choice, 0, op.getNumCases() + 1, rewriter));
}

void lowerBranchOps(Operation *root) {
  IRRewriter rewriter(root->getContext());
  root->walk([&](Operation *op) {
    rewriter.setInsertionPoint(op);
    if (isa<scf::ExecuteRegionOp, memref::AllocaScopeOp>(op))
      rewriter.replaceOp(op, spliceBlock(rewriter, op->getRegion(0).front()));
    else if (auto choice = dyn_cast<scf::IndexSwitchOp>(op))
      lowerSwitch(choice, rewriter);
  });
}

} // namespace mlir::spirv_ext
