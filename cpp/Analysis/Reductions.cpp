#include "Analysis/Reductions.h"

#include "Analysis/Contraction.h"
#include "Analysis/Strides.h"

namespace mlir::spirv_ext {

static int64_t noteOf(Operation *op, StringRef note) {
  auto number = op->getAttrOfType<IntegerAttr>(note);
  return number ? number.getInt() : 0;
}

int64_t blockTermsOf(linalg::LinalgOp op) { return noteOf(op, kTreeNote); }

int64_t partStepsOf(linalg::LinalgOp op) { return noteOf(op, kPartNote); }

bool isOrderFree(linalg::LinalgOp op) {
  return llvm::all_of(llvm::seq(op->getNumResults()), [&](unsigned result) {
    std::optional<Accumulation> each = Accumulation::of(op, result);
    return each && each->isOrderFree();
  });
}

bool followsTree(linalg::LinalgOp op) {
  bool hasSum = false;
  for (unsigned result : llvm::seq<unsigned>(op.getNumDpsInits())) {
    std::optional<Accumulation> each = Accumulation::of(op, result);
    if (!each || !(each->isFloatSum() || each->isOrderFree()))
      return false;
    hasSum |= !each->isOrderFree();
  }
  return hasSum;
}

Shape statedLoops(linalg::LinalgOp op) {
  Shape loops;
  for (auto [loop, count] : llvm::enumerate(op.getStaticLoopRanges()))
    loops.push_back(ShapedType::isStatic(count)
                        ? getAffineConstantExpr(count, op.getContext())
                        : getAffineSymbolExpr(loop, op.getContext()));
  return loops;
}

bool isParallel(linalg::LinalgOp op) {
  return blockTermsOf(op) || isOrderFree(op);
}

Shape reductionShape(linalg::LinalgOp op, ArrayRef<AffineExpr> loops) {
  SmallVector<unsigned> dims;
  op.getReductionDims(dims);
  return llvm::map_to_vector<4>(dims, [&](unsigned dim) { return loops[dim]; });
}

int64_t mostSteps(linalg::LinalgOp op, ArrayRef<AffineExpr> loops) {
  if (partStepsOf(op) && constantOf(loops.back()) > 1)
    return partStepsOf(op);
  return constantOf(product(reductionShape(op, loops), op.getContext()))
      .value_or(INT64_MAX);
}

double likelySteps(linalg::LinalgOp op, ArrayRef<AffineExpr> loops) {
  double steps = SizeProduct(reductionShape(op, loops)).estimate();
  return partStepsOf(op) ? std::min<double>(steps, partStepsOf(op)) : steps;
}

bool isLongReduction(linalg::LinalgOp op, ArrayRef<AffineExpr> loops) {
  return op->hasAttr(kTiledNote) || partStepsOf(op) ||
         mostSteps(op, loops) > kShortReduction;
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
    if (longDimsOf(input->get()) >= (widest ? longDimsOf(widest->get()) : 1))
      widest = input;
  return widest && dependsOn(op, contiguousIndex(*widest),
                             utils::IteratorType::reduction);
}

bool isStaged(linalg::LinalgOp op) {
  std::optional<Fold> fold = Fold::match(op);
  // Every thread of a row repeats its steps, so those must be cheap.
  return fold && isAlongMemory(op) &&
         (costOf(fold->step) == 1 || fold->terms.size() == 2);
}

} // namespace mlir::spirv_ext
