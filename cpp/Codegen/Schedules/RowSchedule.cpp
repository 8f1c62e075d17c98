// Reductions whose order is free, along contiguous memory, are shared by the
// threads of a workgroup. Any others run in order: along memory with a few
// threads to load each row, and across it with a thread for each row.

#include "Codegen/Schedule.h"
#include "Emit/ToArith.h"
#include "Numerics/Formats/Format.h"
#include "mlir/Dialect/GPU/Utils/GPUUtils.h"

namespace mlir::spirv_ext {

using Kind = gpu::AllReduceOperation;

/// What a partial result starts from; null if counting the initial value many
/// times does no harm.
static Value identityOf(Emitter &e, const Combiner &combiner) {
  Type type = combiner.op->getResult(0).getType();
  const Format *format = Format::of(type);
  if (combiner.kind == Kind::MUL)
    return fromBits(e, format ? format->oneCode() : 1, type);
  if (combiner.kind == Kind::ADD || combiner.kind == Kind::XOR)
    return fromBits(
        e, format && format->hasNegativeZero() ? format->signMask() : 0, type);
  return nullptr;
}

/// The threads that load one row in order, and the terms that each has at once.
constexpr int64_t kStagingThreads = 8, kStagedTerms = 8;
/// The elements of its row that a thread can keep in registers between loops.
constexpr int64_t kHeldElements = 16;

namespace {
/// The loop of one long reduction, for some rows at once.
class Loop {
public:
  Loop(KernelContext &context, linalg::LinalgOp op)
      : op(op), nest(op), fused(context, readValues()),
        steps(product(nest.reductionShape, op.getContext())),
        isAlongMemory(spirv_ext::isAlongMemory(op)), context(context),
        e(context.e) {
    // Its rows are those of the results that are used.
    result = *llvm::find_if(op->getResults(),
                            [](Value value) { return !value.use_empty(); });
    for (OpOperand *input : op.getDpsInputOperands()) {
      AffineMap map = op.getMatchingIndexingMap(input);
      hasSharedInput |=
          map.getNumResults() != 0 &&
          llvm::none_of(map.getResults(), [&](AffineExpr index) {
            return dependsOn(op, index, utils::IteratorType::parallel);
          });
    }
    if (isAlongMemory && fused.cost + costOf(op) <= kMemoryBoundCost)
      chunk = kWidestAccessBits / fused.narrowestBits;
    if (std::optional<int64_t> inner = constantOf(nest.reductionShape.back()))
      chunk = std::gcd(chunk, constantOf(steps).value_or(*inner));
  }

  /// Values come as all results of the first row, then those of the next.
  Values initialValues(Indexer &indexer, ArrayRef<Index> rows) {
    SmallVector<Element> elements;
    for (auto [lane, row] : llvm::enumerate(rows))
      for (OpOperand &init : op.getDpsInitsMutable()) {
        elements.push_back(
            nest.at(indexer, init, nest.point(indexer, {result, row}, 0)));
        elements.back().lane = lane;
      }
    return Evaluator(context, indexer).evaluate(elements);
  }

  /// Takes the chunks `first`, `first + stride`, ... of the steps.
  Values run(Indexer &outer, ArrayRef<Index> rows, ValueRange start, Int first,
             int64_t stride, bool mayChunk) {
    if (!mayChunk || chunk == 1)
      return runChunks(outer, rows, start, first, stride, 1);
    SetVector<AffineExpr> sizes = fused.innerSizes;
    sizes.insert(nest.reductionShape.back());
    return specialize(outer, true, sizes.getArrayRef(), chunk,
                      [&](Indexer &indexer, bool isAligned) {
                        return runChunks(indexer, rows, start, first, stride,
                                         isAligned ? chunk : 1);
                      });
  }

