#include "Codegen/Schedule.h"

#include "Input/Normalize/Workgroups.h"
#include "Support/Holds.h"
#include "Target/Spaces.h"

namespace mlir::spirv_ext {

static bool isPointwise(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return !isReduction(op) &&
           llvm::all_of(structured.getIndexingMapsArray(), [](AffineMap map) {
             return map.isIdentity() || map.getNumResults() == 0;
           });
  return !isa<tensor::ExtractSliceOp, tensor::InsertSliceOp>(op);
}

bool isLongReduction(Operation *op) {
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return structured && isLongReduction(structured, loopsOf(structured));
}

bool isPerRow(Operation *op) {
  return op->hasAttr(kPerRowNote) || isLongReduction(op);
}

bool hasScalarLoop(Block &body) {
  return holds<LoopLikeOpInterface>(body.getParentOp());
}

FusedOps::FusedOps(ValueRange roots) {
  SetVector<Value> reached(roots.begin(), roots.end());
  DenseSet<Operation *> counted;
  for (size_t next = 0; next < reached.size(); ++next) {
    Value value = reached[next];
    Operation *op = value.getDefiningOp();
    bool isArray = !shapeOf(value).empty();
    if (!op && isTensor(value)) {
      if (isArray) {
        inputs.push_back(value);
        widestBits = std::max(widestBits, storageBits(value.getType()));
        narrowestBits = std::min(narrowestBits, storageBits(value.getType()));
      }
      continue;
    }
    if (!op || isPerRow(op) || isa<ub::PoisonOp>(op))
      continue;
    if (isReduction(op) && isArray)
      reductions.insert(value);
    if (!counted.insert(op).second)
      continue;
    cost += costOf(op);
    // What lies in the padding must not decide a trip count, or fail.
    isPointwise &= !holds<LoopLikeOpInterface, cf::AssertOp>(op);
    if (!spirv_ext::isPointwise(op)) {
      isPointwise = false;
      for (Value tensor :
           llvm::concat<Value>(op->getOperands(), op->getResults()))
        if (Shape shape = shapeOf(tensor); shape.size() > 1)
          innerSizes.insert(shape.back());
    }
    for (Value used : valuesUsedBy(op, /*includeOperands=*/true))
      reached.insert(used);
  }
}

SmallVector<Value> valuesOf(ArrayRef<Output> outputs) {
  return llvm::map_to_vector(outputs,
                             [](Output output) { return output.value; });
}

int64_t countRatio(Value a, Value b) {
  return SizeProduct(shapeOf(a)).ratioTo(SizeProduct(shapeOf(b)));
}

int32_t threadsFor(const Target &target, int32_t wanted) {
  return llvm::bit_floor(uint32_t(
      std::clamp<int64_t>(wanted, 1, WorkgroupLimits(target).threads)));
}

template <typename Op>
static Int id(Emitter &e, gpu::Dimension axis) {
  return resize({e, Op::create(e, axis)}, 32);
}

Int workgroupNumber(Emitter &e) {
  return id<gpu::BlockIdOp>(e, gpu::Dimension::y) *
             id<gpu::GridDimOp>(e, gpu::Dimension::x) +
         id<gpu::BlockIdOp>(e, gpu::Dimension::x);
}

Int threadNumber(Emitter &e) {
  return id<gpu::ThreadIdOp>(e, gpu::Dimension::x);
}

void storeLanes(Emitter &e, Indexer &indexer, Value buffer, Index first,
                ValueRange lanes) {
  if (isa<ComplexType>(lanes.front().getType())) {
    for (auto [lane, value] : llvm::enumerate(lanes))
      memref::StoreOp::create(e, value, buffer,
                              indexer.toIndexType(indexer.add(first, lane)));
    return;
  }
  auto type = VectorType::get(lanes.size(), lanes.front().getType());
  vector::StoreOp::create(e, vector::FromElementsOp::create(e, type, lanes),
                          buffer, indexer.toIndexType(first));
}

void storeElements(KernelContext &context, Indexer &indexer,
                   ArrayRef<Output> outputs, ArrayRef<Index> positions,
                   function_ref<Bool(unsigned)> exists) {
  SmallVector<Element> elements;
  for (const Output &output : outputs)
    for (auto [lane, position] : llvm::enumerate(positions))
      elements.push_back({output.value, position, unsigned(lane)});
  Values values = Evaluator(context, indexer).evaluate(elements);
  for (size_t first = 0, count; first < positions.size(); first += count) {
    Index start = positions[first];
    // Lanes are neighbours only where all of them exist, or none.
    for (count = 1; first + count < positions.size() &&
                    positions[first + count].key() ==
                        indexer.add(start, int64_t(count)).key();)
      ++count;
    when(exists(first), [&] {
      Indexer nested = indexer;
      for (auto [number, output] : llvm::enumerate(outputs))
        storeLanes(
            context.e, nested, output.buffer, start,
            ArrayRef(values).slice(number * positions.size() + first, count));
    });
  }
}

Values loop(Emitter &e, Int first, Int end, Int stride, ValueRange start,
            function_ref<Values(Int, ValueRange)> body) {
  if (!first.value && !end.value && !stride.value &&
      end.literal - first.literal <= stride.literal)
    return first.literal < end.literal ? body(first, start) : Values(start);
  auto trips = scf::ForOp::create(
      e, emit(e, first), emit(e, end), emit(e, stride), start,
      [](OpBuilder &, Location, Value, ValueRange) {});
  OpBuilder::InsertionGuard guard(e);
  e.setInsertionPointToStart(trips.getBody());
  scf::YieldOp::create(
      e, body({e, trips.getInductionVar()}, trips.getRegionIterArgs()));
  return trips.getResults();
}

Values loopIf(KernelContext &context, Bool condition, Int first, Int end,
              Int stride, ValueRange start,
              function_ref<Values(Int, ValueRange)> body) {
  if (condition.is(false))
    return start;
  // PoCL's compiler can fail on a loop in a branch between barriers. Other
  // drivers unroll only a loop whose length they know.
  if (context.target.isOpenCL())
    return loop(context.e, first, select(condition, end, first), stride, start,
                body);
  return branch(
      condition,
      [&] { return loop(context.e, first, end, stride, start, body); },
      [&] { return Values(start); });
}

Values speculate(KernelContext &context, function_ref<Values()> quick,
                 function_ref<Values()> compact) {
  if (!context.maySpeculate)
    return quick();
  Emitter &e = context.e;
  Values results = branch({e, emit(e, Bool(true))}, quick, compact);
  results.front().getDefiningOp()->setAttr(kSpeculativeNote, e.getUnitAttr());
  return results;
}

Value selectValue(Bool condition, Value a, Value b) {
  if (!condition.value || a == b)
    return condition.literal ? a : b;
  return arith::SelectOp::create(*condition.emitter, condition.value, a, b);
}

Value pick(Int number, ValueRange values) {
  Value chosen = values.front();
  for (auto [i, value] : llvm::enumerate(values))
    chosen = selectValue(number == i, value, chosen);
  return chosen;
}

SmallVector<Index> neighbours(Indexer &indexer, Int group, int64_t width,
                              Index size) {
  bool areWhole = size.divisor() % width == 0;
  Int last =
      indexer.toInt(areWhole ? indexer.divide(size, width).first : size) - 1;
  Index first = indexer.multiply(
      indexer.fromValue(areWhole ? unsignedMin(group, last) : group), width);
  SmallVector<Index> all;
  for (int64_t lane = 0; lane < width; ++lane) {
    Index each = indexer.add(first, lane);
    all.push_back(
        areWhole ? each
                 : indexer.fromValue(unsignedMin(indexer.toInt(each), last)));
  }
  return all;
}

std::array<Int, 2> placeInGrid(Int thread, int64_t rows, int64_t columns) {
  if (rows % 4 != 0 || columns % 8 != 0)
    return {thread / columns, thread % columns};
  Int patch = thread / 32;
  return {patch / (columns / 8) * 4 + thread / 8 % 4,
          patch % (columns / 8) * 8 + thread % 8};
}

Value allocateShared(Emitter &e, int64_t count, Type element, bool isWide) {
  return memref::AllocOp::create(
      e,
      MemRefType::get(count, element ? element : e.getI32Type(), AffineMap(),
                      workgroupSpace(e.getContext())),
      /*alignment=*/e.getI64IntegerAttr(isWide ? 4 * kQuad : 4));
}

void storeWords(Emitter &e, Value memory, Int first, ValueRange values) {
  Values words;
  for (Value value : values) {
    Int bits = bitsOf(e, value);
    words.push_back(resize(bits, 32).value);
    if (wordsOf(value.getType()) == 2)
      words.push_back(resize(bits >> 32, 32).value);
  }
  vector::StoreOp::create(
      e,
      vector::FromElementsOp::create(
          e, VectorType::get(words.size(), e.getI32Type()), words),
      memory, fromBits(e, first, e.getIndexType()));
}

Values loadWords(Emitter &e, Value memory, Int first, int64_t count,
                 Type type) {
  auto all = VectorType::get(count * wordsOf(type), e.getI32Type());
  ValueRange words =
      vector::ToElementsOp::create(
          e, vector::LoadOp::create(e, all, memory,
                                    fromBits(e, first, e.getIndexType())))
          .getResults();
  Values values;
  for (; !words.empty(); words = words.drop_front(wordsOf(type))) {
    Int bits(e, words[0]);
    if (wordsOf(type) == 2)
      bits = resize(bits, 64) | resize({e, words[1]}, 64) << 32;
    values.push_back(fromBits(e, bits, type));
  }
  return values;
}

Bool assumeMultiples(Indexer &indexer, ArrayRef<AffineExpr> sizes,
                     int64_t factor) {
  Bool areMultiples = true;
  for (AffineExpr size : sizes)
    if (Index index = indexer.evaluate(size);
        index.base && index.divisor() % factor != 0) {
      areMultiples = areMultiples & (indexer.toInt(index) % factor == 0);
      indexer.assumeMultiple(size, factor);
    }
  return areMultiples;
}

Values specialize(Indexer &indexer, Bool condition, ArrayRef<AffineExpr> sizes,
                  int64_t factor, function_ref<Values(Indexer &, bool)> body) {
  Indexer aligned = indexer, plain = indexer;
  return branch(
      condition & assumeMultiples(aligned, sizes, factor),
      [&] { return body(aligned, true); }, [&] { return body(plain, false); });
}

} // namespace mlir::spirv_ext
