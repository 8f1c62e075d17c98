#include "Dialect/Dialect.h"
#include "Emit/Blocks.h"
#include "Input/Verify.h"
#include "Kernels/LowerAffine.h"
#include "Shapes/Traits.h"
#include "Support/Passes.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/Transforms/Transforms.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_LOWERTOLOOPS
#include "Support/Passes.h.inc"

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
    if (op->getParentOfType<gpu::GPUFuncOp>())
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

static void lowerCopy(memref::CopyOp op, RewriterBase &rewriter) {
  Location loc = op.getLoc();
  int64_t rank = cast<MemRefType>(op.getSource().getType()).getRank();
  SmallVector<Value> zeros(rank,
                           arith::ConstantIndexOp::create(rewriter, loc, 0));
  SmallVector<Value> ones(rank,
                          arith::ConstantIndexOp::create(rewriter, loc, 1));
  SmallVector<Value> sizes;
  for (int64_t dim = 0; dim < rank; ++dim)
    sizes.push_back(memref::DimOp::create(rewriter, loc, op.getSource(), dim));
  scf::buildLoopNest(rewriter, loc, zeros, sizes, ones,
                     [&](OpBuilder &b, Location, ValueRange at) {
                       Value x =
                           memref::LoadOp::create(b, loc, op.getSource(), at);
                       memref::StoreOp::create(b, loc, x, op.getTarget(), at);
                     });
  rewriter.eraseOp(op);
}

static void lowerParallel(scf::ParallelOp op, RewriterBase &rewriter) {
  auto body = [&](OpBuilder &b, Location, ValueRange indices,
                  ValueRange totals) {
    SmallVector<Value> next = spliceBlock(b, *op.getBody(), indices);
    for (auto [region, total, value] : llvm::zip_equal(
             op.getBody()->getTerminator()->getRegions(), totals, next))
      value = spliceBlock(b, region.front(), {total, value}).front();
    return scf::ValueVector(next.begin(), next.end());
  };
  rewriter.replaceOp(op,
                     scf::buildLoopNest(rewriter, op.getLoc(),
                                        op.getLowerBound(), op.getUpperBound(),
                                        op.getStep(), op.getInitVals(), body)
                         .results);
}

/// Leaves in the body only what depends on the current value.
static void hoistInvariants(memref::GenericAtomicRMWOp atomic) {
  Block *body = &atomic.getAtomicBody().front();
  for (Operation &op : llvm::make_early_inc_range(body->without_terminator()))
    if (op.getNumRegions() == 0 &&
        llvm::none_of(op.getOperands(), [&](Value value) {
          return value.getParentBlock() == body;
        }))
      op.moveBefore(atomic);
}

static void lowerRegionOps(ModuleOp module) {
  IRRewriter rewriter(module.getContext());
  module.walk([&](Operation *op) {
    rewriter.setInsertionPoint(op);
    if (auto region = dyn_cast<scf::ExecuteRegionOp>(op))
      return rewriter.replaceOp(
          op, spliceBlock(rewriter, region.getRegion().front()));
    if (auto scope = dyn_cast<memref::AllocaScopeOp>(op))
      return rewriter.replaceOp(
          op, spliceBlock(rewriter, scope.getBodyRegion().front()));
    if (auto atomic = dyn_cast<memref::GenericAtomicRMWOp>(op))
      return hoistInvariants(atomic);
    if (auto choice = dyn_cast<scf::IndexSwitchOp>(op))
      return lowerSwitch(choice, rewriter);
    if (auto copy = dyn_cast<memref::CopyOp>(op))
      return lowerCopy(copy, rewriter);
    // With a mapping these would be spread over threads, which is not ours to
    // do.
    if (auto all = dyn_cast<scf::ForallOp>(op);
        all && !all.getMapping() && all.getOutputs().empty())
      return (void)scf::forallToForLoop(rewriter, all);
    if (auto parallel = dyn_cast<scf::ParallelOp>(op);
        parallel && !op->hasAttr("mapping"))
      return lowerParallel(parallel, rewriter);
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    if (structured && structured.hasPureBufferSemantics() &&
        succeeded(linalg::linalgOpToLoops(rewriter, structured)))
      rewriter.eraseOp(op);
  });
}

/// The bounds, steps and affine expressions of a kernel are constants by now.
/// Those of a tensor function may be for the host, which computes exactly.
static LogicalResult checkIndexConstants(ModuleOp module) {
  WalkResult walk = module.walk([](arith::ConstantOp op) -> WalkResult {
    if (!isWideIndex(op) || !op->getParentOfType<gpu::GPUFuncOp>())
      return success();
    return emitError(op.getLoc())
           << "the constant " << op.getValue()
           << " does not fit the 32 bits of 'index'; use i64";
  });
  return failure(walk.wasInterrupted());
}

static LogicalResult lowerMasksAndScans(ModuleOp module) {
  SmallVector<Operation *> forUpstream;
  module.walk([&](Operation *op) {
    if (isa<vector::MaskOp, vector::ScanOp>(op))
      forUpstream.push_back(op);
  });
  if (forUpstream.empty())
    return success();
  RewritePatternSet patterns(module.getContext());
  vector::populateVectorMaskLoweringPatternsForSideEffectingOps(patterns);
  vector::populateVectorScanLoweringPatterns(patterns);
  // Stock folders change or abort on some small-float constants.
  return applyOpPatternsGreedily(
      forUpstream, std::move(patterns),
      GreedyRewriteConfig().enableFolding(false).setStrictness(
          GreedyRewriteStrictness::ExistingOps));
}

namespace {
struct LowerToLoopsPass final : impl::LowerToLoopsBase<LowerToLoopsPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    lowerRegionOps(module);
    if (failed(lowerAffine(module)) || failed(lowerMasksAndScans(module)) ||
        failed(verifyAfterUpstream(module)) ||
        failed(checkIndexConstants(module)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