  /// Takes `steps` of one row with no loop, so that `memo` can keep what they
  /// read.
  Values runUnrolled(Indexer &indexer, Index row, ValueRange start,
                     ArrayRef<Index> steps, Evaluator::Memo &memo) {
    Evaluator evaluator(context, indexer, &memo);
    return takeSteps(indexer, evaluator, row, start, steps);
  }

  /// `kStagingThreads` threads take turns to put terms of `row` into `memory`,
  /// from word `first` on. Each then takes all of those, and has the total.
  Values runStaged(Indexer &outer, Index row, Int turn, Value memory,
                   Int first) {
    constexpr int64_t kSpan = kStagingThreads * kStagedTerms;
    Fold fold = *Fold::match(op);
    int64_t words = wordsOf(fold.term.value.getType());
    Index count = outer.evaluate(steps);
    SetVector<AffineExpr> sizes = fused.innerSizes;
    sizes.insert(nest.reductionShape.back());
    auto stage = [&](Indexer &indexer, Int span) {
      SmallVector<SlicePoint> points;
      for (Index step : neighbours(indexer, span * kStagingThreads + turn,
                                   kStagedTerms, indexer.evaluate(steps)))
        points.push_back(
            {&fold.term, nest.point(indexer, {result, row}, step)});
      return Evaluator(context, indexer).evaluate(nest, points);
    };
    // With a second value in `start`, it uses the device's own addition, and
    // that value says whether a term was too small for it.
    auto combine = [&](Int terms, int64_t width, ValueRange start) {
      return loop(e, 0, terms, width, start, [&](Int at, ValueRange before) {
        Values next(before);
        for (Value term : loadWords(e, memory, first + at * words, width,
                                    fold.term.value.getType())) {
          IRMapping mapping;
          mapping.map(op.getRegionOutputArgs().front(), next[0]);
          mapping.map(fold.term.value, term);
          next[0] = e.clone(*fold.combine, mapping)->getResult(0);
          if (next.size() == 2) {
            markNative(next[0].getDefiningOp());
            next[1] = (Bool(e, next[1]) | isTiny(e, term)).value;
          }
        }
        return next;
      });
    };
    auto take = [&](Int terms, int64_t width, ValueRange start) {
      if (!isSumWithSubnormals(context, fold.combine))
        return combine(terms, width, start);
      Values quick =
          combine(terms, width, {start[0], isTiny(e, start[0]).value});
      Values careful = combine(select(Bool(e, quick[1]), terms, 0), 1, start);
      return Values{arith::SelectOp::create(e, quick[1], careful[0], quick[0])};
    };
    return loop(
        e, 0, outer.toInt(outer.evaluate(steps.ceilDiv(kSpan))), 1,
        initialValues(outer, row), [&](Int span, ValueRange before) {
          Indexer indexer = outer;
          Values terms = specialize(
              indexer, true, sizes.getArrayRef(), kStagedTerms,
              [&](Indexer &nested, bool) { return stage(nested, span); });
          gpu::BarrierOp::create(e);
          for (int64_t part = 0; part < kStagedTerms; part += kQuad)
            storeWords(e, memory, first + (turn * kStagedTerms + part) * words,
                       ArrayRef(terms).slice(part, kQuad));
          gpu::BarrierOp::create(e);
          if (count.divisor() % kSpan == 0)
            return take(kSpan, kQuad, before);
          Int left = indexer.toInt(count) - span * kSpan;
          // PoCL's compiler can fail on a loop in a branch between barriers.
          if (context.target.isOpenCL())
            return take(min(left, kSpan), 1, before);
          return branch(
              left >= kSpan, [&] { return take(kSpan, kQuad, before); },
              [&] { return take(left, 1, before); });
        });
  }

