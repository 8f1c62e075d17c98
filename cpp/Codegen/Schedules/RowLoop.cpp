#include "Codegen/Schedules/RowLoop.h"

namespace mlir::spirv_ext {

Value Scratch::get(Emitter &e, int64_t words) {
  if (!memory) {
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPointToStart(
        &e.getBlock()->getParent()->getParentOfType<gpu::GPUFuncOp>().front());
    memory = allocateShared(e, words, Type(), isWide);
  }
  auto type = cast<MemRefType>(memory.getType());
  if (words > type.getNumElements())
    memory.setType(type.clone(words));
  return memory;
}

OwnSteps Team::ownSteps(Indexer &indexer, Steps all, Int trip) const {
  OwnSteps own;
  int64_t runs = termsEach / termWidth;
  bool areWhole = !all.count.base && all.count.offset % (size * termsEach) == 0;
  Int first = trip * (size * runs) + turn;
  for (int64_t run = 0; run < runs; ++run) {
    Int number = first + run * size;
    SmallVector<Index> steps;
    if (!areWhole)
      steps = neighbours(indexer, number, termWidth, all.count);
    Bool exists = true;
    for (int64_t lane = 0; lane < termWidth; ++lane) {
      if (areWhole)
        steps.push_back(
            {first.value, termWidth, run * size * termWidth + lane});
      else if (lane == 0 || all.count.divisor() % termWidth != 0)
        exists =
            unsignedLess(number * termWidth + lane, indexer.toInt(all.count));
      own.steps.push_back(indexer.add(all.first, steps[lane]));
      own.exist.push_back(exists);
    }
  }
  return own;
}

static SmallVector<Value> valuesReadBy(linalg::LinalgOp op) {
  SmallVector<Value> values = op.getDpsInputs();
  llvm::append_range(values, valuesUsedBy(op, /*includeOperands=*/false));
  return values;
}

RowLoop::RowLoop(KernelContext &context, linalg::LinalgOp op)
    : context(context), e(context.e), op(op), nest(op), fold(Fold::match(op)),
      fused(valuesReadBy(op)), isAlongMemory(spirv_ext::isAlongMemory(op)) {
  result = *llvm::find_if(op->getResults(),
                          [](Value value) { return !value.use_empty(); });
  Shape counts = loopsOf(op);
  for (OpOperand *input : op.getDpsInputOperands()) {
    AffineMap map = op.getMatchingIndexingMap(input);
    auto differsByRow = [&](auto loop) {
      return loop.value() == utils::IteratorType::parallel &&
             counts[loop.index()] != 1 && map.isFunctionOfDim(loop.index());
    };
    hasSharedInput |= map.getNumResults() != 0 &&
                      llvm::none_of(llvm::enumerate(op.getIteratorTypesArray()),
                                    differsByRow);
  }
  if (isLight())
    chunk = kWidestAccessBits / fused.narrowestBits;
}

bool RowLoop::isLight() const {
  return fused.cost + costOf(op) <= kMemoryBoundCost;
}

Values RowLoop::initialValues(Indexer &indexer, ArrayRef<Index> rows) {
  SmallVector<Element> elements;
  for (auto [lane, row] : llvm::enumerate(rows))
    for (OpOperand &init : op.getDpsInitsMutable()) {
      elements.push_back(
          nest.at(indexer, init, nest.point(indexer, {result, row}, 0)));
      elements.back().lane = lane;
    }
  return Evaluator(context, indexer).evaluate(elements);
}

static Accumulation accumulationAt(linalg::LinalgOp op, size_t number) {
  return *Accumulation::of(op, number % op->getNumResults());
}

Values RowLoop::neutralValues(ValueRange initial) {
  Values neutral(initial);
  for (auto [i, value] : llvm::enumerate(neutral))
    if (Value identity = accumulationAt(op, i).identity(e))
      value = identity;
  return neutral;
}

Values RowLoop::combine(ValueRange earlier, ValueRange later) {
  Values totals;
  for (auto [i, a, b] : llvm::enumerate(earlier, later))
    totals.push_back(accumulationAt(op, i).combine(e, a, b));
  return totals;
}

Values RowLoop::unlessEmpty(Indexer &indexer, ValueRange results,
                            ValueRange initial) {
  Bool isEmpty = indexer.toInt(nest.stepsOf(indexer, 0).count) == 0;
  Values chosen;
  for (auto [value, first] : llvm::zip_equal(results, initial))
    chosen.push_back(selectValue(isEmpty, first, value));
  return chosen;
}

SetVector<AffineExpr> RowLoop::stepSizes() const {
  SetVector<AffineExpr> sizes = fused.innerSizes;
  sizes.insert(nest.reductionShape.back());
  return sizes;
}

/// A GPU needs many loads under way, but a CPU's driver compiles long code
/// slowly.
int64_t RowLoop::unrolledSteps(const Team &team) const {
  if (!isLight())
    return 1;
  // A step on f32 is an instruction or two, so many of them are still short.
  bool isShort = getElementTypeOrSelf(result).isF32();
  int64_t most = !isShort ? 64 : isAlongMemory ? 512 : 256;
  int64_t wanted = std::max<int64_t>(most / team.rows.size(), 4);
  int64_t steps = isAlongMemory ? chunk : 1;
  if (context.target.isGpu())
    steps = std::max(steps, std::min(wanted, isAlongMemory ? kBlockTerms : 16));
  return llvm::bit_floor(
      uint64_t(std::clamp<int64_t>(nest.mostSteps, 1, steps)));
}

Values RowLoop::take(Indexer &outer, Team &team, Steps steps, ValueRange start,
                     Int turn, int64_t stride) {
  // Threads that take turns load best where each has one chunk.
  int64_t run = stride > 1 ? chunk : unrolledSteps(team);
  Indexer aligned = outer;
  Bool isAligned =
      assumeMultiples(aligned, team.rowSizes.getArrayRef(), team.rowWidth);
  if (isAlongMemory)
    isAligned = isAligned & assumeMultiples(aligned, stepSizes().getArrayRef(),
                                            std::min(chunk, run));

  SmallVector<Index> rows = isAligned.value ? team.rowsIn(aligned) : team.rows;
  auto takeRun = [&](const Indexer &known, ArrayRef<Index> rows, Int number,
                     int64_t length, ValueRange before) {
    Indexer indexer = known;
    Index first = indexer.add(
        steps.first, indexer.multiply(indexer.fromValue(number), length));
    OwnSteps own{{}, SmallVector<Bool>(length, true)};
    for (int64_t step = 0; step < length; ++step)
      own.steps.push_back(indexer.add(first, step));
    return takeSteps(indexer, rows, before, own);
  };
  auto isOpen = [&](Int number) {
    if (!op->hasAttr(kGatedNote))
      return Bool(true);
    Indexer indexer = aligned;
    SmallVector<Element> gates;
    Index first = indexer.add(steps.first,
                              indexer.multiply(indexer.fromValue(number), run));
    for (int64_t step = 0; step < run; ++step)
      for (Index row : rows)
        gates.push_back(nest.at(
            indexer, *op.getDpsInputOperands().back(),
            nest.point(indexer, {result, row}, indexer.add(first, step))));
    Bool isAnyOpen = false;
    Values values = Evaluator(context, indexer).evaluate(gates);
    for (Value gate : SetVector<Value>(values.begin(), values.end()))
      isAnyOpen = isAnyOpen | Bool(e, gate);
    return isAnyOpen;
  };
  auto takeEach = [&](Int first, Int end, int64_t stride, ValueRange before) {
    return loop(e, first, end, stride, before, [&](Int step, ValueRange last) {
      return takeRun(outer, team.rows, step, 1, last);
    });
  };

  Int count = outer.toInt(steps.count);
  Int runs = select(isAligned, count / run, 0);
  Values totals =
      loop(e, turn, runs, stride, start, [&](Int number, ValueRange before) {
        auto unrolled = [&] {
          return takeRun(aligned, rows, number, run, before);
        };
        auto compact = [&] {
          return takeEach(number * run, number * run + run, 1, before);
        };
        return branch(
            run == 1 || context.target.isOpenCL() ? Bool(true) : isOpen(number),
            [&] {
              return run == 1 ? unrolled()
                              : speculate(context, unrolled, compact);
            },
            [&] { return Values(before); });
      });
  if (isAligned.is(true) && steps.count.divisor() % run == 0)
    return totals;
  return takeEach(runs * run + turn, count, stride, totals);
}

Values RowLoop::takeHeld(Indexer &indexer, Team &team, ValueRange start) {
  return takeSteps(indexer, team.rows, start, *team.held, &team.memo);
}

Values RowLoop::takeSteps(Indexer &indexer, ArrayRef<Index> rows,
                          ValueRange start, const OwnSteps &own,
                          Evaluator::Memo *memo) {
  Evaluator evaluator(context, indexer, memo);
  SmallVector<Coordinates> points;
  SmallVector<Element> elements;
  for (Index step : own.steps)
    for (auto [lane, row] : llvm::enumerate(rows)) {
      points.push_back(nest.point(indexer, {result, row}, step));
      for (Element read : evaluator.readsOfStep(nest, points.back()))
        elements.emplace_back(read).lane = lane;
    }
  Values values = evaluator.evaluate(elements), running(start);
  ArrayRef<Value> reads = values;
  size_t results = op->getNumResults();
  for (auto [i, at] : llvm::enumerate(points)) {
    auto mine =
        MutableArrayRef(running).slice(i % rows.size() * results, results);
    for (auto [total, next] :
         llvm::zip_equal(mine, evaluator.runStep(nest, at, reads, mine)))
      total = selectValue(own.exist[i / rows.size()], next, total);
  }
  return running;
}

} // namespace mlir::spirv_ext
