#include "Numerics/Formats/Codec.h"
#include "Numerics/Options.h"
#include "Support/Passes.h"
#include "mlir/IR/Iterators.h"

#define DEBUG_TYPE "spirv-ext-fold-casts"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_FOLDCASTS
#include "Support/Passes.h.inc"

namespace {
/// An `arith.extf` or `arith.truncf` between two of our formats.
struct Cast {
  Operation *op;
  const Format &from, &to;
  Policy policy;

  static std::optional<Cast> match(Operation *op,
                                   const Saturation &saturation) {
    if (!isa_and_present<arith::ExtFOp, arith::TruncFOp>(op))
      return std::nullopt;
    const Format *from = Format::of(op->getOperand(0).getType());
    const Format *to = Format::of(op->getResult(0).getType());
    if (!from || !to)
      return std::nullopt;
    Policy policy = Policy::of(op);
    policy.saturate |= saturation.covers(*to);
    return Cast{op, *from, *to, policy};
  }

  Value source() const { return op->getOperand(0); }
  /// Whether it changes no value of `format`.
  bool keeps(const Format &format) const {
    return to.holds(format) && !(policy.saturate && format.hasInfinity());
  }
  /// Whether it sends infinity to the largest finite value.
  bool clamps() const { return policy.saturate || !to.hasNaN(); }
};

struct FoldCastsPass final : impl::FoldCastsBase<FoldCastsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Saturation> parsed = Saturation::parse(&getContext(), overflow);
    if (failed(parsed))
      return signalPassFailure();
    saturation = *parsed;
    SmallVector<Operation *> casts;
    getOperation()->walk([&](Operation *op) {
      if (Cast::match(op, saturation))
        casts.push_back(op);
    });
    // In order, a cast needs few steps; but in a graph region casts can form a
    // cycle.
    for (Operation *op : casts)
      for (int steps = 0; op && steps < 16; ++steps)
        op = foldOnce(op);
    getOperation()->walk<WalkOrder::PostOrder, ReverseIterator>(
        [&](Operation *op) {
          if (!bypassed.contains(op) || !op->use_empty())
            return;
          LLVM_DEBUG(llvm::dbgs() << "folded " << *op << "\n");
          ++foldCount;
          op->erase();
        });
    bypassed.clear();
  }

  /// Folds the cast before `op` into it; returns the cast to look at again.
  Operation *foldOnce(Operation *op) {
    Cast outer = *Cast::match(op, saturation);
    std::optional<Cast> inner =
        Cast::match(outer.source().getDefiningOp(), saturation);
    if (!inner || inner->source() == op->getResult(0))
      return nullptr;
    const Format &first = inner->from;

    if (isa<arith::TruncFOp>(inner->op)) {
      if (!isa<arith::TruncFOp>(op) || !mayMerge(*inner, outer))
        return nullptr;
      if (op->hasAttr("fastmath"))
        cast<arith::TruncFOp>(op).setFastmath(outer.policy.flags &
                                              inner->policy.flags);
    } else if (!inner->keeps(first)) {
      return nullptr;
    } else if (outer.to.width() >= first.width()) {
      if (!outer.keeps(first) ||
          (outer.to.width() == first.width() && &outer.to != &first))
        return nullptr;
      return replaceByExtension(outer, *inner);
    }
    bypassed.insert(inner->op);
    op->setOperand(0, inner->source());
    return op;
  }

  /// For two casts that together change no value.
  Operation *replaceByExtension(const Cast &outer, const Cast &inner) {
    Operation *op = outer.op;
    Value result = inner.source();
    arith::ExtFOp extension;
    if (&outer.to != &inner.from) {
      OpBuilder builder(op);
      result = extension = arith::ExtFOp::create(
          builder, op->getLoc(), op->getResult(0).getType(), result,
          op->getAttrOfType<arith::FastMathFlagsAttr>("fastmath"));
    }
    op->getResult(0).replaceAllUsesWith(result);
    bypassed.insert(inner.op);
    bypassed.insert(op);
    return extension;
  }

  bool mayMerge(const Cast &inner, const Cast &outer) const {
    if (mergeChangesNothing(inner, outer))
      return true;
    // These permit skipping a rounding, not a saturation or another direction.
    bool permitted =
        mergeTruncations || hasAll(inner.policy.flags & outer.policy.flags,
                                   arith::FastMathFlags::contract);
    return permitted && inner.policy.mode == outer.policy.mode &&
           (!inner.policy.saturate || outer.clamps());
  }

  static bool mergeChangesNothing(const Cast &inner, const Cast &outer) {
    const Format &middle = inner.to, &last = outer.to;
    // An unsigned format tells a negative number from the -0 that it rounds to.
    if (!last.isSigned() || !middle.holdsFiniteValuesOf(last))
      return false;
    // An overflow in the middle must end as it would have at the end.
    if (inner.clamps() ? !outer.clamps() : !middle.hasInfinity())
      return false;
    if (inner.policy.mode == outer.policy.mode)
      return !outer.policy.roundsToNearest();
    // Rounding inward crosses no midpoint that the middle format holds.
    return inner.policy.mode == arith::RoundingMode::toward_zero &&
           outer.policy.mode == arith::RoundingMode::to_nearest_away &&
           middle.mantissaBits > last.mantissaBits &&
           middle.leastExponent() < last.leastExponent() &&
           middle.maxExponent() > last.maxExponent();
  }

  Saturation saturation;
  DenseSet<Operation *> bypassed;
};
} // namespace

} // namespace mlir::spirv_ext
