#include "Analysis/Reductions.h"

#include "Analysis/Contraction.h"
#include "Analysis/Strides.h"
#include "Emit/Emitter.h"
#include "Numerics/Formats/Format.h"
#include "Support/Limits.h"

namespace mlir::spirv_ext {

using Flags = arith::FastMathFlags;
using Kind = gpu::AllReduceOperation;

std::optional<Combiner> findCombiner(linalg::LinalgOp op, unsigned result) {
  Value running = op.getRegionOutputArgs()[result];
  Operation *step =
      op.getBlock()->getTerminator()->getOperand(result).getDefiningOp();
  if (!step || !running.hasOneUse() || *running.user_begin() != step ||
      !step->hasOneUse())
    return std::nullopt;
  static const llvm::StringMap<Kind> kKinds = {
      {"arith.addf", Kind::ADD},          {"arith.addi", Kind::ADD},
      {"arith.mulf", Kind::MUL},          {"arith.muli", Kind::MUL},
      {"arith.andi", Kind::AND},          {"arith.ori", Kind::OR},
      {"arith.xori", Kind::XOR},          {"arith.maxsi", Kind::MAXSI},
      {"arith.minsi", Kind::MINSI},       {"arith.maxui", Kind::MAXUI},
      {"arith.minui", Kind::MINUI},       {"arith.maximumf", Kind::MAXIMUMF},
      {"arith.minimumf", Kind::MINIMUMF}, {"arith.maxnumf", Kind::MAXNUMF},
      {"arith.minnumf", Kind::MINNUMF}};
  auto kind = kKinds.find(step->getName().getStringRef());
  if (kind == kKinds.end() || running.getType().isIndex())
    return std::nullopt;
  // An unsigned float has no zero to start a partial sum from.
  if (isa<arith::AddFOp, arith::MulFOp>(step) &&
      !(hasAll(flagsOf(step), Flags::reassoc) &&
        Format::of(running.getType())->isSigned()))
    return std::nullopt;
  return Combiner{step, kind->second};
}

Shape reductionShape(linalg::LinalgOp op, ArrayRef<AffineExpr> loops) {
  SmallVector<unsigned> dims;
  op.getReductionDims(dims);
  return llvm::map_to_vector<4>(dims, [&](unsigned dim) { return loops[dim]; });
}

int64_t mostSteps(linalg::LinalgOp op, ArrayRef<AffineExpr> loops) {
  return constantOf(product(reductionShape(op, loops), op.getContext()))
      .value_or(INT64_MAX);
}

bool isLongReduction(linalg::LinalgOp op, ArrayRef<AffineExpr> loops) {
  // It was split before its sizes were known.
  if (llvm::any_of(op->getUsers(), llvm::IsaPred<PartialsOp>))
    return true;
  return op->hasAttr(kTiledNote) || mostSteps(op, loops) > kShortReduction;
}

bool dependsOn(linalg::LinalgOp op, AffineExpr index,
               utils::IteratorType kind) {
  return llvm::any_of(
      llvm::enumerate(op.getIteratorTypesArray()), [&](auto loop) {
        return loop.value() == kind && index.isFunctionOfDim(loop.index());
      });
}

bool isAlongMemory(linalg::LinalgOp op) {
  // The operands that span the most loops are the ones worth streaming.
  OpOperand *widest = nullptr;
  for (OpOperand *input : op.getDpsInputOperands())
    if (op.getRank(input) >= (widest ? op.getRank(widest) : 1))
      widest = input;
  return widest && dependsOn(op, contiguousIndex(*widest),
                             utils::IteratorType::reduction);
}

bool isStaged(linalg::LinalgOp op) {
  std::optional<Fold> fold = Fold::match(op);
  // Every thread of a row repeats its steps, so those must be cheap.
  return fold && isAlongMemory(op) && costOf(fold->combine) == 1;
}

bool isShared(linalg::LinalgOp op) {
  return isAlongMemory(op) &&
         llvm::all_of(llvm::seq(op->getNumResults()), [&](unsigned result) {
           return findCombiner(op, result).has_value();
         });
}

/// Gives the users of `total` the initial value of `op` if its inputs are
/// empty.
static void keepInitialIfEmpty(linalg::LinalgOp op, Value total) {
  Emitter e(op);
  e.setInsertionPointAfterValue(total);
  Bool isEmpty = false;
  for (Value input : op.getDpsInputs())
    if (isa<RankedTensorType>(input.getType()))
      for (OpFoldResult size : tensor::getMixedSizes(e, e.getLoc(), input))
        if (auto dynamic = dyn_cast<Value>(size))
          isEmpty = isEmpty | (Int(e, dynamic) == 0);
  if (isEmpty.is(false))
    return;
  int64_t rank = op.getRank(op.getDpsInitOperand(0));
  auto choice = linalg::GenericOp::create(
      e, total.getType(), total, op.getDpsInits(),
      SmallVector(2, e.getMultiDimIdentityMap(rank)),
      SmallVector(rank, utils::IteratorType::parallel),
      [&](OpBuilder &b, Location loc, ValueRange operands) {
        Value kept = arith::SelectOp::create(b, loc, isEmpty.value, operands[1],
                                             operands[0]);
        linalg::YieldOp::create(b, loc, kept);
      });
  total.replaceAllUsesExcept(choice.getResult(0), choice);
}

void splitReduction(linalg::LinalgOp op) {
  if (!op.hasPureTensorSemantics() || op->getNumResults() != 1 ||
      op.getNumParallelLoops() != 0)
    return;
  std::optional<Combiner> combiner = findCombiner(op, 0);
  double steps = 1;
  for (int64_t count : op.getStaticLoopRanges())
    steps *= ShapedType::isDynamic(count) ? kMaxElements : count;
  Value total = op->getResult(0);
  if (!combiner || steps < kPartials * kPartialThreads || !isStorable(total))
    return;

  ImplicitLocOpBuilder b(op.getLoc(), op.getContext());
  b.setInsertionPointAfter(op);
  auto type = cast<RankedTensorType>(total.getType());
  auto partials = PartialsOp::create(b, type.clone(kPartials), total);
  AffineMap zeros = AffineMap::get(
      1, 0, Shape(type.getRank(), b.getAffineConstantExpr(0)), b.getContext());
  auto second = linalg::GenericOp::create(
      b, TypeRange(type), ValueRange(partials), op.getDpsInits(),
      ArrayRef{b.getDimIdentityMap(), zeros},
      ArrayRef{utils::IteratorType::reduction},
      [&](OpBuilder &b, Location loc, ValueRange operands) {
        Operation *step = b.clone(*combiner->op);
        step->setOperands(operands);
        linalg::YieldOp::create(b, loc, step->getResults());
      });
  total.replaceAllUsesExcept(second.getResult(0), partials);
  if (combiner->mayChangeInitial())
    keepInitialIfEmpty(op, second.getResult(0));
}

} // namespace mlir::spirv_ext
