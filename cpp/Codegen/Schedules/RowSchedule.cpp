// Gives each team of threads its rows, runs the long reductions for them, and
// makes those rows of the outputs.

#include "Codegen/Schedules/RowPlan.h"

namespace mlir::spirv_ext {

namespace {
class Rows {
public:
  Rows(KernelContext &context, Block &body, ArrayRef<Output> outputs,
       const Schedule &schedule)
      : context(context), e(context.e), fewSide(schedule.fewSide) {
    for (Operation &op : body) {
      if (isLongReduction(&op))
        loops.try_emplace(&op, context, cast<linalg::LinalgOp>(op));
      if (isPerRow(&op))
        perRow.push_back(&op);
    }
    RowLoop &last = loops.back().second;
    count = countOf(last.result);
    length = SizeProduct(shapeOf(outputs.front().value))
                 .over(SizeProduct(shapeOf(last.result)))
                 .expression(e.getContext());
    for (const Output &output : outputs)
      (length == 1 || countRatio(output.value, last.result) == 1 ? rowOutputs
                                                                 : longOutputs)
          .push_back(output);
    if (fewSide) {
      contraction = Contraction::match(last.op, loopsOf(last.op));
      fewLines = schedule.lines[*fewSide];
      last.isAlongMemory = contraction->sides[1 - *fewSide].isAlongSteps;
    }

    RowWork work{context.target,
                 /*loops=*/{},
                 count,
                 length,
                 last.nest.mostSteps,
                 fewLines,
                 /*outputBits=*/32,
                 hasScalarLoop(body)};
    if (work.steps == INT64_MAX)
      work.steps = schedule.steps;
    for (RowLoop &loop : llvm::make_second_range(loops))
      work.loops.push_back(&loop);
    for (const Output &output : outputs)
      work.outputBits = std::min<int64_t>(work.outputBits,
                                          storageBits(output.value.getType()));
    plan = RowPlan::of(work);
    fewLines = plan.lines;
  }

  Launch emit(Indexer &indexer) {
    AffineExpr teams = placeTeam(indexer);
    if (plan.isHeld)
      team.held = team.ownSteps(indexer, {0, indexer.evaluate(length)}, 0);
    for (Operation *op : perRow) {
      auto loop = loops.find(op);
      Values values = loop != loops.end()
                          ? reduce(loop->second, indexer)
                          : evaluateRows(indexer, op->getResult(0));
      for (auto [i, value] : llvm::enumerate(values))
        context.perRow[op->getResult(i % op->getNumResults())].push_back(value);
    }
    when(isLive, [&] {
      if (!longOutputs.empty())
        plan.isHeld ? storeRuns(indexer, *team.held, team.termWidth, &team.memo)
                    : storeLongRow(indexer);
      if (!rowOutputs.empty())
        storeRows(indexer);
    });
    return {int32_t(team.size * team.count), teams.ceilDiv(team.count)};
  }

private:
  AffineExpr linesOf(unsigned side) const {
    return product(contraction->sides[side].shape, e.getContext());
  }

  /// Returns the count of teams.
  AffineExpr placeTeam(Indexer &indexer) {
    team.size = plan.teamSize, team.count = plan.teams;
    team.termsEach = plan.termsEach, team.termWidth = plan.termWidth;
    team.rowWidth = plan.rowWidth;
    Int thread = threadNumber(e);
    team.turn = team.size == 1
                    ? 0
                    : thread / (plan.together * team.count) * plan.together +
                          thread % plan.together;
    team.number = team.count == 1 ? 0 : thread / plan.together % team.count;

    // A row has a batch, one of the few lines, and a place along the many.
    RowLoop &last = loops.back().second;
    Shape shape = shapeOf(last.result);
    AffineExpr few = fewSide ? linesOf(*fewSide) : e.getAffineConstantExpr(1);
    AffineExpr many =
        fewSide ? linesOf(1 - *fewSide)
                : product(ArrayRef(shape).drop_front(partStepsOf(last.op) != 0),
                          e.getContext());
    Shape grid = fewSide ? contraction->batchShape : Shape{last.nest.parts};
    grid.append(
        {few.ceilDiv(fewLines ? fewLines : 1), many.ceilDiv(team.rowWidth)});
    if (!last.isAlongMemory && !shape.empty()) {
      if (!fewSide)
        team.rowSizes = last.fused.innerSizes;
      team.rowSizes.insert(fewSide
                               ? contraction->sides[1 - *fewSide].shape.back()
                               : shape.back());
    }

    // A spare team repeats the last one's work and stores nothing, so that no
    // barrier sits in a branch.
    AffineExpr teams = product(grid, e.getContext());
    Int number = workgroupNumber(e) * team.count + team.number,
        total = indexer.toInt(indexer.evaluate(teams));
    isLive = unsignedLess(number, total);
    Coordinates batch = indexer.delinearize(
        indexer.fromValue(unsignedMin(number, total - 1)), grid);
    Int alongMany = indexer.toInt(batch.pop_back_val()),
        alongFew = indexer.toInt(batch.pop_back_val());
    team.part = last.nest.parts == 1 ? Index(0) : batch.front();
    team.rowsIn = [=, &last](Indexer &indexer) {
      SmallVector<Index> rows;
      SmallVector<Index> places =
          neighbours(indexer, alongMany, team.rowWidth, indexer.evaluate(many));
      if (!fewSide) {
        for (Index place : places)
          rows.push_back(
              indexer.linearize({team.part, place}, {last.nest.parts, many}));
        return rows;
      }
      for (Index line :
           neighbours(indexer, alongFew, fewLines, indexer.evaluate(few)))
        for (Index place : places)
          rows.push_back(
              last.nest
                  .at(indexer, *last.op.getDpsInitOperand(0),
                      last.nest.point(indexer, *contraction, batch,
                                      *fewSide ? std::array{place, line}
                                               : std::array{line, place},
                                      0))
                  .position);
      return rows;
    };
    team.rows = team.rowsIn(indexer);

    auto exists = [&](Int group, int64_t width, int64_t lane, AffineExpr size) {
      Index lines = indexer.evaluate(size);
      return lane == 0 || lines.divisor() % width == 0
                 ? Bool(true)
                 : group * width + lane < indexer.toInt(lines);
    };
    for (int64_t lane : llvm::seq<int64_t>(team.rows.size()))
      rowExists.push_back(
          exists(alongFew, fewLines, lane / team.rowWidth, few) &
          exists(alongMany, team.rowWidth, lane % team.rowWidth, many));
    return teams;
  }

