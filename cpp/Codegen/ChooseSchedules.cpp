// Where a size that is not known decides the best schedule, there is one for
// each range of sizes, and the host launches just one.

#include "Codegen/Schedule.h"
#include "Support/Limits.h"

namespace mlir::spirv_ext {

/// Up to this many steps, a row takes a small team.
constexpr int64_t kShortRow = 512;
/// Up to this many lines, a product takes thin tiles.
constexpr int64_t kThinProduct = 128;
/// Up to this many results, a product has too few tiles.
constexpr double kFewResults = 1 << 16;

StringRef Schedule::name() const {
  constexpr StringLiteral kNames[] = {
      "update", "map",      "transpose", "rows",
      "tiles",  "matrices", "attention", "matrix-attention"};
  return fewSide ? "few-lines" : kNames[kind];
}

/// Adds a copy of the last schedule, to go first where `size <= bound`.
static Schedule &addVariant(SmallVector<Schedule> &schedules, AffineExpr size,
                            int64_t bound) {
  AffineExpr exceeds = size.floorDiv(bound + 1).ceilDiv(kMaxElements);
  Schedule variant = schedules.back();
  schedules.back().isChosen = variant.isChosen * exceeds;
  variant.isChosen = variant.isChosen * (1 - exceeds);
  return *schedules.insert(schedules.end() - 1, variant);
}

/// The most lines on `side` for which rows beat `tiled`; 0 if they cannot run.
static int64_t mostLinesForRows(linalg::LinalgOp op,
                                const Contraction &contraction, unsigned side,
                                const Schedule &tiled, const Target &target) {
  if (!isParallel(op))
    return 0;
  if (!target.isGpu() || tiled.kind == Schedule::Matrices ||
      SizeProduct(contraction.stepShape).estimate() < kShortRow)
    return kFewLines;
  // A tile takes its steps one after another, so few tiles leave a GPU idle.
  double others = SizeProduct(contraction.sides[1 - side].shape).estimate() *
                  SizeProduct(contraction.batchShape).estimate();
  return std::clamp<int64_t>(kFewResults / std::max(others, 1.0), 2 * kFewLines,
                             8 * kFewLines);
}

static SmallVector<Schedule> chooseForProduct(linalg::LinalgOp op,
                                              const Contraction &contraction,
                                              const Target &target) {
  StringRef whyNoUnits = whyNoMatrixUnits(op, target);
  SmallVector<Schedule> schedules = {
      {whyNoUnits.empty() ? Schedule::Matrices : Schedule::Tiles,
       getAffineConstantExpr(1, op.getContext())}};
  schedules.back().whyNoUnits = whyNoUnits;
  auto linesOf = [&](unsigned side) {
    return product(contraction.sides[side].shape, op.getContext());
  };
  auto mostOf = [&](unsigned side) {
    return mostLinesForRows(op, contraction, side, schedules.back(), target);
  };
  auto takeRows = [](Schedule &schedule, unsigned side, int64_t together) {
    schedule.kind = Schedule::Rows;
    schedule.fewSide = side;
    schedule.whyNoUnits =
        "it has so few rows or columns that its loads bound it";
    schedule.lines[side] = together;
  };
  unsigned shorter = contraction.shorterSide();
  if (int64_t lines = contraction.mostLines(shorter);
      lines <= mostOf(shorter)) {
    takeRows(schedules.back(), shorter, std::min(lines, kFewLines));
    return schedules;
  }
  for (unsigned side : {0, 1}) {
    AffineExpr lines = linesOf(side);
    int64_t least = SizeProduct(lines).constant;
    if (constantOf(lines))
      continue;
    if (int64_t most = mostOf(side); least <= most)
      takeRows(addVariant(schedules, lines, most), side, kFewLines / 2);
    // If both sides are open, the second is taken to be long.
    if (least <= kThinProduct && (side == 0 || constantOf(linesOf(0))))
      addVariant(schedules, lines, kThinProduct).lines[side] = kThinProduct / 4;
  }
  return schedules;
}

SmallVector<Schedule> chooseSchedules(func::FuncOp function,
                                      const Target &target) {
  AffineExpr always = getAffineConstantExpr(1, function.getContext());
  ValueRange outputs = function.front().getTerminator()->getOperands();
  if (function->hasAttr(kInPlaceNote))
    return {{Schedule::Update, always}};
  if (auto op = outputs.front().getDefiningOp<AttentionOp>()) {
    Schedule schedule{Schedule::Attention, always};
    if (schedule.whyNoUnits = whyNoMatrixUnits(op, target);
        schedule.whyNoUnits.empty())
      schedule.kind = Schedule::MatrixAttention;
    return {schedule};
  }
  SmallVector<linalg::LinalgOp> loops;
  for (auto op : function.getOps<linalg::LinalgOp>())
    if (isLongReduction(op))
      loops.push_back(op);
  if (loops.empty())
    return {{outputs.size() == 1 && suitsTranspose(outputs.front())
                 ? Schedule::Transpose
                 : Schedule::Map,
             always}};

  linalg::LinalgOp last = loops.back();
  if (loops.size() == 1 && last->hasAttr(kTiledNote) &&
      countRatio(outputs.front(), last->getResult(0)) == 1)
    if (std::optional<Contraction> contraction =
            Contraction::match(last, loopsOf(last)))
      return chooseForProduct(last, *contraction, target);

  SmallVector<Schedule> schedules = {{Schedule::Rows, always}};
  if (Contraction::match(last, loopsOf(last)) && last.getNumDpsInputs() > 1)
    schedules.back().whyNoUnits =
        "it has one row or column, or is too small for tiles";
  AffineExpr steps =
      product(reductionShape(last, loopsOf(last)), function.getContext());
  if (!constantOf(steps) && SizeProduct(steps).constant <= kShortRow &&
      llvm::all_of(loops, isParallel))
    addVariant(schedules, steps, kShortRow).steps =
        isAlongMemory(last) ? kShortRow / 2 : kBlockTerms;
  return schedules;
}

} // namespace mlir::spirv_ext
