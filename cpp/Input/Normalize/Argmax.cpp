// Only one or two terms decide what argmax gives. Reductions whose order is
// free find their positions, and then the original body runs on those terms
// alone. So the initial values, NaN and the sign of zero fare as it says.

#include "Analysis/Reductions.h"
#include "Input/Normalize/Normalize.h"
#include "Input/Normalize/Selection.h"
#include "Numerics/Formats/Format.h"

namespace mlir::spirv_ext {

/// Up to so many terms, one thread is the faster.
constexpr int64_t kMaxSerialTerms = 64;
/// Stands for a position if no term qualifies.
constexpr int64_t kNowhere = INT32_MAX;
/// The same with a key above it.
constexpr int64_t kNothing = int64_t(INT32_MAX) << 32 | kNowhere;
/// Fewer rows than this are searched in parts, if they have a few.
constexpr int64_t kManyRows = 1024, kPartTerms = 4096;

namespace {
class Restater {
public:
  Restater(linalg::LinalgOp op, const Selection &selection)
      : op(op), selection(selection), b(op),
        resultMap(op.getIndexingMapsArray().back()),
        resultSizes(b.sizesOf(op.getDpsInits().back())),
        isFloat(isa<FloatType>(selection.term.getType())),
        isPacked(bitWidth(selection.term.getType()) <= 32) {
    op.getReductionDims(loops);
    auto ranges = op.createLoopRanges(b, b.getLoc());
    for (unsigned loop : loops)
      loopSizes.push_back(b.indexOf(ranges[loop].size));
  }

  void run() {
    if (selection.nan == Selection::NaN::Freezes)
      firstNaN = findNaN();
    Values results(2);
    results[selection.index] = replay(selection.index, selection.indexIsOfLast);
    results[selection.value] =
        selection.extremum ? extremum()
                           : replay(selection.value, selection.valueIsOfLast);
    b.replace(op, results);
  }

private:
  /// What the body of a new reduction sees.
  struct Step {
    Value term;
    /// An i32.
    Int position;
    /// The row's elements of earlier reductions, and the running result.
    ValueRange earlier;
    Value running;
  };

  /// Copies the body, given its arguments and the loops' counters.
  IRMapping copyBody(ValueRange arguments,
                     function_ref<Value(unsigned)> counter) {
    IRMapping mapping;
    mapping.map(op.getBlock()->getArguments(), arguments);
    for (Operation &each : op.getBlock()->without_terminator())
      if (auto index = dyn_cast<linalg::IndexOp>(each))
        mapping.map(index.getResult(), counter(index.getDim()));
      else
        b.clone(each, mapping);
    return mapping;
  }

  /// What the body compares, for a step of a new reduction.
  Step stepOf(ValueRange arguments) {
    auto counter = [&](unsigned loop) -> Value {
      return linalg::IndexOp::create(b, loop);
    };
    // What the copy makes of the results is not used.
    size_t count = op.getNumDpsInputs();
    Values own = arguments.take_front(count);
    for (Value result : op.getRegionOutputArgs())
      own.push_back(fromBits(b, 0, result.getType()));
    Value term = copyBody(own, counter).lookupOrDefault(selection.term);
    Indices at;
    for (unsigned loop : loops)
      at.push_back({b, counter(loop)});
    return {term, resize(flatten(at, loopSizes), 32),
            arguments.drop_front(count).drop_back(), arguments.back()};
  }

  /// A reduction over the same terms; or, while there are `parts`, over each.
  Value reduce(Value init, ValueRange earlier,
               function_ref<Value(const Step &)> body) {
    Values inputs(op.getDpsInputs());
    llvm::append_range(inputs, earlier);
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    maps.resize(inputs.size() + 1, resultMap);
    SmallVector<utils::IteratorType> iterators = op.getIteratorTypesArray();
    if (parts) {
      for (auto [number, map] : llvm::enumerate(maps)) {
        map = map.shiftDims(1, /*offset=*/iterators.size());
        if (int64_t(number) >= op.getNumDpsInputs())
          map = map.insertResult(b.getAffineDimExpr(iterators.size()), 0);
      }
      iterators.push_back(utils::IteratorType::parallel);
    }
    Value result = b.generic(inputs, init, maps, iterators,
                             [&](ValueRange in) { return body(stepOf(in)); });
    if (parts)
      result.getDefiningOp()->setDiscardableAttr(
          kPartNote, b.getI64IntegerAttr(kPartTerms));
    return result;
  }

  Value filled(Value scalar) {
    return b.filled(parts ? inserting(resultSizes, 0, parts) : resultSizes,
                    scalar);
  }

  Value leastRank(ValueRange earlier, function_ref<Int(const Step &)> rank) {
    return reduce(filled(emit(b, Int(kNowhere))), earlier,
                  [&](const Step &step) {
                    return min(Int(b, step.running), rank(step)).value;
                  });
  }

  Value extremum() {
    return reduce(op.getDpsInits()[selection.value], {}, [&](const Step &step) {
      Operation *copy = b.clone(*selection.extremum);
      copy->setOperands({step.term, step.running});
      return copy->getResult(0);
    });
  }

