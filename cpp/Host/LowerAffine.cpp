// Upstream's lowering of the affine dialect, and ours where that is wrong.

#include "Host/LowerAffine.h"

#include "Emit/Blocks.h"
#include "Emit/Emitter.h"
#include "Numerics/Formats/Format.h"
#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Dialect/Affine/Transforms/Transforms.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::spirv_ext {

using Kind = arith::AtomicRMWKind;

/// The result of a reduction of nothing. Upstream's needs infinity.
static Value identity(Emitter &e, Kind kind, Type type) {
  if (kind == Kind::assign)
    return ub::PoisonOp::create(e, type);
  const Format *format = Format::of(type);
  if (!format || format->hasInfinity())
    return arith::getIdentityValue(kind, type, e, e.getLoc());
  int64_t code = 0;
  if (kind == Kind::mulf)
    code = format->oneCode();
  else if (kind == Kind::minimumf || kind == Kind::minnumf)
    code = format->maxCode();
  else if (kind != Kind::addf && format->isSigned())
    code = format->maxCode() | format->signMask();
  return fromBits(e, code, type);
}

/// The starts, the ends and the steps.
static std::array<Values, 3> boundsOf(Emitter &e, affine::AffineParallelOp op) {
  Values starts, ends, steps;
  for (auto [dim, step] : llvm::enumerate(op.getSteps())) {
    starts.push_back(affine::AffineMaxOp::create(e, op.getLowerBoundMap(dim),
                                                 op.getLowerBoundsOperands()));
    ends.push_back(affine::AffineMinOp::create(e, op.getUpperBoundMap(dim),
                                               op.getUpperBoundsOperands()));
    steps.push_back(arith::ConstantIndexOp::create(e, step));
  }
  return {starts, ends, steps};
}

void restateAffineParallel(Operation *root) {
  root->walk([](affine::AffineParallelOp op) {
    if (op.getNumResults() != 0 || op.getNumDims() == 0)
      return;
    Emitter e(op);
    e.setInsertionPoint(op);
    auto [starts, ends, steps] = boundsOf(e, op);
    scf::ParallelOp::create(e, starts, ends, steps,
                            [&](OpBuilder &b, Location, ValueRange indices) {
                              spliceBlock(b, *op.getBody(), indices);
                            });
    e.replace(op, {});
  });
}

static void lowerParallel(affine::AffineParallelOp op) {
  Emitter e(op);
  e.setInsertionPoint(op);
  Values starts, ends, steps, initial;
  std::tie(starts, ends, steps) = std::tuple_cat(boundsOf(e, op));
  SmallVector<Kind> kinds;
  for (auto [kind, type] :
       llvm::zip_equal(op.getReductions(), op.getResultTypes())) {
    kinds.push_back(
        *arith::symbolizeAtomicRMWKind(cast<IntegerAttr>(kind).getInt()));
    initial.push_back(identity(e, kinds.back(), type));
  }

  auto body = [&](OpBuilder &b, Location loc, ValueRange indices,
                  ValueRange totals) {
    scf::ValueVector next = spliceBlock(b, *op.getBody(), indices);
    for (auto [kind, total, value] : llvm::zip_equal(kinds, totals, next)) {
      if (kind == Kind::assign)
        continue;
      Value combined = arith::getReductionOp(kind, b, loc, total, value);
      // This format has no zero, so the first term must start the sum.
      if (kind == Kind::addf && isa<Float8E8M0FNUType>(value.getType())) {
        Bool isFirst = true;
        for (auto [index, start] : llvm::zip_equal(indices, starts))
          isFirst = isFirst & (Int(e, index) == Int(e, start));
        combined =
            arith::SelectOp::create(e, emit(e, isFirst), value, combined);
      }
      value = combined;
    }
    return next;
  };
  e.replace(
      op, scf::buildLoopNest(e, op.getLoc(), starts, ends, steps, initial, body)
              .results);
}

LogicalResult lowerAffine(Operation *root) {
  SmallVector<affine::AffineParallelOp> loops;
  root->walk([&](affine::AffineParallelOp loop) { loops.push_back(loop); });
  llvm::for_each(loops, lowerParallel);

  SmallVector<Operation *> ops;
  DenseSet<Operation *> earlierDivisions;
  root->walk([&](Operation *op) {
    if (isa_and_present<affine::AffineDialect>(op->getDialect()))
      ops.push_back(op);
    if (isa<arith::DivSIOp>(op))
      earlierDivisions.insert(op);
  });
  if (ops.empty())
    return success();
  RewritePatternSet patterns(root->getContext());
  populateAffineToStdConversionPatterns(patterns);
  populateAffineToVectorConversionPatterns(patterns);
  affine::populateAffineExpandIndexOpsPatterns(patterns);
  // Stock folders change or abort on some small-float constants.
  if (failed(applyOpPatternsGreedily(
          ops, std::move(patterns),
          GreedyRewriteConfig().enableFolding(false).setStrictness(
              GreedyRewriteStrictness::ExistingOps))))
    return failure();

  // Upstream divides only magnitudes, but as signed numbers, which the
  // magnitude of the least integer is not.
  IRRewriter rewriter(root->getContext());
  root->walk([&](arith::DivSIOp op) {
    if (earlierDivisions.contains(op))
      return;
    rewriter.setInsertionPoint(op);
    rewriter.replaceOpWithNewOp<arith::DivUIOp>(op, op.getLhs(), op.getRhs());
  });
  return success();
}

} // namespace mlir::spirv_ext
