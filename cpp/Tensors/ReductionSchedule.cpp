// A reduction whose order is free, along contiguous memory, is shared by the
// threads of a workgroup. Any other runs in order, a thread for each output.

#include "Emit/ToArith.h"
#include "Numerics/Formats/Format.h"
#include "Support/Limits.h"
#include "Tensors/Dispatch.h"
#include "mlir/Dialect/GPU/Utils/GPUUtils.h"

namespace mlir::spirv_ext {

using Flags = arith::FastMathFlags;
using Kind = gpu::AllReduceOperation;

/// The first level of a reduction to one number: enough threads to fill a large
/// GPU.
constexpr int64_t kPartials = 256, kPartialThreads = 1024;

namespace {
/// The one op through which a result accumulates, in any order.
struct Combiner {
  Operation *op;
  Kind kind;
};
} // namespace

static std::optional<Combiner> findCombiner(linalg::LinalgOp op,
                                            unsigned result) {
  Value running = op.getRegionOutputArgs()[result];
  Operation *step =
      op.getBlock()->getTerminator()->getOperand(result).getDefiningOp();
  if (!step || !running.hasOneUse() || *running.user_begin() != step ||
      !step->hasOneUse())
    return std::nullopt;
  static const llvm::StringMap<Kind> kKinds = {
      {"arith.addf", Kind::ADD},          {"arith.addi", Kind::ADD},
      {"arith.mulf", Kind::MUL},          {"arith.muli", Kind::MUL},
      {"arith.andi", Kind::AND},          {"arith.ori", Kind::OR},
      {"arith.xori", Kind::XOR},          {"arith.maxsi", Kind::MAXSI},
      {"arith.minsi", Kind::MINSI},       {"arith.maxui", Kind::MAXUI},
      {"arith.minui", Kind::MINUI},       {"arith.maximumf", Kind::MAXIMUMF},
      {"arith.minimumf", Kind::MINIMUMF}, {"arith.maxnumf", Kind::MAXNUMF},
      {"arith.minnumf", Kind::MINNUMF}};
  auto kind = kKinds.find(step->getName().getStringRef());
  if (kind == kKinds.end() || running.getType().isIndex())
    return std::nullopt;
  // An unsigned float has no zero to start a partial sum from.
  if (isa<arith::AddFOp, arith::MulFOp>(step) &&
      !(hasAll(flagsOf(step), Flags::reassoc) &&
        Format::of(running.getType())->isSigned()))
    return std::nullopt;
  return Combiner{step, kind->second};
}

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

Value splitReduction(linalg::LinalgOp op) {
  if (!op.hasPureTensorSemantics() || op->getNumResults() != 1 ||
      op.getNumParallelLoops() != 0 || op.getRank(op.getDpsInitOperand(0)) != 0)
    return nullptr;
  std::optional<Combiner> combiner = findCombiner(op, 0);
  SmallVector<int64_t> counts = op.getStaticLoopRanges();
  double steps = 1;
  for (int64_t count : counts)
    steps *= ShapedType::isDynamic(count) ? kMaxElements : count;
  if (!combiner || steps < kPartials * kPartialThreads)
    return nullptr;

  OpBuilder b(op.getContext());
  b.setInsertionPointAfter(op);
  Value partials =
      tensor::EmptyOp::create(b, op.getLoc(), ArrayRef(kPartials),
                              getElementTypeOrSelf(op->getResult(0)));
  op->replaceAllUsesWith(linalg::ReduceOp::create(
      b, op.getLoc(), partials, op.getDpsInits(), ArrayRef<int64_t>{0},
      [&](OpBuilder &b, Location loc, ValueRange operands) {
        Operation *step = b.clone(*combiner->op);
        step->setOperands(operands);
        linalg::YieldOp::create(b, loc, step->getResults());
      }));
  return partials;
}

namespace {
class Reduction {
public:
  Reduction(KernelContext &context, linalg::LinalgOp op,
            ArrayRef<Output> outputs)
      : context(context), e(context.e), shapes(context.shapes), op(op),
        nest(op, shapes), outputs(outputs),
        isPartial(outputs.front().value.getDefiningOp() != op),
        result(isPartial ? op->getResult(0) : outputs.front().value),
        cone(coneOf(context, readValues())),
        count(shapes.product(shapes.of(result))),
        steps(shapes.product(nest.reductionShape)) {
    // The operands that span the most loops are the ones worth streaming.
    unsigned most = 0;
    for (OpOperand *input : op.getDpsInputOperands()) {
      AffineMap map = op.getMatchingIndexingMap(input);
      most = std::max(most, map.getNumResults());
      if (map.getNumResults() == most && most != 0)
        isAlongMemory = dependsOn(map.getResults().back(), reduction);
      hasSharedInput |= map.getNumResults() != 0 &&
                        llvm::none_of(map.getResults(), [&](AffineExpr expr) {
                          return dependsOn(expr, parallel);
                        });
    }
    for (unsigned number = 0; number < op->getNumResults(); ++number)
      if (std::optional<Combiner> found = findCombiner(op, number))
        combiners.push_back(*found);
  }

