#include "Codegen/Schedules/Tiles.h"

#include "Analysis/NumberRange.h"
#include "Numerics/Formats/Codec.h"

namespace mlir::spirv_ext {

/// The workgroups that a large GPU runs side by side.
constexpr double kComputeUnits = 128;
constexpr int64_t kLargestTile = 128;

Tiles::Tiles(KernelContext &context, linalg::LinalgOp op,
             Contraction contraction, ArrayRef<Output> outputs)
    : context(context), e(context.e), op(op), contraction(contraction),
      nest(op), outputs(outputs) {
  auto &[rows, columns] = contraction.sides;
  counts = {product(rows.shape, e.getContext()),
            product(columns.shape, e.getContext())};
  steps = product(contraction.stepShape, e.getContext());
  isProductExact = isPlainF32() &&
                   !context.target.keepsSpecialsOnlyInBasicOps() &&
                   NumberRange::of(rows.factor.value)
                       .times(NumberRange::of(columns.factor.value))
                       .isNormalInF32();
}

Extent Tiles::chooseTile(Extent least, double loadCost,
                         function_ref<bool(Extent)> isPossible) const {
  // A size that is not known yet is taken to be large.
  auto tilesOf = [&](unsigned side, int64_t size) {
    return std::ceil(constantOf(counts[side]).value_or(2048) / double(size));
  };
  Extent best = least;
  double leastTime = INFINITY;
  for (int64_t rows = least[0]; rows <= kLargestTile; rows *= 2)
    for (int64_t columns = least[1]; columns <= kLargestTile; columns *= 2) {
      double workgroups = SizeProduct(contraction.batchShape).estimate() *
                          tilesOf(0, rows) * tilesOf(1, columns);
      double time = std::ceil(workgroups / kComputeUnits) *
                    (rows * columns + loadCost * (rows + columns));
      if (time < leastTime && isPossible({rows, columns}))
        best = {rows, columns}, leastTime = time;
    }
  return best;
}

int64_t Tiles::narrowestBits(unsigned side) const {
  return FusedOps(context,
                  llvm::map_to_vector(contraction.sides[side].factor.inputs,
                                      std::mem_fn(&OpOperand::get)))
      .narrowestBits;
}

AffineExpr Tiles::place(Indexer &indexer, Extent chosen) {
  tile = chosen;
  Shape grid = contraction.batchShape;
  grid.append({counts[0].ceilDiv(tile[0]), counts[1].ceilDiv(tile[1])});
  AffineExpr workgroups = product(grid, e.getContext());
  Int number = workgroupNumber(e),
      count = indexer.toInt(indexer.evaluate(workgroups));
  isLive = unsignedLess(number, count);
  batch = indexer.delinearize(indexer.fromValue(unsignedMin(number, count - 1)),
                              grid);
  tileNumbers[1] = indexer.toInt(batch.pop_back_val());
  tileNumbers[0] = indexer.toInt(batch.pop_back_val());
  return workgroups;
}

SmallVector<Index> Tiles::lines(Indexer &indexer, unsigned side, Int group,
                                int64_t width) const {
  SmallVector<Index> all =
      neighbours(indexer, tileNumbers[side] * (tile[side] / width) + group,
                 width, indexer.evaluate(counts[side]));
  // Now, so that a loop that uses them does not divide.
  for (Index line : all)
    indexer.delinearize(line, contraction.sides[side].shape);
  return all;
}

Coordinates Tiles::pointAt(Indexer &indexer, Index row, Index column,
                           Index step) const {
  linalg::LinalgOp op = this->op;
  Coordinates point(op.getNumLoops());
  auto assign = [&](ArrayRef<unsigned> loops, Coordinates coordinates) {
    for (auto [loop, coordinate] : llvm::zip_equal(loops, coordinates))
      point[loop] = coordinate;
  };
  assign(contraction.batchLoops, batch);
  for (auto [side, line] :
       llvm::zip_equal(contraction.sides, std::array{row, column}))
    assign(side.loops, indexer.delinearize(line, side.shape));
  SmallVector<unsigned> stepLoops;
  op.getReductionDims(stepLoops);
  assign(stepLoops, indexer.delinearize(step, contraction.stepShape));
  return point;
}

Values Tiles::evaluateFactors(Indexer &indexer, ArrayRef<Need> needs,
                              function_ref<void()> whileLoading) {
  SmallVector<SlicePoint> points;
  for (auto [side, line, step] : needs)
    points.push_back(
        {&contraction.sides[side].factor,
         pointAt(indexer, side ? 0 : line, side ? line : 0, step)});
  return Evaluator(context, indexer).evaluate(nest, points, whileLoading);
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

Values Tiles::accumulate(Indexer &outer, int64_t depth, int64_t slots,
                         ValueRange start, Copy copy, Multiply multiply,
                         bool hidesCount) {
  Int chunks = outer.toInt(outer.evaluate(steps.ceilDiv(depth)));
  // This adds 0. NVIDIA's driver makes slower code when it knows the count.
  if (hidesCount)
    chunks = chunks + (workgroupNumber(e) >> 31);
  // The first trip has nothing to multiply, and the last copies in vain. That
  // is cheaper than to compile either part twice.
  return loop(e, 0, chunks + min(chunks, 1), 1, start,
              [&](Int chunk, ValueRange before) {
                Indexer indexer = outer;
                Values totals;
                copy(indexer, chunk, chunk % slots, [&] {
                  totals = multiply(chunk - 1, (chunk + 1) % slots, before);
                  if (slots == 1)
                    gpu::BarrierOp::create(e);
                });
                gpu::BarrierOp::create(e);
                return totals;
              });
}

bool Tiles::isPlainF32() const {
  ArrayRef<Operation *> step = contraction.step;
  return step.size() == 2 && isa<arith::AddFOp>(step.back()) &&
         step.back()->getResult(0).getType().isF32() &&
         (!context.keepsSubnormals || mayMeetSubnormals());
}

Value Tiles::runStep(Value total, Value first, Value second, bool isSafe) {
  auto vector = dyn_cast<VectorType>(total.getType());
  auto native = [&](Operation *op) {
    if (vector) {
      op->getResult(0).setType(vector);
      op->setAttr(kWholeNote, e.getUnitAttr());
    }
    return markNative(op);
  };
  if (isProductExact && isSafe)
    return native(math::FmaOp::create(e, first, second, total));
  IRMapping mapping;
  mapping.map(contraction.sides[0].factor.value, first);
  mapping.map(contraction.sides[1].factor.value, second);
  mapping.map(op.getRegionOutputArgs().front(), total);
  for (Operation *each : contraction.step) {
    total = e.clone(*each, mapping)->getResult(0);
    if (vector || (isSafe && mayMeetSubnormals()))
      native(total.getDefiningOp());
  }
  return total;
}

bool Tiles::mayMeetSubnormals() const {
  ArrayRef<Operation *> step = contraction.step;
  return step.size() == 2 && isSumWithSubnormals(context, step.back());
}

Value Tiles::computeAlone(Indexer &outer, Int row, Int column) {
  Index line = lines(outer, 0, row, 1).front(),
        across = lines(outer, 1, column, 1).front();
  return loop(e, 0, outer.toInt(outer.evaluate(steps)), 1,
              initialValues(outer, line, across),
              [&](Int step, ValueRange total) {
                Indexer indexer = outer;
                Values factors = evaluateFactors(
                    indexer, {{0, line, step.value}, {1, across, step.value}},
                    nullptr);
                return Values{runStep(total[0], factors[0], factors[1],
                                      /*isSafe=*/false)};
              })
      .front();
}

void Tiles::finish(Indexer &outer, Int row, Int group, ValueRange results,
                   bool addsInitial) {
  int64_t width = results.size();
  row = tileNumbers[0] * tile[0] + row;
  Int first = tileNumbers[1] * tile[1] + group * width;
  Index columnCount = outer.evaluate(counts[1]);
  Bool isInside = isLive & (row < outer.toInt(outer.evaluate(counts[0]))) &
                  (first < outer.toInt(columnCount));
  when(isInside, [&] {
    Indexer indexer = outer;
    SmallVector<Index> columns = lines(indexer, 1, group, width), positions;
    Index line = indexer.fromValue(row);
    Values whole(results);
    if (addsInitial)
      for (auto [value, initial] :
           llvm::zip_equal(whole, initialValues(indexer, line, columns)))
        value = isa<FloatType>(value.getType())
                    ? (Real(e, initial) + Real(e, value)).value
                    : (Int(e, initial) + Int(e, value)).value;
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

std::optional<Launch> emitTiles(KernelContext &context, Indexer &indexer,
                                linalg::LinalgOp op, ArrayRef<Output> outputs) {
  std::optional<Contraction> contraction = Contraction::match(op, loopsOf(op));
  if (!contraction || countRatio(outputs.front().value, op->getResult(0)) != 1)
    return std::nullopt;
  Tiles tiles(context, op, *contraction, outputs);
  std::optional<Launch> launch = emitMatrixTiles(tiles, indexer);
  return launch ? launch : emitScalarTiles(tiles, indexer);
}

} // namespace mlir::spirv_ext
