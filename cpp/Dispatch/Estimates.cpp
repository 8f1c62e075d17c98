#include "Dispatch/Estimates.h"

#include "Analysis/Reductions.h"
#include "Dispatch/Reads.h"
#include "Emit/Emitter.h"
#include "Support/Holds.h"

namespace mlir::spirv_ext {

/// What two operands share is counted twice, so costs can grow without bound.
constexpr double kMaxCost = 1e6;
/// An insertion divides and compares coordinates, and parts neighbouring loads.
constexpr double kInsertionCost = 48;

Estimates::Estimates(func::FuncOp function, Shapes &shapes) : shapes(shapes) {
  visit(function.front());
}

bool Estimates::isGiven(Value value) const {
  Operation *op = value.getDefiningOp();
  return !op || shapes.isOnHost(op) || isa<RunOp>(op) ||
         isConstantTable(value) || shapes.isFromHost(value);
}

bool Estimates::isTrivial(Value value) const {
  Estimate estimate = of(value);
  return estimate.sourceBits == 0 &&
         estimate.cost <= (isTensor(value) ? 8 : 256);
}

bool Estimates::isLongReduction(Operation *op) const {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return structured &&
         spirv_ext::isLongReduction(structured, shapes.loopsOf(structured));
}

double Estimates::bitsOf(Value value) const {
  return std::max(SizeProduct(shapes.of(value)).estimate(), 1.0) *
         bitWidth(value.getType());
}

Estimate Estimates::of(Value value) const {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Estimate given;
  bool isParameter = !isTensor(value) &&
                     (shapes.isFromHost(value) || isFunctionArgument(value));
  given.sourceBits = isParameter ? 0 : bitsOf(value);
  given.startsInMemory = !isParameter && !isConstantTable(value);
  return given;
}

void Estimates::visit(Block &block) {
  for (Operation &op : block) {
    if (shapes.isOnHost(&op))
      for (Region &region : op.getRegions())
        for (Block &nested : region)
          visit(nested);
    for (OpResult result : op.getResults())
      if (!isGiven(result))
        estimate(result);
  }
}

void Estimates::estimate(OpResult result) {
  Operation *op = result.getOwner();
  Estimate estimate;
  estimate.cost = isReshape(op)                    ? 0
                  : isView(op)                     ? 1
                  : isa<tensor::InsertSliceOp>(op) ? kInsertionCost
                                                   : costOf(op);
  if (holds<LoopLikeOpInterface>(op))
    estimate.cost *= 16;
  bool isLong = isLongReduction(op);
  if (auto structured = dyn_cast<linalg::LinalgOp>(op);
      isReduction(op) && !isLong) {
    estimate.cost *= likelySteps(structured, shapes.loopsOf(structured));
    estimate.shortReduction = op;
  }

  DenseSet<std::pair<Value, const void *>> counted;
  Operation *leader = isLong ? op : nullptr;
  for (const Read &read : readsOf(result, shapes)) {
    Estimate source = of(read.value);
    estimate.sourceBits = std::max(estimate.sourceBits, source.sourceBits);
    if (!estimate.shortReduction)
      estimate.shortReduction = source.shortReduction;
    estimate.spreadsTotals |=
        source.spreadsTotals ||
        (isTensor(read.value) && bitsOf(read.value) * 16 <= bitsOf(result) &&
         follows.contains(read.value));
    // A thread computes a scalar once, for all its elements.
    if ((isTensor(read.value) || !isTensor(result)) &&
        counted
            .insert(
                {read.value, isTensor(read.value) ? read.position : nullptr})
            .second)
      estimate.cost =
          std::min(estimate.cost + source.cost * read.elements, kMaxCost);
    Operation *reduction = follows.lookup(read.value);
    if (!reduction || read.position || isLong || op->getNumResults() != 1 ||
        reduction->getBlock() != op->getBlock())
      continue;
    if (--openUses[reduction] == 0 || !leader ||
        (openUses[leader] != 0 && leader->isBeforeInBlock(reduction)))
      leader = reduction;
  }
  if (leader) {
    follows[result] = leader;
    if ((openUses[leader] == 0 && !isWidening(op)) || isLong)
      estimate.longReduction = cast<linalg::LinalgOp>(leader);
    openUses[leader] += llvm::count_if(result.getUses(), needsElements);
  }
  if (estimate.longReduction || holdsAssertion(op) ||
      isa<UpdateOp, AttentionOp>(op) || op->hasAttr(kStoredNote))
    estimate = {/*cost=*/1, bitsOf(result), estimate.longReduction};

  bool inserts = isa<tensor::InsertSliceOp, tensor::InsertOp>(op);
  if (inserts || isReshape(op)) {
    Estimate destination = of(op->getOperand(inserts));
    estimate.insertions = destination.insertions + inserts;
    estimate.startsInMemory = destination.startsInMemory;
  }
  known[result] = estimate;
}

} // namespace mlir::spirv_ext