  /// Combines what `runMine` gives each thread of a workgroup. Without
  /// `addsInitial` it leaves out the initial value.
  Values runShared(Indexer &indexer, ArrayRef<Index> rows, bool addsInitial,
                   function_ref<Values(ValueRange start)> runMine) {
    Values initial = initialValues(indexer, rows), start = initial;
    auto combinerOf = [&](size_t i) {
      return *findCombiner(op, i % op->getNumResults());
    };
    for (auto [i, value] : llvm::enumerate(start))
      if (Value identity = identityOf(e, combinerOf(i)))
        value = identity;
    Values totals = runMine(start);
    for (auto [i, total] : llvm::enumerate(totals)) {
      Combiner combiner = combinerOf(i);
      total = gpu::AllReduceOp::create(
          e, total, e.getAttr<gpu::AllReduceOperationAttr>(combiner.kind),
          /*uniform=*/true);
      if (addsInitial && identityOf(e, combiner))
        total = emitCombination(
            e, gpu::convertReductionKind(combiner.kind), initial[i], total,
            e.getAttr<arith::FastMathFlagsAttr>(flagsOf(combiner.op)));
      if (addsInitial && combiner.mayChangeInitial() && !constantOf(steps))
        total = arith::SelectOp::create(
            e, emit(e, indexer.toInt(indexer.evaluate(steps)) == 0), initial[i],
            total);
    }
    return totals;
  }

  linalg::LinalgOp op;
  LoopNest nest;
  FusedOps fused;
  AffineExpr steps;
  Value result;
  bool isAlongMemory, hasSharedInput = false;
  /// The steps that one trip takes.
  int64_t chunk = 1;

private:
  SmallVector<Value> readValues() {
    SmallVector<Value> values = op.getDpsInputs();
    llvm::append_range(values, valuesUsedBy(op, /*includeOperands=*/false));
    return values;
  }

  Values runChunks(Indexer &outer, ArrayRef<Index> rows, ValueRange start,
                   Int first, int64_t stride, int64_t width) {
    Int chunks = outer.toInt(outer.divide(outer.evaluate(steps), width).first);
    return loop(e, first, chunks, stride, start,
                [&](Int chunk, ValueRange before) {
                  Indexer indexer = outer;
                  Evaluator evaluator(context, indexer);
                  SmallVector<Index> mine;
                  for (int64_t step = 0; step < width; ++step)
                    mine.push_back({chunk.value, width, step});
                  return takeSteps(indexer, evaluator, rows, before, mine);
                });
  }

  Values takeSteps(Indexer &indexer, Evaluator &evaluator, ArrayRef<Index> rows,
                   ValueRange start, ArrayRef<Index> steps) {
    SmallVector<Coordinates> points;
    SmallVector<Element> elements;
    for (Index step : steps)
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
      llvm::copy(evaluator.runStep(nest, at, reads, mine), mine.begin());
    }
    return running;
  }

  KernelContext &context;
  Emitter &e;
};

class Rows {
public:
  Rows(KernelContext &context, Block &body, ArrayRef<Output> outputs)
      : context(context), e(context.e), outputs(outputs) {
    for (Operation &op : body) {
      auto structured = dyn_cast<linalg::LinalgOp>(op);
      bool isLoop =
          structured && isLongReduction(structured, loopsOf(structured));
      if (isLoop)
        loops.try_emplace(&op, context, structured);
      if (!isLoop && !op.hasAttr(kPerRowNote))
        continue;
      perRow.push_back(&op);
      // So that later ops fuse nothing from before this.
      for (Value result : op.getResults())
        context.perRow[result] = {};
    }
    count = countOf(last().result);
    body.walk([&](LoopLikeOpInterface) { hasScalarLoop = true; });
  }