  Launch schedule(Indexer &indexer, const Target &target) {
    if (isAlongMemory && cone.cost + costOf(op) <= kMemoryBoundCost)
      chunk = kWidestAccessBits / cone.narrowestBits;
    auto length = dyn_cast<AffineConstantExpr>(steps);
    if (auto inner = dyn_cast<AffineConstantExpr>(nest.reductionShape.back()))
      chunk = std::gcd(chunk, length ? length.getValue() : inner.getValue());
    if (isPartial)
      return emitShared(indexer, threadsFor(target, kPartialThreads));
    if (!isAlongMemory || combiners.size() != op->getNumResults() ||
        (length && length.getValue() <= 64))
      return emitInOrder(indexer, threadsFor(target, 64));
    int64_t wanted = 128;
    if (length)
      wanted = std::clamp<int64_t>(length.getValue() / chunk / 4, 32, wanted);
    return emitShared(indexer, threadsFor(target, wanted));
  }

private:
  static constexpr auto reduction = utils::IteratorType::reduction;
  static constexpr auto parallel = utils::IteratorType::parallel;

  bool dependsOn(AffineExpr expr, utils::IteratorType kind) {
    return llvm::any_of(
        llvm::enumerate(op.getIteratorTypesArray()), [&](auto loop) {
          return loop.value() == kind && expr.isFunctionOfDim(loop.index());
        });
  }

  SmallVector<Value> readValues() {
    SmallVector<Value> values = op.getDpsInputs();
    llvm::append_range(values, valuesUsedBy(op, /*includeOperands=*/false));
    return values;
  }

  /// The initial values: all results of the first position, then the next.
  Values initialValues(Indexer &indexer, ArrayRef<Index> positions) {
    SmallVector<Element> elements;
    for (Index position : positions)
      for (OpOperand &init : op.getDpsInitsMutable())
        elements.push_back(nest.at(indexer, init, point(indexer, position, 0)));
    return Evaluator(context, indexer).evaluate(elements);
  }

  Coordinates point(Indexer &indexer, Index position, Index step) {
    return nest.point(indexer, {result, position}, step);
  }

  /// Takes the chunks `first`, `first + stride`, ... of `width` steps each.
  Values loop(Indexer &outer, ArrayRef<Index> positions, ValueRange start,
              Int first, int64_t stride, int64_t width) {
    Int chunks = outer.toInt(outer.divide(outer.evaluate(steps), width).first);
    auto trips = scf::ForOp::create(e, emit(e, first), emit(e, chunks),
                                    emit(e, Int(stride)), start);
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPointToStart(trips.getBody());
    Indexer indexer = outer;
    Evaluator evaluator(context, indexer);
    SmallVector<Coordinates> points;
    SmallVector<Element> elements;
    for (int64_t step = 0; step < width; ++step)
      for (Index position : positions) {
        points.push_back(
            point(indexer, position, {trips.getInductionVar(), width, step}));
        llvm::append_range(elements,
                           evaluator.readsOfStep(nest, points.back()));
      }
    Values values = evaluator.evaluate(elements);
    Values running(trips.getRegionIterArgs());
    ArrayRef<Value> reads = values;
    size_t results = op->getNumResults();
    for (auto [i, at] : llvm::enumerate(points)) {
      auto mine = MutableArrayRef(running).slice(i % positions.size() * results,
                                                 results);
      llvm::copy(evaluator.runStep(nest, at, reads, mine), mine.begin());
    }
    scf::YieldOp::create(e, running);
    return trips.getResults();
  }

  SmallVector<AffineExpr> innerSizes() {
    SetVector<AffineExpr> sizes = cone.innerSizes;
    if (isAlongMemory)
      sizes.insert(nest.reductionShape.back());
    else if (Shape shape = shapes.of(result); !shape.empty())
      sizes.insert(shape.back());
    return sizes.takeVector();
  }

  SmallVector<Index> positionsOf(Indexer &indexer, Int slot, int64_t lanes,
                                 bool isWhole) {
    SmallVector<Index> positions;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      Index position(slot.value, lanes, lane);
      positions.push_back(
          isWhole ? position
                  : indexer.clamp(position, indexer.evaluate(count)));
    }
    return positions;
  }

  void store(Indexer &indexer, Int slot, int64_t lanes, ValueRange values) {
    size_t results = op->getNumResults();
    for (const Output &output : outputs) {
      unsigned number = cast<OpResult>(output.value).getResultNumber();
      Values column;
      for (int64_t lane = 0; lane < lanes; ++lane)
        column.push_back(values[lane * results + number]);
      storeLanes(e, indexer, output.buffer, {slot.value, lanes}, column);
    }
  }