  Values reduce(RowLoop &loop, Indexer &indexer) {
    if (!isParallel(loop.op) || (team.size == 1 && !blockTermsOf(loop.op)))
      return reduceInChain(loop, indexer, team);
    bool isAnyOrder =
        team.count == 1 && isOrderFree(loop.op) && loop.isAlongMemory;
    return (isAnyOrder ? reduceInAnyOrder : reduceInTree)(loop, indexer, team);
  }

  Values evaluateRows(Indexer &indexer, Value tensor) {
    SmallVector<Element> elements;
    for (auto [lane, row] : llvm::enumerate(team.rows))
      elements.push_back({tensor, row, unsigned(lane)});
    return Evaluator(context, indexer).evaluate(elements);
  }

  void storeRows(Indexer &indexer) {
    int64_t lanes = team.rows.size();
    if (lanes <= kQuad || lanes > team.size)
      return when(team.turn == 0, [&] {
        storeElements(context, indexer, rowOutputs, team.rows,
                      [&](unsigned lane) { return rowExists[lane]; });
      });
    // Many rows would repeat much code, so each goes to a thread of its own.
    Values rows, exist;
    for (auto [row, exists] : llvm::zip_equal(team.rows, rowExists)) {
      rows.push_back(spirv_ext::emit(e, indexer.toInt(row)));
      exist.push_back(spirv_ext::emit(e, exists));
    }
    for (Operation *op : perRow)
      for (Value result : op->getResults())
        if (auto found = context.perRow.find(result);
            found != context.perRow.end())
          found->second = {pick(team.turn, found->second)};
    when((team.turn < lanes) & Bool(e, pick(team.turn, exist)), [&] {
      storeElements(context, indexer, rowOutputs, Index(pick(team.turn, rows)),
                    [](unsigned) { return true; });
    });
  }

  /// Makes the elements `own` of the row, and stores them in runs of `width`.
  void storeRuns(Indexer &indexer, const OwnSteps &own, int64_t width,
                 Evaluator::Memo *memo) {
    SmallVector<Element> elements;
    for (const Output &output : longOutputs)
      for (Index step : own.steps)
        elements.push_back(
            {output.value,
             indexer.linearize({team.rows.front(), step}, {count, length})});
    Values values = Evaluator(context, indexer, memo).evaluate(elements);
    for (size_t first = 0; first < values.size(); first += width)
      when(own.exist[first % own.steps.size()], [&] {
        Indexer nested = indexer;
        storeLanes(e, nested, longOutputs[first / own.steps.size()].buffer,
                   elements[first].position,
                   ArrayRef(values).slice(first, width));
      });
  }

  void storeLongRow(Indexer &outer) {
    FusedOps fused(valuesOf(longOutputs));
    unsigned narrowest = 32, widest = std::max(fused.widestBits, 32u);
    for (const Output &output : longOutputs)
      narrowest = std::min(narrowest, storageBits(output.value.getType()));
    int64_t wanted = std::max(32 / narrowest, fused.cost <= kMemoryBoundCost
                                                  ? kWidestAccessBits / widest
                                                  : 1);
    Index size = outer.evaluate(length);
    int64_t width = std::gcd(wanted, size.divisor());
    loop(e, team.turn, outer.toInt(outer.divide(size, width).first), team.size,
         {}, [&](Int run, ValueRange) {
           Indexer indexer = outer;
           OwnSteps own{{}, SmallVector<Bool>(width, true)};
           for (int64_t lane = 0; lane < width; ++lane)
             own.steps.push_back(indexer.add(
                 indexer.multiply(indexer.fromValue(run), width), lane));
           storeRuns(indexer, own, width, nullptr);
           return Values();
         });
  }

  KernelContext &context;
  Emitter &e;
  /// Those that have one element for each row, and the others.
  SmallVector<Output> rowOutputs, longOutputs;
  SmallVector<Operation *> perRow;
  llvm::MapVector<Operation *, RowLoop> loops;
  /// The rows, and the elements that each output has for one of them.
  AffineExpr count, length;
  /// For a product with few lines: their side, and how many a team takes.
  std::optional<unsigned> fewSide;
  std::optional<Contraction> contraction;
  int64_t fewLines = 0;
  RowPlan plan;
  Team team;
  Bool isLive;
  SmallVector<Bool> rowExists;
};
} // namespace

Launch emitRows(KernelContext &context, Indexer &indexer, Block &body,
                ArrayRef<Output> outputs, const Schedule &schedule) {
  return Rows(context, body, outputs, schedule).emit(indexer);
}

} // namespace mlir::spirv_ext
