#include "Codegen/LoopNest.h"

#include "Analysis/Reductions.h"

namespace mlir::spirv_ext {

Steps Steps::piece(Indexer &indexer, Index number, int64_t size,
                   bool mayBeBeyond) const {
  Index start = indexer.add(first, indexer.multiply(number, size));
  if (!count.base && !mayBeBeyond &&
      (count.offset % size == 0 || count.offset < size))
    return {start, std::min(count.offset, size)};
  // Counted in units, so that it is known to be a multiple of one.
  int64_t unit = std::gcd(count.divisor(), size);
  Int left = indexer.toInt(indexer.divide(count, unit).first) -
             indexer.toInt(number) * (size / unit);
  return {start, indexer.multiply(
                     indexer.fromValue(min(max(left, 0), size / unit)), unit)};
}

Int Steps::pieces(Indexer &indexer, int64_t size) const {
  return (indexer.toInt(count) + (size - 1)) / size;
}

LoopNest::LoopNest(linalg::LinalgOp op)
    : op(op), reductionShape(spirv_ext::reductionShape(op, loopsOf(op))),
      parts(partStepsOf(op) ? loopsOf(op).back()
                            : getAffineConstantExpr(1, op.getContext())),
      mostSteps(spirv_ext::mostSteps(op, loopsOf(op))) {
  op.getReductionDims(reductionLoops);
}

Steps LoopNest::stepsOf(Indexer &indexer, Index part) const {
  Steps all{0, indexer.evaluate(product(reductionShape, parts.getContext()))};
  if (parts == 1)
    return all;
  Steps own = all.piece(indexer, part, partStepsOf(op));
  if (constantOf(parts))
    return own;
  int64_t unit = std::gcd(all.count.divisor(), own.count.divisor());
  auto units = [&](Steps steps) {
    return indexer.toInt(indexer.divide(steps.count, unit).first);
  };
  Bool isSole = indexer.toInt(indexer.evaluate(parts)) == 1;
  Int whole = units(all);
  return {own.first,
          indexer.multiply(indexer.fromValue(select(isSole, whole, units(own))),
                           unit)};
}

Coordinates LoopNest::point(Indexer &indexer, Element output,
                            Index step) const {
  linalg::LinalgOp op = this->op;
  Coordinates point(op.getNumLoops());
  AffineMap map =
      op.getIndexingMapMatchingResult(cast<OpResult>(output.tensor));
  for (auto [dim, coordinate] : llvm::enumerate(
           indexer.delinearize(output.position, shapeOf(output.tensor))))
    if (auto loop = dyn_cast<AffineDimExpr>(map.getResult(dim)))
      point[loop.getPosition()] = coordinate;
  for (auto [loop, coordinate] : llvm::zip_equal(
           reductionLoops, indexer.delinearize(step, reductionShape)))
    point[loop] = coordinate;
  return point;
}

Coordinates LoopNest::point(Indexer &indexer, const Contraction &contraction,
                            ArrayRef<Index> batch, std::array<Index, 2> lines,
                            Index step) const {
  Coordinates point(linalg::LinalgOp(op).getNumLoops());
  auto assign = [&](ArrayRef<unsigned> loops, ArrayRef<Index> coordinates) {
    for (auto [loop, coordinate] : llvm::zip_equal(loops, coordinates))
      point[loop] = coordinate;
  };
  assign(contraction.batchLoops, batch);
  for (auto [side, line] : llvm::zip_equal(contraction.sides, lines))
    assign(side.loops, indexer.delinearize(line, side.shape));
  assign(reductionLoops, indexer.delinearize(step, reductionShape));
  return point;
}

Element LoopNest::at(Indexer &indexer, OpOperand &operand,
                     ArrayRef<Index> point) const {
  Coordinates coordinates;
  for (AffineExpr expr :
       linalg::LinalgOp(op).getMatchingIndexingMap(&operand).getResults())
    coordinates.push_back(indexer.evaluate(expr, point));
  return {operand.get(),
          indexer.linearize(coordinates, shapeOf(operand.get()))};
}

} // namespace mlir::spirv_ext