  Launch schedule(Indexer &indexer) {
    if (outputs.front().value.getDefiningOp<PartialsOp>())
      return emitPartials(indexer, threadsFor(context.target, kPartialThreads));
    length = SizeProduct(shapeOf(outputs.front().value))
                 .over(SizeProduct(shapeOf(last().result)))
                 .expression(e.getContext());
    auto all = [&](bool (*holds)(linalg::LinalgOp)) {
      return llvm::all_of(loops,
                          [&](auto &loop) { return holds(loop.second.op); });
    };
    if (!all(isShared)) {
      int32_t threads = threadsFor(context.target, 64);
      // PoCL's compiler can hang on a loop in a branch between barriers.
      bool mayHang = context.target.isOpenCL() && hasScalarLoop;
      return all(isStaged) && threads >= kStagingThreads && !mayHang
                 ? emitStaged(indexer, threads)
                 : emitInOrder(indexer, threads);
    }
    if (std::optional<Launch> launch = emitHeld(indexer))
      return *launch;
    int64_t wanted = 128;
    if (std::optional<int64_t> steps = constantOf(last().steps))
      wanted = std::clamp<int64_t>(*steps / last().chunk / 4, 32, wanted);
    return emitShared(indexer, threadsFor(context.target, wanted));
  }

private:
  Loop &last() { return loops.back().second; }

  SmallVector<Index> rowsOf(Indexer &indexer, Int slot, int64_t lanes,
                            bool isWhole) {
    SmallVector<Index> rows;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      Index row(slot.value, lanes, lane);
      rows.push_back(isWhole ? row
                             : indexer.clamp(row, indexer.evaluate(count)));
    }
    return rows;
  }

  /// Computes, op by op, what there is one of for each of `rows`.
  void reduce(Indexer &indexer, ArrayRef<Index> rows,
              function_ref<Values(Loop &)> run) {
    context.perRow.clear();
    for (Operation *op : perRow) {
      auto loop = loops.find(op);
      Values values = loop != loops.end()
                          ? run(loop->second)
                          : evaluateRows(indexer, op->getResult(0), rows);
      for (auto [i, value] : llvm::enumerate(values))
        context.perRow[op->getResult(i % op->getNumResults())].push_back(value);
    }
  }

  Values evaluateRows(Indexer &indexer, Value tensor, ArrayRef<Index> rows) {
    SmallVector<Element> elements;
    for (auto [lane, row] : llvm::enumerate(rows))
      elements.push_back({tensor, row, unsigned(lane)});
    return Evaluator(context, indexer).evaluate(elements);
  }

  /// For outputs that have one element for each row.
  void storeRows(Indexer &indexer, Int slot, ArrayRef<Index> rows) {
    for (const Output &output : outputs)
      storeLanes(e, indexer, output.buffer, {slot.value, int64_t(rows.size())},
                 evaluateRows(indexer, output.value, rows));
  }

  /// Makes the chunks `first`, `first + stride`, ... of one row of each output.
  void storeLongRow(Indexer &outer, Index row, Int first, int64_t stride) {
    FusedOps fused(context, valuesOf(outputs));
    unsigned narrowest = 32, widest = std::max(fused.widestBits, 32u);
    for (const Output &output : outputs)
      narrowest = std::min(narrowest, storageBits(output.value.getType()));
    int64_t wanted = std::max(32 / narrowest, fused.cost <= kMemoryBoundCost
                                                  ? kWidestAccessBits / widest
                                                  : 1);
    Index size = outer.evaluate(length);
    int64_t width = std::gcd(wanted, size.divisor());
    auto trips = scf::ForOp::create(
        e, emit(e, first),
        emit(e, outer.toInt(outer.divide(size, width).first)),
        emit(e, Int(stride)));
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPointToStart(trips.getBody());
    Indexer indexer = outer;
    SmallVector<Element> elements;
    for (const Output &output : outputs)
      for (int64_t lane = 0; lane < width; ++lane)
        elements.push_back(
            {output.value,
             indexer.linearize({row, {trips.getInductionVar(), width, lane}},
                               {count, length})});
    Values values = Evaluator(context, indexer).evaluate(elements);
    for (auto [i, output] : llvm::enumerate(outputs))
      storeLanes(e, indexer, output.buffer, elements.front().position,
                 ArrayRef(values).slice(i * width, width));
  }

