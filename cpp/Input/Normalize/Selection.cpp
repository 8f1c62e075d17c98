#include "Input/Normalize/Selection.h"

namespace mlir::spirv_ext {

/// The number of the loop whose counter `value` in the body of `op` is, in an
/// integer wide enough to keep its order.
static std::optional<unsigned> loopCountedBy(Value value, linalg::LinalgOp op) {
  while (
      isa_and_present<arith::IndexCastOp, arith::IndexCastUIOp, arith::ExtSIOp,
                      arith::ExtUIOp, arith::TruncIOp>(value.getDefiningOp()) &&
      bitWidth(value.getType()) >= 32)
    value = value.getDefiningOp()->getOperand(0);
  if (auto counter = value.getDefiningOp<linalg::IndexOp>())
    return counter.getDim();
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument || argument.getOwner() != op.getBlock())
    return std::nullopt;
  OpOperand *input = op.getMatchingOpOperand(argument);
  auto source = input->get().getDefiningOp<linalg::LinalgOp>();
  if (!op.isDpsInput(input) || !source || source.getNumReductionLoops() != 0)
    return std::nullopt;
  auto result = cast<OpResult>(input->get());
  std::optional<unsigned> loop = loopCountedBy(
      source.getBlock()->getTerminator()->getOperand(result.getResultNumber()),
      source);
  std::optional<unsigned> dim =
      loop ? source.getIndexingMapMatchingResult(result).getResultPosition(
                 getAffineDimExpr(*loop, op.getContext()))
           : std::nullopt;
  auto own = dim ? dyn_cast<AffineDimExpr>(
                       op.getMatchingIndexingMap(input).getResult(*dim))
                 : nullptr;
  return own ? std::optional(own.getPosition()) : std::nullopt;
}

namespace {
/// The best so far and a new term, or their indices, with numbers that stand
/// for them in a trial.
struct Pair {
  Value old, fresh = nullptr;
  double oldNumber = 0, freshNumber = 0;
  bool isComparedSigned = false, isComparedUnsigned = false;

  /// Null unless `value` is one of the two.
  std::optional<double> numberOf(Value value) const {
    return value == old     ? std::optional(oldNumber)
           : value == fresh ? std::optional(freshNumber)
                            : std::nullopt;
  }
};

/// Whether the body takes the new value, and the new index.
using Outcome = std::pair<bool, bool>;

/// Runs a body on such numbers. It is sound if the body does nothing with the
/// pairs but compare them and choose between them.
class Trial {
public:
  Trial(linalg::LinalgOp op, unsigned value, unsigned index)
      : values{op.getRegionOutputArgs()[value]},
        indices{op.getRegionOutputArgs()[index]},
        valueStep(stepOf(op, value, values)),
        indexStep(stepOf(op, index, indices)) {
    isSound = valueStep && isa_and_present<arith::SelectOp>(indexStep);
    DenseSet<Value> running = {values.old, indices.old};
    for (Operation &each : *op.getBlock())
      if (llvm::any_of(each.getOperands(),
                       [&](Value used) { return running.contains(used); }))
        running.insert_range(each.getResults());
    isSound &= !running.contains(values.fresh) &&
               !running.contains(indices.fresh) &&
               values.fresh != indices.fresh;
  }

  /// `lead` is how far the new index is ahead of the old.
  Outcome run(double old, double fresh, double lead) {
    values.oldNumber = old, values.freshNumber = fresh;
    indices.freshNumber = lead;
    truths.clear();
    return {takes(valueStep, values), takes(indexStep, indices)};
  }

  /// For a case in which the indices must not matter.
  Outcome run(double old, double fresh) {
    Outcome outcome = run(old, fresh, 1);
    isSound &= run(old, fresh, 0) == outcome && run(old, fresh, -1) == outcome;
    return outcome;
  }

  Pair values, indices;
  Operation *valueStep, *indexStep;
  bool isSound;

private:
  /// The op that makes a result from the two of `pair`, which it completes.
  static Operation *stepOf(linalg::LinalgOp op, unsigned result, Pair &pair) {
    Operation *step =
        op.getBlock()->getTerminator()->getOperand(result).getDefiningOp();
    if (!isa_and_present<arith::SelectOp, arith::MaximumFOp, arith::MinimumFOp,
                         arith::MaxNumFOp, arith::MinNumFOp, arith::MaxSIOp,
                         arith::MinSIOp, arith::MaxUIOp, arith::MinUIOp>(step))
      return nullptr;
    ValueRange choices = step->getOperands().take_back(2);
    pair.fresh = choices[choices[0] == pair.old];
    return llvm::is_contained(choices, pair.old) ? step : nullptr;
  }

  bool takes(Operation *step, Pair &pair) {
    if (auto choice = dyn_cast<arith::SelectOp>(step))
      return truthOf(choice.getCondition()) ==
             (choice.getTrueValue() == pair.fresh);
    pair.isComparedSigned |= isa<arith::MaxSIOp, arith::MinSIOp>(step);
    pair.isComparedUnsigned |= isa<arith::MaxUIOp, arith::MinUIOp>(step);
    bool isOldNaN = std::isnan(pair.oldNumber);
    if (isOldNaN != std::isnan(pair.freshNumber))
      return isOldNaN == isa<arith::MaxNumFOp, arith::MinNumFOp>(step);
    return isa<arith::MaximumFOp, arith::MaxNumFOp, arith::MaxSIOp,
               arith::MaxUIOp>(step)
               ? pair.freshNumber > pair.oldNumber
               : pair.freshNumber < pair.oldNumber;
  }