  Bool compare(arith::CmpFPredicate predicate, Value x, Value y) {
    return {b, arith::CmpFOp::create(b, predicate, x, y)};
  }
  /// A comparison of f32 would need a guard against subnormals.
  Int bitsAsF32(Value term) {
    return bitsOf(b, term.getType().isF32()
                         ? term
                         : arith::ExtFOp::create(b, b.getF32Type(), term));
  }
  Bool isNaN(Value term) {
    if (isFloat && isPacked)
      return (bitsAsF32(term) & INT32_MAX) > Format::f32().maxCode() + 1;
    return isFloat ? compare(arith::CmpFPredicate::UNO, term, term) : false;
  }

  Value findNaN() {
    return leastRank({}, [&](const Step &step) {
      return select(isNaN(step.term), step.position, kNowhere);
    });
  }

  /// Of equal terms, that of the least rank is wanted. It is its own inverse.
  Int rankOf(Int position, bool wantsLast) {
    return wantsLast ? kNowhere - 1 - position : position;
  }

  /// A signed integer that is the less, the better `term` is, if it is a
  /// number.
  Int keyOf(Value term) {
    Int key;
    if (isFloat) {
      Int bits = bitsAsF32(term), magnitude = bits & INT32_MAX;
      key = select(bits < 0, -magnitude, magnitude);
    } else {
      unsigned width = isPacked ? 32 : 64;
      key = resize({b, term}, width, /*isSigned=*/!selection.isUnsigned);
      if (selection.isUnsigned)
        key = key ^ llvm::minIntN(width);
    }
    return selection.prefersGreater ? ~key : key;
  }

  /// Whether a term is a number that can become the best.
  Bool competes(const Step &step) {
    return firstNaN ? step.position < Int(b, step.earlier.front())
                    : !isNaN(step.term);
  }

  // Both searches give the rank of the best term in the low 32 bits. A NaN that
  // wins has a negative one, which is its position less 2^31.

  Int rankOrNaN(const Step &step, Bool qualifies, bool wantsLast) {
    Int rank = select(qualifies, rankOf(step.position, wantsLast), kNowhere);
    return selection.nan == Selection::NaN::Wins
               ? select(isNaN(step.term), step.position | INT32_MIN, rank)
               : rank;
  }

  /// One pass, with the key and the rank in one integer.
  Value searchPacked(Values earlier, bool wantsLast) {
    return reduce(filled(emit(b, Int(kNothing), b.getI64Type())), earlier,
                  [&](const Step &step) {
                    Bool isNumber = competes(step);
                    Int rank = rankOrNaN(step, isNumber, wantsLast);
                    Int key = select(isNumber, keyOf(step.term),
                                     selection.nan == Selection::NaN::Wins
                                         ? INT32_MIN
                                         : INT32_MAX);
                    Int high = resize(key, 64) << 32;
                    Int both = high | resize(rank, 64);
                    return min(Int(b, step.running), both).value;
                  });
  }

  /// If a NaN freezes the index, a long row would take two passes over memory,
  /// each of two dispatches. So each part looks for its own first NaN, and for
  /// its best term before that. The parts after the first NaN are then ignored.
  Value searchInParts(int64_t count, bool wantsLast) {
    constexpr int64_t kHasNaN = int64_t(1) << 31;
    parts = count;
    Value stops = findNaN(), bests = searchPacked({stops}, wantsLast);
    parts = 0;
    bests = b.combine({bests, stops}, bests, [&](ValueRange in) {
      Int best(b, in[0]);
      return select(Int(b, in[1]) != kNowhere, best | kHasNaN, best).value;
    });
    auto part = [&] { return resize({b, linalg::IndexOp::create(b, 0)}, 32); };
    Value lastPart =
        b.combine(bests, filled(emit(b, Int(kNowhere))), [&](ValueRange in) {
          Bool hasNaN = (Int(b, in[0]) & kHasNaN) != 0;
          return min(Int(b, in[1]), select(hasNaN, part(), kNowhere)).value;
        });
    return b.combine({bests, lastPart},
                     filled(emit(b, Int(kNothing), b.getI64Type())),
                     [&](ValueRange in) {
                       Int best = Int(b, in[0]) & ~kHasNaN;
                       best = select(part() <= Int(b, in[1]), best, kNothing);
                       return min(Int(b, in[2]), best).value;
                     });
  }