  Launch emitInOrder(Indexer &outer, int32_t threads) {
    // Enough rows to store whole words, and to load them if rows are
    // neighbours.
    int64_t lanes = 1;
    SetVector<AffineExpr> innerSizes;
    if (length == 1) {
      for (const Output &output : outputs)
        lanes =
            std::max<int64_t>(lanes, 32 / storageBits(output.value.getType()));
      for (Loop &loop : llvm::make_second_range(loops))
        if (!loop.isAlongMemory) {
          lanes = std::max<int64_t>(lanes, 32 / loop.fused.narrowestBits);
          innerSizes.insert_range(loop.fused.innerSizes);
          if (Shape shape = shapeOf(loop.result); !shape.empty())
            innerSizes.insert(shape.back());
        }
    }
    AffineExpr slots = count.ceilDiv(lanes);
    Int slot = workgroupNumber(e) * threads + threadNumber(e);
    auto body = [&](Indexer &indexer, bool isAligned) {
      SmallVector<Index> rows = rowsOf(indexer, slot, lanes, isAligned);
      reduce(indexer, rows, [&](Loop &loop) {
        return loop.run(indexer, rows, loop.initialValues(indexer, rows), 0, 1,
                        isAligned);
      });
      length == 1 ? storeRows(indexer, slot, rows)
                  : storeLongRow(indexer, rows.front(), 0, 1);
      return Values();
    };
    when(unsignedLess(slot, outer.toInt(outer.evaluate(slots))), [&] {
      Index size = outer.evaluate(count);
      Bool isWhole = true;
      if (size.divisor() % lanes != 0)
        isWhole = slot < outer.toInt(size) / lanes;
      specialize(outer, isWhole, innerSizes.getArrayRef(), lanes, body);
    });
    return {threads, slots.ceilDiv(threads)};
  }

  Launch emitStaged(Indexer &indexer, int32_t threads) {
    // A spare quad spreads the rows over the memory banks.
    int64_t pitch = 0;
    for (Loop &loop : llvm::make_second_range(loops))
      pitch = std::max(
          pitch,
          kQuad + kStagingThreads * kStagedTerms *
                      wordsOf(Fold::match(loop.op)->term.value.getType()));
    int64_t together = threads / kStagingThreads;
    Value memory = allocateShared(e, together * pitch);
    Int thread = threadNumber(e), turn = thread % kStagingThreads;
    Int number = workgroupNumber(e) * together + thread / kStagingThreads;
    Index row = neighbours(indexer, number, 1, indexer.evaluate(count)).front();
    reduce(indexer, row, [&](Loop &loop) {
      return loop.runStaged(indexer, row, turn, memory,
                            thread / kStagingThreads * pitch);
    });
    when(unsignedLess(number, indexer.toInt(indexer.evaluate(count))) &
             (length == 1 ? turn == 0 : Bool(true)),
         [&] {
           length == 1 ? storeRows(indexer, number, row)
                       : storeLongRow(indexer, row, turn, kStagingThreads);
         });
    return {threads, count.ceilDiv(together)};
  }