  bool compare(Operation *op) {
    for (Pair *pair : {&values, &indices}) {
      std::optional<double> x = pair->numberOf(op->getOperand(0)),
                            y = pair->numberOf(op->getOperand(1));
      if (!x || !y)
        continue;
      if (auto floats = dyn_cast<arith::CmpFOp>(op))
        return arith::applyCmpPredicate(floats.getPredicate(), APFloat(*x),
                                        APFloat(*y));
      using P = arith::CmpIPredicate;
      P predicate = cast<arith::CmpIOp>(op).getPredicate();
      pair->isComparedSigned |=
          llvm::is_contained({P::slt, P::sle, P::sgt, P::sge}, predicate);
      pair->isComparedUnsigned |=
          llvm::is_contained({P::ult, P::ule, P::ugt, P::uge}, predicate);
      return arith::applyCmpPredicate(predicate, APInt(8, *x + 1),
                                      APInt(8, *y + 1));
    }
    return isSound = false;
  }

  bool truthOf(Value condition) {
    if (auto known = truths.find(condition); known != truths.end())
      return known->second;
    Operation *op = condition.getDefiningOp();
    bool truth = false;
    if (APInt constant; matchPattern(condition, m_ConstantInt(&constant))) {
      truth = constant.isOne();
    } else if (isa_and_present<arith::CmpFOp, arith::CmpIOp>(op)) {
      truth = compare(op);
    } else if (isa_and_present<arith::AndIOp, arith::OrIOp, arith::XOrIOp,
                               arith::SelectOp>(op)) {
      auto in = llvm::map_to_vector(
          op->getOperands(), [&](Value operand) { return truthOf(operand); });
      truth = isa<arith::AndIOp>(op)   ? in[0] && in[1]
              : isa<arith::OrIOp>(op)  ? in[0] || in[1]
              : isa<arith::XOrIOp>(op) ? in[0] != in[1]
                                       : in[in[0] ? 1 : 2];
    } else {
      isSound = false;
    }
    return truths[condition] = truth;
  }

  DenseMap<Value, bool> truths;
};
} // namespace

constexpr Outcome kKeepsBoth = {false, false}, kTakesBoth = {true, true};

static std::optional<Selection::NaN> treatmentOfNaN(Trial &trial) {
  Outcome arriving = trial.run(0, NAN), held = trial.run(NAN, 0);
  if (trial.run(NAN, NAN) != kKeepsBoth)
    return std::nullopt;
  if (arriving == kKeepsBoth && held.first == held.second)
    return Selection::NaN::Loses;
  if (!arriving.first || held != kKeepsBoth)
    return std::nullopt;
  return arriving.second ? Selection::NaN::Wins : Selection::NaN::Freezes;
}

static std::optional<Selection> matchAs(linalg::LinalgOp op, unsigned value,
                                        unsigned index) {
  Trial trial(op, value, index);
  if (!trial.isSound || !trial.indices.old.getType().isIntOrIndex())
    return std::nullopt;
  Outcome greater = trial.run(0, 1), less = trial.run(1, 0);
  if (std::minmax(greater, less) != std::minmax(kKeepsBoth, kTakesBoth))
    return std::nullopt;
  std::optional<Selection::NaN> nan = Selection::NaN::Loses;
  if (isa<FloatType>(trial.values.old.getType()))
    nan = treatmentOfNaN(trial);

  // A tie may go by the indices, if they rise as the terms come. The value then
  // has to go with the index, or else not to depend on it.
  Outcome tie = trial.run(0, 0, 1);
  bool followsIndex = tie.first == tie.second, ignoresIndex = true;
  for (double lead : {0, -1}) {
    Outcome other = trial.run(0, 0, lead);
    followsIndex &= other.first == other.second;
    ignoresIndex &= other.first == tie.first;
    SmallVector<unsigned> loops;
    op.getReductionDims(loops);
    if (other != tie && (loops.size() != 1 ||
                         loopCountedBy(trial.indices.fresh, op) != loops[0]))
      return std::nullopt;
  }
  for (const Pair &pair : {trial.values, trial.indices})
    trial.isSound &= !(pair.isComparedSigned && pair.isComparedUnsigned);
  if (!trial.isSound || !nan || !(followsIndex || ignoresIndex))
    return std::nullopt;

  Selection selection;
  selection.value = value;
  selection.index = index;
  selection.term = trial.values.fresh;
  selection.prefersGreater = greater == kTakesBoth;
  selection.isUnsigned = trial.values.isComparedUnsigned;
  selection.nan = *nan;
  std::tie(selection.valueIsOfLast, selection.indexIsOfLast) = tie;
  selection.extremum =
      isa<arith::SelectOp>(trial.valueStep) ? nullptr : trial.valueStep;
  return selection;
}

std::optional<Selection> Selection::match(linalg::LinalgOp op) {
  // Far more ops than any front end writes, which bounds the recursion.
  constexpr size_t kMaxOps = 256;
  if (op->getNumResults() != 2 || op.getNumReductionLoops() == 0 ||
      op.getBlock()->getOperations().size() > kMaxOps ||
      llvm::any_of(*op.getBlock(), [](Operation &each) {
        return each.getNumRegions() != 0 || !isMemoryEffectFree(&each);
      }))
    return std::nullopt;
  std::optional<Selection> selection = matchAs(op, 0, 1);
  return selection ? selection : matchAs(op, 1, 0);
}

} // namespace mlir::spirv_ext
