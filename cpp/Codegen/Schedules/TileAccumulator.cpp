#include "Codegen/Schedules/TileAccumulator.h"

#include "Numerics/EmulateFloats.h"
#include "Numerics/Formats/Codec.h"

namespace mlir::spirv_ext {

TileStep TileStep::of(linalg::LinalgOp op, const Contraction &contraction,
                      int64_t mostSteps) {
  Value first = contraction.sides[0].factor.value,
        second = contraction.sides[1].factor.value;
  TileStep step{*Accumulation::ofOnlyResult(op),
                contraction.step,
                {first, second},
                {NumberRange::of(first), NumberRange::of(second)},
                mostSteps,
                /*hasBlocks=*/blockTermsOf(op) && mostSteps > kBlockTerms};
  step.mayStartTiny =
      NumberRange::of(op.getDpsInits().front()).least < kLeastNormal;
  return step;
}

TileStep TileStep::ofFma(Emitter &e, std::array<NumberRange, 2> ranges,
                         int64_t mostSteps, arith::FastMathFlags flags) {
  auto body = std::make_shared<Block>();
  body->addArguments(SmallVector<Type>(3, e.getF32Type()),
                     SmallVector<Location>(3, e.getLoc()));
  ArrayRef<BlockArgument> in = body->getArguments();
  OpBuilder builder(e.getContext());
  Operation *fma =
      math::FmaOp::create(builder, e.getLoc(), in[0], in[1], in[2], flags);
  body->push_back(fma);
  TileStep step{{fma, in[2]},
                {fma},
                {in[0], in[1]},
                ranges,
                mostSteps,
                /*hasBlocks=*/mostSteps > kBlockTerms};
  step.body = body;
  return step;
}

bool TileStep::isPlainF32() const {
  return accumulation.isFloatSum() && ops.size() <= 2 &&
         accumulation.total.getType().isF32();
}

bool TileStep::isShort(const SubnormalRule &rule) const {
  return isPlainF32() || llvm::none_of(ops, [&](Operation *op) {
           return computesWithSmallFloat(op) || isa<math::FmaOp>(op) ||
                  rule.needsCare(op);
         });
}

TileAccumulator::TileAccumulator(KernelContext &context, TileStep given,
                                 Extent block)
    : model(std::move(given)), context(context), e(context.e), block(block) {
  ArrayRef<Operation *> step = model.ops;
  const Target &target = context.target;
  const SubnormalRule &rule = context.subnormals;
  isPlain = model.isPlainF32();
  mayTotalsFlush =
      rule.mustKeep(step.back()) && !target.keepsSubnormalsInBasicOps();
  if (isPlain) {
    auto [first, second] = model.ranges;
    NumberRange product = first.times(second);
    isProductExact =
        product.isNormalInF32() &&
        (step.size() == 1 || !target.keepsSpecialsOnlyInBasicOps());
    // A product that is fused on request is the device's under any option.
    bool isFused = !target.isOpenCL() && llvm::all_of(step, [](Operation *op) {
      return hasAll(flagsOf(op), arith::FastMathFlags::contract);
    });
    bool mayLose =
        !isFused &&
        (llvm::any_of(step, [&](Operation *op) { return rule.mayLose(op); }) ||
         (isProductExact && rule.mustKeep(step.back()) &&
          !target.keepsSubnormalsInFma()));
    mayHaveTinyFactors = mayLose && std::min({first.least, second.least,
                                              product.least}) < kLeastNormal;
    needsFusedFma = !isProductExact && rule.mayRoundTwice(step.back());
    isGuarded =
        mayHaveOddFactors() || needsFusedFma || (mayLose && model.mayStartTiny);
  }
  // PoCL uses a CPU's vector registers only for vector types.
  if (target.isOpenCL() && isPlain && block[1] >= kQuad)
    lanes = std::min(block[1],
                     target.allows(spirv::Capability::Vector16) ? 16 : kQuad);
  size = block[0] * block[1] / lanes;
}

static Bool isFinite(Emitter &e, Value x) {
  return (bitsOf(e, x) & kInfinityBits) != kInfinityBits;
}

Bool TileAccumulator::isAnyOdd(unsigned side, ArrayRef<Value> factors) {
  Bool isOdd = false;
  for (Value factor : SetVector<Value>(factors.begin(), factors.end())) {
    if (mayHaveTinyFactors)
      isOdd = isOdd | isBelow(e, factor, kLeastSafeFactor);
    if (model.isGated && side == 1)
      isOdd = isOdd | !isFinite(e, factor);
  }
  return isOdd;
}

// Loops carry a vector inside a tuple, which `unroll-vectors` does not split
// into lanes.

Value TileAccumulator::keepWhole(Value result) {
  if (lanes > 1)
    result.getDefiningOp()->setAttr(kWholeNote, e.getUnitAttr());
  return result;
}

Value TileAccumulator::convert(Value value, Type type) {
  return keepWhole(
      UnrealizedConversionCastOp::create(e, type, value).getResult(0));
}

Value TileAccumulator::wrap(Value total) {
  return lanes == 1 ? total : convert(total, e.getTupleType(total.getType()));
}

Value TileAccumulator::unwrap(Value carried) {
  auto tuple = dyn_cast<TupleType>(carried.getType());
  return tuple ? convert(carried, tuple.getType(0)) : carried;
}

Value TileAccumulator::vectorOf(ValueRange values) {
  if (lanes == 1)
    return values.front();
  return vector::FromElementsOp::create(
      e, VectorType::get(lanes, e.getF32Type()), values.take_front(lanes));
}

Values TileAccumulator::pack(ValueRange totals) {
  Values carried;
  for (; !totals.empty(); totals = totals.drop_front(lanes))
    carried.push_back(wrap(vectorOf(totals)));
  return carried;
}

Values TileAccumulator::unpack(ValueRange packed) {
  if (!isa<TupleType>(packed.front().getType()))
    return packed;
  Values totals;
  for (Value each : packed)
    llvm::append_range(
        totals, vector::ToElementsOp::create(e, unwrap(each)).getResults());
  return totals;
}

Values TileAccumulator::neutralTotals() {
  return pack(Values(size * lanes, accumulation.identity(e)));
}

Bool TileAccumulator::isAnyTiny(ValueRange sums) {
  Bool isTiny = isUnfused;
  for (Value sum : SetVector<Value>(sums.begin(), sums.end()))
    isTiny = isTiny | isBelow(e, sum, kLeastSafeTerm);
  return isTiny;
}

Values TileAccumulator::start(ValueRange initial) {
  if (needsFusedFma)
    isUnfused = !fmaRoundsOnce(e);
  Values state = pack(initial);
  if (model.hasBlocks)
    state.append(neutralTotals());
  if (isGuarded)
    state.push_back(emit(e, isAnyTiny(initial)));
  return state;
}

Values TileAccumulator::resume(ValueRange paused) {
  Values state = neutralTotals();
  llvm::append_range(state, paused);
  return state;
}

Bool TileAccumulator::isSuspect(ValueRange state) const {
  return isGuarded ? Bool(e, state.back()) : Bool(false);
}

Values TileAccumulator::totalsOf(ValueRange state) {
  return unpack(state.slice(model.hasBlocks * size, size));
}

Value TileAccumulator::takeStep(Value total, Value row, Value column,
                                bool isNative) {
  if (isNative && isProductExact)
    return keepWhole(markNative(math::FmaOp::create(e, row, column, total)));
  IRMapping mapping;
  mapping.map(model.factors[0], row);
  mapping.map(model.factors[1], column);
  mapping.map(accumulation.total, total);
  Type type = total.getType();
  for (Operation *each : model.ops) {
    total = e.clone(*each, mapping)->getResult(0);
    if (isNative) {
      total.setType(type);
      keepWhole(markNative(total.getDefiningOp()));
    }
  }
  return total;
}

Values TileAccumulator::step(ValueRange state, const Factors &factors) {
  Values next(state), columns;
  for (int64_t first = 0; first < block[1]; first += lanes)
    columns.push_back(vectorOf(ValueRange(factors[1]).drop_front(first)));
  Value *sum = next.begin();
  for (Value factor : factors[0]) {
    Value row = vectorOf(Values(lanes, factor));
    for (Value column : columns)
      *sum = wrap(takeStep(unwrap(*sum), row, column, isPlain)), ++sum;
  }
  return next;
}

/// If it `runs`, lets `change` have each row of all `lists` in turn. Registers
/// cannot be indexed, so each trip moves the later rows up. Returns the lists,
/// and then whether the state is suspect.
Values TileAccumulator::rowByRow(Bool runs, ArrayRef<ValueRange> lists,
                                 Bool wasSuspect,
                                 function_ref<Bool(Rows &)> change) {
  Values start;
  for (ValueRange list : lists)
    llvm::append_range(start, list);
  start.push_back(emit(e, wasSuspect & !runs));
  auto trip = [&](Int, ValueRange before) {
    Rows rows;
    ValueRange rest = before;
    for (ValueRange list : lists) {
      rows.push_back(unpack(rest.take_front(list.size() / block[0])));
      rest = rest.drop_front(list.size());
    }
    Bool isSuspect = Bool(e, before.back()) | change(rows);
    Values next;
    for (auto [list, row] : llvm::zip_equal(lists, rows)) {
      llvm::append_range(
          next,
          before.take_front(list.size()).drop_front(list.size() / block[0]));
      next.append(isa<TupleType>(list.front().getType()) ? pack(row) : row);
      before = before.drop_front(list.size());
    }
    next.push_back(emit(e, isSuspect));
    return next;
  };
  return loopIf(context, runs, 0, block[0], 1, start, trip);
}

Values TileAccumulator::checkedStep(ValueRange state, const Factors &factors) {
  if (!isGuarded)
    return step(state, factors);
  Bool isSafe = !isSuspect(state);
  if (mayHaveTinyFactors) {
    // One side's factors may be tiny if the other's are large enough.
    Int fields = 0;
    for (const Values &side : factors) {
      Int least = nonzeroMagnitude(e, side.front());
      for (Value factor : llvm::drop_begin(side))
        least = unsignedMin(least, nonzeroMagnitude(e, factor));
      isSafe = isSafe & (least >> 24 != 0);
      fields = fields + (least >> 24);
    }
    isSafe = isSafe & (fields >= 2 * (kLeastSafeFactor + 127));
  }
  if (model.isGated)
    for (Value factor : factors[1])
      isSafe = isSafe & isFinite(e, factor);
  Values quick = branch(
      isSafe, [&] { return step(state, factors); },
      [&] { return Values(state); });
  SmallVector<ValueRange> lists = {factors[0],
                                   ValueRange(quick).take_front(size)};
  bool watchesTotals = model.hasBlocks && mayTotalsFlush;
  if (watchesTotals)
    lists.push_back(ValueRange(quick).slice(size, size));
  Values careful = rowByRow(!isSafe, lists, isSuspect(quick), [&](Rows &rows) {
    Value row = rows[0].front();
    Bool counts = model.isGated ? bitsOf(e, row) != kSignBit : Bool(true);
    for (auto [sum, column] : llvm::zip_equal(rows[1], factors[1]))
      sum = selectValue(counts, takeStep(sum, row, column, /*isNative=*/false),
                        sum);
    Bool isTiny = isAnyTiny(rows[1]);
    return watchesTotals ? isTiny | isAnyTiny(rows[2]) : isTiny;
  });
  llvm::copy(ValueRange(careful).drop_front(block[0]).drop_back(),
             quick.begin());
  quick.back() = careful.back();
  return quick;
}

Values TileAccumulator::endBlockIf(Bool ends, ValueRange before) {
  // Any other sum is a lot of code.
  Bool goesByRows = !isPlain ? Bool(true) : isSuspect(before) & mayTotalsFlush;
  Values state = branch(
      ends & !goesByRows,
      [&] {
        Values next = neutralTotals();
        for (int64_t i = 0; i < size; ++i) {
          Value earlier = unwrap(before[size + i]);
          Value added = accumulation.combine(e, earlier, unwrap(before[i]));
          next.push_back(wrap(keepWhole(markNative(added.getDefiningOp()))));
        }
        if (isGuarded)
          next.push_back(emit(e, isUnfused));
        return next;
      },
      [&] { return Values(before); });
  if (goesByRows.is(false))
    return state;
  ValueRange all = state;
  Values next =
      rowByRow(ends & goesByRows, {all.take_front(size), all.slice(size, size)},
               isSuspect(state), [&](Rows &rows) {
                 for (auto [sum, total] : llvm::zip_equal(rows[0], rows[1]))
                   total = accumulation.combine(
                       e, total, std::exchange(sum, accumulation.identity(e)));
                 return isGuarded ? isAnyTiny(rows[1]) : Bool(false);
               });
  next.truncate(state.size());
  return next;
}

} // namespace mlir::spirv_ext
