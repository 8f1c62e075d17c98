#include "Codegen/Schedules/AttentionTiles.h"

#include "Analysis/Strides.h"
#include "Codegen/Schedules/Tiles.h"
#include "Input/Attention/Formulas.h"

namespace mlir::spirv_ext {

/// The keys of a mask that a thread looks at together.
constexpr int64_t kMaskRun = 16;

AttentionTiles::AttentionTiles(KernelContext &context, AttentionOp op,
                               ArrayRef<Output> outputs)
    : context(context), e(context.e), op(op) {
  for (const Output &each : outputs)
    (each.value == op.getOutput() ? output : logSums) = each;
  Shape query = shapeOf(op.getQuery());
  batchShape = shapeOf(op.getValue());
  columns = batchShape.pop_back_val(), keys = batchShape.pop_back_val();
  depth = query.back();
  AffineExpr heads = query.end()[-3];
  rowShape = {heads == batchShape.back() ? e.getAffineConstantExpr(1)
                                         : heads.floorDiv(batchShape.back()),
              query.end()[-2]};
  rows = rowShape[0] * rowShape[1];
}

int64_t AttentionTiles::fitRows(int64_t size, int64_t least) const {
  double count = constantOf(rows).value_or(2048),
         batches = SizeProduct(batchShape).estimate();
  while (size > least &&
         (count <= size / 2 ||
          batches * std::ceil(count / size) < kComputeUnits / 2))
    size /= 2;
  return size;
}

AffineExpr AttentionTiles::place(Indexer &indexer, Extent chosen) {
  tile = chosen;
  Shape grid = batchShape;
  grid.append({rows.ceilDiv(tile[0]), columns.ceilDiv(tile[1])});
  AffineExpr workgroups = product(grid, e.getContext());
  Int number = workgroupNumber(e),
      count = indexer.toInt(indexer.evaluate(workgroups));
  isLive = unsignedLess(number, count);
  // Backward, since the last queries of causal attention take longest.
  batch = indexer.delinearize(
      indexer.fromValue(count - 1 - unsignedMin(number, count - 1)), grid);
  tileNumbers[1] = indexer.toInt(batch.pop_back_val());
  tileNumbers[0] = indexer.toInt(batch.pop_back_val());
  return workgroups;
}

/// In a tensor that has heads and queries. A size of 1 repeats.
Element AttentionTiles::at(Indexer &indexer, Value tensor, Index row,
                           Index last) const {
  Coordinates place = batch;
  Shape shape = shapeOf(tensor);
  Coordinates own = indexer.delinearize(row, rowShape);
  place.back() = indexer.linearize({place.back(), own[0]},
                                   {batchShape.back(), rowShape[0]});
  place.append({own[1], last});
  for (auto [coordinate, size] : llvm::zip_equal(place, shape))
    if (size == 1)
      coordinate = 0;
  return {tensor, indexer.linearize(place, shape)};
}

TileFactors AttentionTiles::factorsOf(std::array<Factor, 2> operands) {
  TileFactors factors(context);
  for (auto [number, operand, side] :
       llvm::enumerate(operands, factors.sides)) {
    if (!operand.tensor) {
      side = {rowShape, tileNumbers[0], /*isAlongSteps=*/true, 0};
      continue;
    }
    Shape shape = shapeOf(operand.tensor);
    bool isQuery = number == 0 && !operand.isByDepth;
    side.shape =
        isQuery ? rowShape : Shape{shape.end()[operand.isByDepth ? -1 : -2]};
    side.tileNumber = isQuery ? tileNumbers[0] : 0;
    side.isAlongSteps = (contiguousDim(operand.tensor) == shape.size() - 2) ==
                        operand.isByDepth;
    side.narrowestBits = FusedOps(operand.tensor).narrowestBits;
  }
  factors.load = [this, operands](Indexer &indexer,
                                  ArrayRef<TileFactors::Place> places,
                                  function_ref<void()> whileLoading) {
    SmallVector<Element> elements;
    for (auto [side, line, step] : places) {
      auto [tensor, isByDepth] = operands[side];
      Coordinates place = batch;
      place.append({isByDepth ? step : line, isByDepth ? line : step});
      elements.push_back(
          side == 0 && !isByDepth
              ? at(indexer, tensor, line, step)
              : Element{tensor, indexer.linearize(place, shapeOf(tensor))});
    }
    Values values =
        Evaluator(context, indexer).evaluate(elements, whileLoading);
    for (Value &value : values)
      value = attention::widen(e, value).value;
    return values;
  };
  return factors;
}

SmallVector<Index> AttentionTiles::ownRows(Indexer &indexer, Int group,
                                           int64_t width) const {
  SmallVector<Index> own =
      neighbours(indexer, tileNumbers[0] * (tile[0] / width) + group, width,
                 indexer.evaluate(rows));
  for (Index row : own)
    indexer.delinearize(row, rowShape);
  return own;
}

Values AttentionTiles::valuesAt(Indexer &indexer, Value tensor,
                                ArrayRef<Pair> pairs) {
  if (!tensor)
    return Values(pairs.size(), nullptr);
  return Evaluator(context, indexer)
      .evaluate(llvm::map_to_vector(pairs, [&](Pair pair) {
        return at(indexer, tensor, pair.first, pair.second);
      }));
}

Values AttentionTiles::biasesAt(Indexer &indexer, ArrayRef<Pair> pairs) {
  return valuesAt(indexer, op.getBias(), pairs);
}

SmallVector<Bool> AttentionTiles::areIncluded(Indexer &indexer,
                                              ArrayRef<Pair> pairs) {
  SmallVector<Bool> all;
  for (auto [pair, allowed] :
       llvm::zip_equal(pairs, valuesAt(indexer, op.getMask(), pairs))) {
    all.push_back(allowed ? Bool(e, allowed) : Bool(true));
    if (op.getCausal())
      all.back() =
          all.back() &
          (indexer.toInt(pair.second) <=
           indexer.toInt(indexer.delinearize(pair.first, rowShape)[1]));
  }
  return all;
}

Real AttentionTiles::scale(Indexer &indexer) {
  return {
      e,
      Evaluator(context, indexer).evaluate(Element{op.getScale(), 0}).front()};
}

KeyRange AttentionTiles::findKeys(Indexer &outer, int64_t threads) {
  Index keyCount = outer.evaluate(keys);
  KeyRange range{0, outer.toInt(keyCount), outer.toInt(keyCount)};
  Int firstRow = tileNumbers[0] * tile[0];
  Int rowCount = min(outer.toInt(outer.evaluate(rows)) - firstRow, tile[0]);
  if (op.getCausal()) {
    // A tile may end one head and begin the next.
    Int queries = outer.toInt(outer.evaluate(rowShape[1])),
        first = firstRow % queries;
    range.end = min(range.end, min(first + rowCount, queries));
    range.plainEnd =
        min(range.end, select(first + rowCount > queries, 0, first) + 1);
  }
  if (!op.getMask())
    return range;

  Shape shape = shapeOf(op.getMask());
  if (shape.end()[-2] == 1 && (shape.end()[-3] == 1 || rowShape[0] == 1))
    rowCount = 1;
  Int runs = (range.end + (kMaskRun - 1)) / kMaskRun;
  // Three minima: that of the negated ends is the last end.
  Values least =
      loop(e, threadNumber(e), rowCount * runs, threads,
           {emit(e, range.end), emit(e, range.plainEnd), emit(e, Int(0))},
           [&](Int number, ValueRange before) {
             Indexer indexer = outer;
             Int run = number % runs, first = run * kMaskRun;
             Index row = indexer.fromValue(firstRow + number / runs);
             SmallVector<Pair> pairs;
             for (Index key : neighbours(indexer, run, kMaskRun, keyCount))
               pairs.push_back({row, key});
             Bool any = false, all = true;
             for (Value allowed : valuesAt(indexer, op.getMask(), pairs))
               any = any | Bool(e, allowed), all = all & Bool(e, allowed);
             auto lower = [&](unsigned which, Bool counts, Int bound) {
               Int old(e, before[which]);
               return select(counts, min(old, bound), old).value;
             };
             return Values{lower(0, any, first), lower(1, !all, first),
                           lower(2, any, -(first + kMaskRun))};
           });
  auto ofWorkgroup = [&](Value own) {
    return Int(e,
               gpu::AllReduceOp::create(e, own,
                                        e.getAttr<gpu::AllReduceOperationAttr>(
                                            gpu::AllReduceOperation::MINSI),
                                        /*uniform=*/true));
  };
  return {ofWorkgroup(least[0]), ofWorkgroup(least[1]),
          min(range.end, -ofWorkgroup(least[2]))};
}

void AttentionTiles::storeOutput(Indexer &outer, Int row, Int group,
                                 ValueRange values) {
  int64_t width = values.size();
  row = tileNumbers[0] * tile[0] + row;
  group = tileNumbers[1] * (tile[1] / width) + group;
  Index count = outer.evaluate(columns);
  Bool isInside = isLive & (row < outer.toInt(outer.evaluate(rows))) &
                  (group * width < outer.toInt(count));
  when(isInside & bool(output.buffer), [&] {
    Indexer indexer = outer;
    SmallVector<Index> positions;
    for (Index column : neighbours(indexer, group, width, count))
      positions.push_back(
          at(indexer, output.value, indexer.fromValue(row), column).position);
    context.perRow[output.value] = values;
    storeElements(context, indexer, output, positions, [&](unsigned lane) {
      return lane == 0 || count.divisor() % width == 0
                 ? Bool(true)
                 : group * width + lane < indexer.toInt(count);
    });
  });
}

void AttentionTiles::storeLogSum(Indexer &outer, Int row,
                                 function_ref<Real()> logSum) {
  Int count = outer.toInt(outer.evaluate(rows));
  Bool isInTile = row < tile[0];
  row = tileNumbers[0] * tile[0] + row;
  when(isLive & isInTile & (row < count) & (tileNumbers[1] == 0) &
           needsLogSums(),
       [&] {
         Indexer indexer = outer;
         Int position =
             indexer.toInt(indexer.linearize(batch, batchShape)) * count + row;
         memref::StoreOp::create(e, logSum().value, logSums.buffer,
                                 fromBits(e, position, e.getIndexType()));
       });
}

FailureOr<Launch> emitAttention(KernelContext &context, Indexer &indexer,
                                ArrayRef<Output> outputs,
                                const Schedule &schedule) {
  AttentionTiles tiles(
      context, outputs.front().value.getDefiningOp<AttentionOp>(), outputs);
  if (schedule.kind == Schedule::MatrixAttention)
    return emitMatrixAttention(tiles, indexer);
  return emitScalarAttention(tiles, indexer);
}

} // namespace mlir::spirv_ext