  int64_t lanesFillingWords() {
    int64_t lanes = 1;
    for (const Output &output : outputs)
      lanes =
          std::max<int64_t>(lanes, 32 / storageBits(output.value.getType()));
    return lanes;
  }

  Launch emitInOrder(Indexer &indexer, int32_t threads) {
    int64_t lanes = lanesFillingWords();
    if (!isAlongMemory)
      lanes = std::max<int64_t>(lanes, 32 / cone.narrowestBits);
    AffineExpr slots = count.ceilDiv(lanes);
    Int slot = workgroupNumber(e) * threads + threadNumber(e);
    auto body = [&](Indexer &indexer, bool isAligned) {
      SmallVector<Index> positions =
          positionsOf(indexer, slot, lanes, isAligned);
      store(indexer, slot, lanes,
            loop(indexer, positions, initialValues(indexer, positions), 0, 1,
                 isAligned ? chunk : 1));
      return Values();
    };
    auto active = [&] {
      Index size = indexer.evaluate(count);
      Bool isWhole = true;
      if (size.divisor() % lanes != 0)
        isWhole = slot < indexer.toInt(size) / lanes;
      return specialize(indexer, isWhole, innerSizes(),
                        isAlongMemory ? chunk : lanes, body);
    };
    branch(unsignedLess(slot, indexer.toInt(indexer.evaluate(slots))), active,
           [] { return Values(); });
    return {threads, slots.ceilDiv(threads)};
  }

  Launch emitShared(Indexer &indexer, int32_t threads) {
    // Several rows at once share the loads of what they have in common. Those
    // loads stride by a chunk, so the longest chunk needs more rows to pay for
    // them.
    int64_t lanes = !hasSharedInput ? 1 : chunk < 32 ? 2 : 8;
    if (auto known = dyn_cast<AffineConstantExpr>(count))
      lanes =
          std::min<int64_t>(lanes, llvm::bit_ceil(uint64_t(known.getValue())));
    AffineExpr slots = count.ceilDiv(lanes);
    // A spare workgroup repeats the last one's work and stores nothing, so that
    // no barrier sits in a branch.
    Int number = workgroupNumber(e), thread = threadNumber(e);
    Int slotCount = indexer.toInt(indexer.evaluate(slots));
    Int slot = unsignedMin(number, slotCount - 1);
    SmallVector<Index> positions = positionsOf(
        indexer, slot, lanes, indexer.evaluate(count).divisor() % lanes == 0);

    Values initial = initialValues(indexer, positions), start = initial;
    auto combinerOf = [&](size_t i) { return combiners[i % combiners.size()]; };
    for (auto [i, value] : llvm::enumerate(start))
      if (Value identity = identityOf(e, combinerOf(i)))
        value = identity;
    Values totals =
        specialize(indexer, true, innerSizes(), chunk,
                   [&](Indexer &indexer, bool isAligned) {
                     return loop(indexer, positions, start,
                                 isPartial ? number * threads + thread : thread,
                                 isPartial ? kPartials * threads : threads,
                                 isAligned ? chunk : 1);
                   });
    for (auto [i, total] : llvm::enumerate(totals)) {
      Combiner combiner = combinerOf(i);
      total = gpu::AllReduceOp::create(
          e, total, e.getAttr<gpu::AllReduceOperationAttr>(combiner.kind),
          /*uniform=*/true);
      if (!isPartial && identityOf(e, combiner))
        total = emitCombination(
            e, gpu::convertReductionKind(combiner.kind), initial[i], total,
            e.getAttr<arith::FastMathFlagsAttr>(flagsOf(combiner.op)));
    }
    if (isPartial) {
      slots = getAffineConstantExpr(kPartials, e.getContext());
      slotCount = kPartials;
    }
    branch((thread == 0) & unsignedLess(number, slotCount),
           [&] {
             store(indexer, number, lanes, totals);
             return Values();
           },
           [] { return Values(); });
    return {threads, slots};
  }

  KernelContext &context;
  Emitter &e;
  const Shapes &shapes;
  linalg::LinalgOp op;
  LoopNest nest;
  ArrayRef<Output> outputs;
  /// Whether the output is that of `splitReduction`.
  bool isPartial;
  /// The result whose layout the outputs have.
  Value result;
  Cone cone;
  AffineExpr count, steps;
  SmallVector<Combiner> combiners;
  bool isAlongMemory = false, hasSharedInput = false;
  /// The steps that one trip of the loop takes.
  int64_t chunk = 1;
};
} // namespace

Launch emitReduction(KernelContext &context, Indexer &indexer,
                     const Target &target, linalg::LinalgOp op,
                     ArrayRef<Output> outputs) {
  return Reduction(context, op, outputs).schedule(indexer, target);
}

} // namespace mlir::spirv_ext
