// Rewrites a sum of products (e × scale) × x, whose scale is the same for a run
// of terms, to apply the scale once to the sum of the run. It needs `reassoc`
// and `contract` on the scaling ops and on the fused multiply-adds.

#include "Emit/Emitter.h"
#include "Support/Passes.h"

#define DEBUG_TYPE "spirv-ext-factor-scales"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_FACTORSCALES
#include "Support/Passes.h.inc"

constexpr auto kNeeded =
    arith::FastMathFlags::reassoc | arith::FastMathFlags::contract;

namespace {
struct Product {
  math::FmaOp sum;
  arith::ScalingExtFOp scaled;
  Value factor;
};
} // namespace

static std::optional<Product> matchProduct(Value value) {
  auto sum = value.getDefiningOp<math::FmaOp>();
  if (!sum || !sum.getType().isF32() || !hasAll(flagsOf(sum), kNeeded))
    return std::nullopt;
  for (unsigned side : {0, 1}) {
    auto scaled = sum.getOperand(side).getDefiningOp<arith::ScalingExtFOp>();
    if (scaled && hasAll(flagsOf(scaled), kNeeded) &&
        isa<Float8E8M0FNUType>(scaled.getScale().getType()))
      return Product{sum, scaled, sum.getOperand(1 - side)};
  }
  return std::nullopt;
}

/// The terms with one scale that end in `last`, last first.
static SmallVector<Product> matchRun(Product last) {
  SmallVector<Product> run = {last};
  while (std::optional<Product> term = matchProduct(run.back().sum.getC())) {
    if (!term->sum->hasOneUse() ||
        term->sum->getBlock() != last.sum->getBlock() ||
        term->scaled.getScale() != last.scaled.getScale())
      break;
    run.push_back(*term);
  }
  return run;
}

/// Returns the count of runs.
static int factorScales(gpu::GPUModuleOp module) {
  int count = 0;
  SmallVector<math::FmaOp> sums;
  module.walk([&](math::FmaOp sum) { sums.push_back(sum); });
  DenseSet<Operation *> rewritten;
  for (math::FmaOp sum : llvm::reverse(sums)) {
    std::optional<Product> last =
        rewritten.contains(sum) ? std::nullopt : matchProduct(sum);
    SmallVector<Product> run = last ? matchRun(*last) : SmallVector<Product>();
    if (run.size() < 4)
      continue;
    LLVM_DEBUG(llvm::dbgs()
               << run.size() << " terms at " << sum.getLoc() << "\n");
    ++count;
    // No promise about a term's value holds for the regrouped values.
    Value partial;
    ImplicitLocOpBuilder b(sum.getLoc(), sum);
    auto widen = [&](Value value) {
      return arith::ExtFOp::create(b, b.getF32Type(), value);
    };
    for (Product term : llvm::reverse(run)) {
      b.setInsertionPoint(term.sum);
      Value element = widen(term.scaled.getIn());
      partial = partial
                    ? Value(math::FmaOp::create(b, element, term.factor,
                                                partial, kNeeded))
                    : arith::MulFOp::create(b, element, term.factor, kNeeded);
      rewritten.insert(term.sum);
    }
    sum.replaceAllUsesWith(math::FmaOp::create(b, partial,
                                               widen(last->scaled.getScale()),
                                               run.back().sum.getC(), kNeeded)
                               .getResult());
  }
  return count;
}

namespace {
struct FactorScalesPass final : impl::FactorScalesBase<FactorScalesPass> {
  using Base::Base;

  void runOnOperation() override { scaleCount += factorScales(getOperation()); }
};
} // namespace

} // namespace mlir::spirv_ext
