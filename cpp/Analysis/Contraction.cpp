#include "Analysis/Contraction.h"

#include "Analysis/Reductions.h"
#include "Analysis/Strides.h"

namespace mlir::spirv_ext {

std::optional<Slice> Slice::of(linalg::LinalgOp op, Value value) {
  Slice slice{value};
  SetVector<Value> reached;
  reached.insert(value);
  SetVector<Operation *> ops;
  for (size_t next = 0; next < reached.size(); ++next) {
    Value each = reached[next];
    if (each.getParentBlock() != op.getBlock()) {
      slice.captured.push_back(each);
    } else if (Operation *source = each.getDefiningOp()) {
      ops.insert(source);
      reached.insert_range(valuesUsedBy(source, /*includeOperands=*/true));
    } else {
      slice.inputs.push_back(
          op.getMatchingOpOperand(cast<BlockArgument>(each)));
      if (op.isDpsInit(slice.inputs.back()))
        return std::nullopt;
    }
  }
  for (Operation &each : *op.getBlock())
    if (ops.contains(&each))
      slice.ops.push_back(&each);
  return slice;
}

/// Tiles hold each value in a word.
static bool fitsWord(Value value) {
  return value.getType().isIntOrFloat() && bitWidth(value.getType()) <= 32;
}

std::optional<Fold> Fold::match(linalg::LinalgOp op) {
  std::optional<Accumulation> only = Accumulation::ofOnlyResult(op);
  if (!only || (only->terms().size() != 1 && !only->isFloatSum()))
    return std::nullopt;
  Fold fold{only->step};
  for (Value term : only->terms()) {
    std::optional<Slice> slice = Slice::of(op, term);
    if (!slice || !term.getType().isIntOrFloat())
      return std::nullopt;
    fold.terms.push_back(*slice);
  }
  return fold;
}

static bool dependsOnLoop(const Slice &slice, unsigned loop) {
  auto readsIndex = [&](Operation *op) {
    return op
        ->walk([&](linalg::IndexOp index) {
          return WalkResult(failure(index.getDim() == loop));
        })
        .wasInterrupted();
  };
  return llvm::any_of(slice.ops, readsIndex) ||
         llvm::any_of(slice.inputs, [&](OpOperand *input) {
           return variesAlong(*input, loop);
         });
}

static bool isAlongSteps(linalg::LinalgOp op, const Slice &slice) {
  OpOperand *widest = nullptr;
  for (OpOperand *input : slice.inputs)
    if (int64_t dims = longDimsOf(input->get());
        dims > (widest ? longDimsOf(widest->get()) : 0) ||
        (widest && dims == longDimsOf(widest->get()) &&
         op.getMatchingIndexingMap(input).isProjectedPermutation() &&
         !op.getMatchingIndexingMap(widest).isProjectedPermutation()))
      widest = input;
  // An image's window moves along memory with both; its rows are far longer.
  return widest && !dependsOn(op, contiguousIndex(*widest),
                              utils::IteratorType::parallel);
}

std::optional<Contraction> Contraction::match(linalg::LinalgOp op,
                                              ArrayRef<AffineExpr> loops) {
  std::optional<Accumulation> only = Accumulation::ofOnlyResult(op);
  if (!only || only->opsFromProduct().empty())
    return std::nullopt;
  Contraction found{{}, only->opsFromProduct()};
  for (auto [number, side] : llvm::enumerate(found.sides)) {
    std::optional<Slice> factor =
        Slice::of(op, found.step.front()->getOperand(number));
    if (!factor || !fitsWord(factor->value))
      return std::nullopt;
    side.factor = *factor;
    side.isAlongSteps = isAlongSteps(op, *factor);
  }

  bool endsInFirst = false;
  for (AffineExpr index :
       op.getIndexingMapMatchingResult(op->getResult(0)).getResults()) {
    auto dim = dyn_cast<AffineDimExpr>(index);
    if (!dim || loops[dim.getPosition()] == 1)
      continue;
    unsigned loop = dim.getPosition();
    bool inFirst = dependsOnLoop(found.sides[0].factor, loop),
         inSecond = dependsOnLoop(found.sides[1].factor, loop);
    bool isBatch = inFirst == inSecond;
    (isBatch ? found.batchLoops : found.sides[inSecond].loops).push_back(loop);
    (isBatch ? found.batchShape : found.sides[inSecond].shape)
        .push_back(loops[loop]);
    endsInFirst = isBatch ? endsInFirst : inFirst;
  }
  // Neighbouring columns should be neighbours in the result.
  if (endsInFirst)
    std::swap(found.sides[0], found.sides[1]);
  found.stepShape = reductionShape(op, loops);
  return found;
}

bool Contraction::isWorthTiling() const {
  double rows = SizeProduct(sides[0].shape).estimate(),
         columns = SizeProduct(sides[1].shape).estimate(),
         steps = SizeProduct(stepShape).estimate();
  return std::min(rows, columns) >= 2 && rows * columns >= 256 && steps >= 8 &&
         rows * columns * steps * SizeProduct(batchShape).estimate() >= 1 << 15;
}

int64_t Contraction::mostLines(unsigned side) const {
  const Shape &shape = sides[side].shape;
  return shape.empty() ? 1
                       : constantOf(product(shape, shape[0].getContext()))
                             .value_or(INT64_MAX);
}

} // namespace mlir::spirv_ext