  /// For a norm whose row fits the registers of a workgroup: each element is
  /// loaded once, and what the loops make of it is not made again.
  std::optional<Launch> emitHeld(Indexer &indexer) {
    int64_t size = constantOf(length).value_or(0);
    if (size <= 1 || llvm::any_of(loops, [&](auto &loop) {
          return loop.second.steps != length;
        }))
      return std::nullopt;
    int32_t threads = threadsFor(
        context.target,
        std::clamp<int64_t>(
            llvm::bit_ceil(uint64_t(llvm::divideCeil(size, kHeldElements))), 32,
            1024));
    int64_t each = size / threads;
    if (size % threads != 0 || each > 2 * kHeldElements)
      return std::nullopt;
    int64_t width =
        std::gcd(each, int64_t(kWidestAccessBits / last().fused.narrowestBits));
    Int number = workgroupNumber(e), thread = threadNumber(e);
    SmallVector<Index> mine;
    for (int64_t lane = 0; lane < each; ++lane)
      mine.push_back(
          {thread.value, width, lane / width * width * threads + lane % width});

    Index row = neighbours(indexer, number, 1, indexer.evaluate(count)).front();
    Evaluator::Memo memo;
    reduce(indexer, row, [&](Loop &loop) {
      return loop.runShared(
          indexer, row, /*addsInitial=*/true, [&](ValueRange start) {
            return loop.runUnrolled(indexer, row, start, mine, memo);
          });
    });
    when(unsignedLess(number, indexer.toInt(indexer.evaluate(count))), [&] {
      for (const Output &output : outputs) {
        SmallVector<Element> elements;
        for (Index step : mine)
          elements.push_back(
              {output.value, indexer.linearize({row, step}, {count, length})});
        Values values = Evaluator(context, indexer, &memo).evaluate(elements);
        for (int64_t lane = 0; lane < each; lane += width)
          storeLanes(e, indexer, output.buffer, elements[lane].position,
                     ArrayRef(values).slice(lane, width));
      }
    });
    return Launch{threads, count};
  }

  Launch emitShared(Indexer &indexer, int32_t threads) {
    // Several rows at once share the loads of what they have in common. Those
    // loads stride by a chunk, so the longest chunk needs more rows to pay for
    // them.
    int64_t lanes = !last().hasSharedInput || length != 1 ? 1
                    : last().chunk < 32                   ? 2
                                                          : 8;
    if (std::optional<int64_t> known = constantOf(count))
      lanes = std::min<int64_t>(lanes, llvm::bit_ceil(uint64_t(*known)));
    AffineExpr slots = count.ceilDiv(lanes);
    // A spare workgroup repeats the last one's work and stores nothing, so that
    // no barrier sits in a branch.
    Int number = workgroupNumber(e), thread = threadNumber(e);
    Int slotCount = indexer.toInt(indexer.evaluate(slots));
    SmallVector<Index> rows =
        rowsOf(indexer, unsignedMin(number, slotCount - 1), lanes,
               indexer.evaluate(count).divisor() % lanes == 0);
    reduce(indexer, rows, [&](Loop &loop) {
      return loop.runShared(indexer, rows, /*addsInitial=*/true,
                            [&](ValueRange start) {
                              return loop.run(indexer, rows, start, thread,
                                              threads, /*mayChunk=*/true);
                            });
    });
    when(unsignedLess(number, slotCount) &
             (length == 1 ? thread == 0 : Bool(true)),
         [&] {
           length == 1 ? storeRows(indexer, number, rows)
                       : storeLongRow(indexer, rows.front(), thread, threads);
         });
    return {threads, slots};
  }

  Launch emitPartials(Indexer &indexer, int32_t threads) {
    Int number = workgroupNumber(e), thread = threadNumber(e);
    Values total = last().runShared(
        indexer, Index(0), /*addsInitial=*/false, [&](ValueRange start) {
          return last().run(indexer, Index(0), start, number * threads + thread,
                            kPartials * threads, /*mayChunk=*/true);
        });
    when((thread == 0) & unsignedLess(number, kPartials), [&] {
      storeLanes(e, indexer, outputs.front().buffer, number.value, total);
    });
    return {threads, e.getAffineConstantExpr(kPartials)};
  }

  KernelContext &context;
  Emitter &e;
  ArrayRef<Output> outputs;
  SmallVector<Operation *> perRow;
  llvm::MapVector<Operation *, Loop> loops;
  /// The rows, and the elements that each output has for one of them.
  AffineExpr count, length;
  /// Whether the code of an element has a loop of its own.
  bool hasScalarLoop = false;
};
} // namespace

Launch emitRows(KernelContext &context, Indexer &indexer, Block &body,
                ArrayRef<Output> outputs) {
  return Rows(context, body, outputs).schedule(indexer);
}

} // namespace mlir::spirv_ext