  /// One pass for the best number, and one for where it is.
  Value searchTwice(Values earlier, bool wantsLast) {
    Type type = isFloat ? selection.term.getType() : b.getI64Type();
    Value worst =
        isFloat ? emit(b, Real(INFINITY), type) : emit(b, Int(INT64_MAX), type);
    auto score = [&](const Step &step) -> Value {
      if (!isFloat)
        return keyOf(step.term).value;
      Real term(b, step.term);
      return (selection.prefersGreater ? -term : term).value;
    };
    earlier.push_back(
        reduce(filled(worst), earlier, [&](const Step &step) -> Value {
          Value own = score(step);
          own = b.choose(competes(step), own, worst);
          if (isFloat)
            return arith::MinimumFOp::create(b, step.running, own);
          return arith::MinSIOp::create(b, step.running, own);
        }));
    return leastRank(earlier, [&](const Step &step) {
      Value own = score(step), best = step.earlier.back();
      Bool isBest = isFloat ? compare(arith::CmpFPredicate::OEQ, own, best)
                            : Int(b, own) == Int(b, best);
      return rankOrNaN(step, isBest & competes(step), wantsLast);
    });
  }

  /// Runs the body on the term at `position` of the row, if there is one.
  Values stepAt(Int position, Bool exists, ValueRange state) {
    Indices point(op.getNumLoops());
    for (auto [dim, expr] : llvm::enumerate(resultMap.getResults()))
      if (auto loop = dyn_cast<AffineDimExpr>(expr))
        point[loop.getPosition()] = {b, linalg::IndexOp::create(b, dim)};
    position = b.indexOf(select(exists, position, 0).value);
    Indices counts = llvm::map_to_vector<4>(
        loopSizes, [](Int size) { return max(size, 1); });
    for (auto [loop, index] :
         llvm::zip_equal(loops, unflatten(position, counts)))
      point[loop] = index;
    Values arguments;
    for (OpOperand *input : op.getDpsInputOperands()) {
      Indices at;
      for (AffineExpr expr : op.getMatchingIndexingMap(input).getResults())
        at.push_back(expr == 0
                         ? Int(0)
                         : point[cast<AffineDimExpr>(expr).getPosition()]);
      arguments.push_back(op.isScalar(input) ? input->get()
                                             : b.extract(input->get(), at));
    }
    llvm::append_range(arguments, state);
    IRMapping mapping = copyBody(
        arguments, [&](unsigned loop) { return b.valueOf(point[loop]); });
    Values next;
    for (auto [yielded, old] :
         llvm::zip_equal(op.getBlock()->getTerminator()->getOperands(), state))
      next.push_back(b.choose(exists, mapping.lookup(yielded), old));
    return next;
  }

  Value search(bool wantsLast) {
    Values earlier;
    if (firstNaN)
      earlier.push_back(firstNaN);
    if (!isPacked)
      return searchTwice(earlier, wantsLast);
    Int count = divideUp(product(loopSizes), kPartTerms);
    if (firstNaN && (count >= 4).is(true) &&
        (product(resultSizes) < kManyRows).is(true))
      return searchInParts(count.literal, wantsLast);
    return searchPacked(earlier, wantsLast);
  }

  Value replay(unsigned result, bool wantsLast) {
    Value &ranks = searches[wantsLast];
    if (!ranks)
      ranks = search(wantsLast);
    Values inputs(op.getDpsInits());
    inputs.push_back(ranks);
    bool takesNaN = firstNaN && result == selection.value;
    if (takesNaN)
      inputs.push_back(firstNaN);
    return b.combine(inputs, inputs[result], [&](ValueRange arguments) {
      Int best = resize({b, arguments[2]}, 32);
      Int position = rankOf(best, wantsLast);
      position = select(best < 0, best & INT32_MAX, position);
      Values state =
          stepAt(position, best != kNowhere, arguments.take_front(2));
      if (takesNaN) {
        Int stop(b, arguments[3]);
        state = stepAt(stop, stop != kNowhere, state);
      }
      return state[result];
    });
  }

  linalg::LinalgOp op;
  const Selection &selection;
  TensorBuilder b;
  AffineMap resultMap;
  Indices resultSizes, loopSizes;
  SmallVector<unsigned> loops;
  bool isFloat, isPacked;
  int64_t parts = 0;
  /// For each row: where its first NaN is, if that freezes the index; and the
  /// ranks of its first and its last best term.
  Value firstNaN, searches[2];
};
} // namespace

static bool isWorthRestating(linalg::LinalgOp op) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (!op.hasPureTensorSemantics() || maps.back() != maps.end()[-2] ||
      !llvm::all_of(maps, [](AffineMap map) {
        return map.isProjectedPermutation(/*allowZeroInResults=*/true);
      }))
    return false;
  double terms = 1;
  for (auto [loop, count] : llvm::enumerate(op.getStaticLoopRanges()))
    if (!maps.back().isFunctionOfDim(loop))
      terms *= ShapedType::isDynamic(count) ? kNowhere : count;
  return terms > kMaxSerialTerms;
}

bool restateArgmax(func::FuncOp function) {
  SmallVector<linalg::LinalgOp> ops;
  function.walk([&](linalg::LinalgOp op) { ops.push_back(op); });
  bool hasChanged = false;
  for (linalg::LinalgOp op : ops)
    if (std::optional<Selection> selection = Selection::match(op);
        selection && isWorthRestating(op)) {
      Restater(op, *selection).run();
      hasChanged = true;
    }
  return hasChanged;
}

} // namespace mlir::spirv_ext
