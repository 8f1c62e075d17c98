#include "Dialect/Dialect.h"
#include "Emit/Blocks.h"
#include "Host/LowerAffine.h"
#include "Host/LowerRegions.h"
#include "Host/Softmax.h"
#include "Input/Verify.h"
#include "Shapes/Traits.h"
#include "Support/Passes.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/Transforms/Transforms.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_LOWERTOLOOPS
#include "Support/Passes.h.inc"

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
    if (auto atomic = dyn_cast<memref::GenericAtomicRMWOp>(op))
      return hoistInvariants(atomic);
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
    lowerBranchOps(module);
    module.walk(restateSoftmax);
    lowerRegionOps(module);
    if (failed(lowerAffine(module)) || failed(lowerMasksAndScans(module)) ||
        failed(verifyAfterUpstream(module)) ||
        failed(checkIndexConstants(module)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
