#include "Codegen/Schedules/Tiles.h"

namespace mlir::spirv_ext {

constexpr int64_t kLargestTile = 128;

Tiles::Tiles(KernelContext &context, linalg::LinalgOp op,
             ArrayRef<Output> outputs, Extent likelyCounts)
    : TileFactors(context), op(op), nest(op),
      contraction(*Contraction::match(op, loopsOf(op))), outputs(outputs),
      likelyCounts(likelyCounts) {
  for (auto [side, found] : llvm::zip_equal(sides, contraction.sides))
    side = {found.shape, 0, found.isAlongSteps,
            FusedOps(llvm::map_to_vector(found.factor.inputs,
                                         std::mem_fn(&OpOperand::get)))
                .narrowestBits};
  load = [this](Indexer &indexer, ArrayRef<Place> places,
                function_ref<void()> whileLoading) {
    SmallVector<SlicePoint> points;
    for (auto [side, line, step] : places)
      points.push_back(
          {&contraction.sides[side].factor,
           pointAt(indexer, side ? 0 : line, side ? line : 0, step)});
    return Evaluator(this->context, indexer)
        .evaluate(nest, points, whileLoading);
  };
}

Extent Tiles::chooseTile(Extent least, double loadCost,
                         function_ref<bool(Extent)> isPossible) const {
  // Open parts are few, and only there if the results are.
  double batches =
      SizeProduct(
          ArrayRef(contraction.batchShape).drop_front(!constantOf(nest.parts)))
          .estimate();
  auto tilesOf = [&](unsigned side, int64_t size) {
    return std::ceil(constantOf(countOf(side)).value_or(likelyCounts[side]) /
                     double(size));
  };
  // A split product is bound by its loads, which a second workgroup hides.
  double slots = kComputeUnits * (nest.parts == 1 ? 1 : 2);
  Extent best = least;
  double leastTime = INFINITY;
  for (int64_t rows = least[0]; rows <= kLargestTile; rows *= 2)
    for (int64_t columns = least[1]; columns <= kLargestTile; columns *= 2) {
      double workgroups = batches * tilesOf(0, rows) * tilesOf(1, columns);
      double time = std::ceil(workgroups / slots) *
                    (rows * columns + loadCost * (rows + columns));
      if (time < leastTime && isPossible({rows, columns}))
        best = {rows, columns}, leastTime = time;
    }
  return best;
}

AffineExpr Tiles::place(Indexer &indexer, Extent chosen) {
  tile = chosen;
  Shape grid = contraction.batchShape;
  grid.append({countOf(0).ceilDiv(tile[0]), countOf(1).ceilDiv(tile[1])});
  AffineExpr workgroups = product(grid, e.getContext());
  Int number = workgroupNumber(e),
      count = indexer.toInt(indexer.evaluate(workgroups));
  isLive = unsignedLess(number, count);
  batch = indexer.delinearize(indexer.fromValue(unsignedMin(number, count - 1)),
                              grid);
  sides[1].tileNumber = indexer.toInt(batch.pop_back_val());
  sides[0].tileNumber = indexer.toInt(batch.pop_back_val());
  return workgroups;
}

Steps Tiles::steps(Indexer &indexer) const {
  return nest.stepsOf(indexer, nest.parts == 1 ? Index(0) : batch.front());
}

Coordinates Tiles::pointAt(Indexer &indexer, Index row, Index column,
                           Index step) const {
  return nest.point(indexer, contraction, batch, {row, column}, step);
}

Values Tiles::initialValues(Indexer &indexer, ArrayRef<Index> rows,
                            ArrayRef<Index> columns) {
  SmallVector<Element> elements;
  for (Index row : rows)
    for (Index column : columns)
      elements.push_back(nest.at(indexer, *op.getDpsInitOperand(0),
                                 pointAt(indexer, row, column, 0)));
  return Evaluator(context, indexer).evaluate(elements);
}

void Tiles::finish(Indexer &outer, Int row, Int group, ValueRange results,
                   bool addsInitial) {
  int64_t width = results.size();
  row = sides[0].tileNumber * tile[0] + row;
  Int first = sides[1].tileNumber * tile[1] + group * width;
  Index columnCount = outer.evaluate(countOf(1));
  Bool isInside = isLive & (row < outer.toInt(outer.evaluate(countOf(0)))) &
                  (first < outer.toInt(columnCount));
  when(isInside, [&] {
    Indexer indexer = outer;
    SmallVector<Index> columns = lines(indexer, 1, group, width), positions;
    Index line = indexer.fromValue(row);
    Values whole(results);
    Bool isEmpty = indexer.toInt(nest.stepsOf(indexer, 0).count) == 0;
    if (addsInitial || !isEmpty.is(false))
      for (auto [value, initial] :
           llvm::zip_equal(whole, initialValues(indexer, line, columns)))
        value = selectValue(
            isEmpty, initial,
            addsInitial ? Accumulation::of(op, 0)->combine(e, initial, value)
                        : value);
    context.perRow[op->getResult(0)] = whole;
    for (Index column : columns)
      positions.push_back(nest.at(indexer, *op.getDpsInitOperand(0),
                                  pointAt(indexer, line, column, 0))
                              .position);
    storeElements(context, indexer, outputs, positions, [&](unsigned lane) {
      return lane == 0 || columnCount.divisor() % width == 0
                 ? Bool(true)
                 : first + lane < indexer.toInt(columnCount);
    });
  });
}

Launch emitTiles(KernelContext &context, Indexer &indexer, linalg::LinalgOp op,
                 ArrayRef<Output> outputs, const Schedule &schedule) {
  Tiles tiles(context, op, outputs, schedule.lines);
  return schedule.kind == Schedule::Matrices ? emitMatrixTiles(tiles, indexer)
                                             : emitScalarTiles(tiles, indexer);
}

} // namespace mlir::spirv_ext
