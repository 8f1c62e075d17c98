// Reads the ops of tm_tensor and iree_linalg_ext, which nothing has verified.

#include "Input/Import/ForeignDialects.h"
#include "Input/Import/ForeignOp.h"
#include "Input/Normalize/Comparator.h"
#include "Input/Normalize/LeadingSlices.h"
#include "Input/Normalize/Normalize.h"
#include "Input/Normalize/Scan.h"
#include "Input/Normalize/Scatter.h"
#include "Input/Normalize/Sort.h"

namespace mlir::spirv_ext {

static RankedTensorType typeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType());
}
static Type elementOf(Value tensor) { return getElementTypeOrSelf(tensor); }
static bool areAlike(Value a, Value b) {
  return elementOf(a) == elementOf(b) &&
         typeOf(a).getRank() == typeOf(b).getRank();
}

Block *ForeignOp::body(TypeRange arguments, Type result) {
  Block *block = op->getNumRegions() == 1 && op->getRegion(0).hasOneBlock()
                     ? &op->getRegion(0).front()
                     : nullptr;
  auto usesLaterValue = [&](Operation *user) {
    Operation *place = block->findAncestorOpInBlock(*user);
    return WalkResult(
        failure(llvm::any_of(user->getOperands(), [&](Value value) {
          Operation *source = value.getDefiningOp();
          return source && source->getBlock() == block &&
                 !source->isBeforeInBlock(place);
        })));
  };
  if (block && !block->empty() &&
      llvm::equal(block->getArgumentTypes(), arguments) &&
      isForeign(&block->back()) &&
      block->back().getName().stripDialect() == "yield" &&
      llvm::equal(block->back().getOperandTypes(), ArrayRef(result)) &&
      !block->walk(usesLaterValue).wasInterrupted())
    return block;
  op->emitOpError() << "needs a region that takes " << arguments
                    << " and yields " << result;
  return nullptr;
}

namespace {
class Importer : ForeignOp {
public:
  Importer(Operation *op, SumOptions sums) : ForeignOp(op), sums(sums) {}

  LogicalResult lower() {
    using Lowering = FailureOr<Values> (Importer::*)();
    Lowering lowering =
        llvm::StringSwitch<Lowering>(op->getName().stripDialect())
            .Case("attention", &Importer::attention)
            .Case("scan", &Importer::scan)
            .Case("scatter", &Importer::scatter)
            .Case("sort", &Importer::sort)
            .Case("topk", &Importer::topK)
            .Case("fft", &Importer::fftStage)
            .Default(nullptr);
    if (!lowering)
      return op->emitOpError(
          "is not supported; have the front end decompose it into linalg");
    ValueRange operands = op->getOperands();
    outs = operands.take_back(op->getNumResults());
    ins = operands.drop_back(outs.size());
    if (outs.empty() || !llvm::equal(outs.getTypes(), op->getResultTypes()) ||
        !areTensors(outs))
      return needs("a tensor result for each of its 'outs', of the same type");
    FailureOr<Values> results = (this->*lowering)();
    if (failed(results))
      return failure();
    for (auto [result, old] : llvm::zip_equal(*results, op->getResults()))
      if (!old.use_empty())
        result = b.castTo(old.getType(), result);
    b.replace(op, *results);
    return success();
  }

private:
  static bool areTensors(ValueRange values) {
    return llvm::all_of(values.getTypes(), llvm::IsaPred<RankedTensorType>);
  }

  void requireSizes(ArrayRef<Int> sizes, Value tensor) {
    b.requireEqual(sizes, b.sizesOf(tensor),
                   "the operands of '" + op->getName().getStringRef() +
                       "' must agree in their sizes");
  }

  FailureOr<unsigned> dimension() {
    auto dim = setting<IntegerAttr>("dimension");
    if (!dim || dim.getValue().uge(typeOf(outs[0]).getRank()))
      return needs("a 'dimension' of its tensors");
    return unsigned(dim.getValue().getZExtValue());
  }

  FailureOr<Values> attention() { return lowerForeignAttention(*this); }

  FailureOr<Values> scan() {
    if (ins.size() != 1 || outs.size() != 2 || !areTensors(ins) ||
        !areAlike(ins[0], outs[0]) || elementOf(outs[1]) != elementOf(ins[0]) ||
        typeOf(outs[1]).getRank() + 1 != typeOf(ins[0]).getRank())
      return needs("an input, an output like it, and an accumulator of one "
                   "dimension less");
    auto inclusive = setting<BoolAttr>("inclusive");
    if (!inclusive)
      return needs("'inclusive'");
    Type type = elementOf(ins[0]);
    FailureOr<unsigned> dim = dimension();
    Block *combiner = failed(dim) ? nullptr : body({type, type}, type);
    if (!combiner)
      return failure();
    Indices sizes = b.sizesOf(ins[0]), rows = without(sizes, *dim);
    requireSizes(sizes, outs[0]);
    requireSizes(rows, outs[1]);
    if (product(sizes).is(0))
      return Values(outs);
    Value scanned = emitScan(b, ins[0], *dim, BinaryBody(*combiner, sums),
                             inclusive.getValue() ? Value() : outs[1]);
    Value last = b.tabulate(rows, type, [&](const Indices &at) {
      Value end = b.extract(scanned, inserting(at, *dim, sizes[*dim] - 1));
      return b.choose(sizes[*dim] > 0, end, b.extract(outs[1], at));
    });
    return Values{scanned, last};
  }

  FailureOr<Values> scatter() {
    if (ins.size() != 2 || outs.size() != 1 || !areTensors(ins) ||
        elementOf(ins[0]) != elementOf(outs[0]) ||
        !elementOf(ins[1]).isIntOrIndex())
      return needs("updates, integer indices, and a destination with the "
                   "updates' element type");
    int64_t rank = typeOf(outs[0]).getRank(),
            updateRank = typeOf(ins[0]).getRank();
    auto map = setting<DenseI64ArrayAttr>("dimension_map");
    llvm::SmallDenseSet<int64_t> seen;
    if (!map || !llvm::all_of(map.asArrayRef(), [&](int64_t dim) {
          return dim >= 0 && dim < rank && seen.insert(dim).second;
        }))
      return needs(
          "a 'dimension_map' of distinct dimensions of its destination");

    // torch-mlir's batch has one dimension. IREE's has all that are not left
    // for the window, and then the indices may lack a last dimension of 1.
    ArrayRef<int64_t> indexShape = typeOf(ins[1]).getShape();
    int64_t depth = map.size();
    int64_t batchRank = isFromTorch() ? 1 : updateRank - (rank - depth);
    int64_t windowRank = updateRank - batchRank;
    bool hasDepth = int64_t(indexShape.size()) == batchRank + 1;
    if (batchRank < 0 || windowRank < 0 || windowRank > rank ||
        (hasDepth ? indexShape.back() != depth
                  : depth != 1 || int64_t(indexShape.size()) != batchRank))
      return needs("for each window of updates as many indices as "
                   "'dimension_map' has entries");
    Type type = elementOf(outs[0]);
    Block *combiner = body({type, type}, type);
    if (!combiner)
      return failure();
    Indices sizes = b.sizesOf(ins[0]);
    sizes.truncate(batchRank);
    requireSizes(hasDepth ? inserting(sizes, batchRank, depth) : sizes, ins[1]);
    auto start = [&](const Indices &batch, unsigned number) {
      return b.checkedIndexOf(b.extract(
          ins[1], hasDepth ? inserting(batch, batchRank, number) : batch));
    };
    bool overwrites =
        llvm::hasSingleElement(*combiner) &&
        combiner->back().getOperand(0) == combiner->getArgument(0);
    return Values{emitScatter(
        b,
        {ins[0], outs[0], llvm::to_vector(llvm::seq(rank - windowRank, rank)),
         llvm::to_vector(map.asArrayRef()), start,
         overwrites ? std::nullopt
                    : std::optional(BinaryBody(*combiner, sums))})};
  }

  FailureOr<Values> sort() {
    ValueRange tensors = ins.empty() ? outs : ins;
    if (!areTensors(tensors) || !llvm::equal(tensors, outs, areAlike) ||
        !llvm::all_equal(llvm::map_range(
            outs, [](Value out) { return typeOf(out).getRank(); })))
      return needs("tensors of one shape, and an output like each");
    SmallVector<Type> types;
    for (Value tensor : tensors)
      types.append(2, elementOf(tensor));
    FailureOr<unsigned> dim = dimension();
    Block *order = failed(dim) ? nullptr : body(types, b.getI1Type());
    if (!order)
      return failure();
    Comparator comparator(*order);
    Indices sizes = b.sizesOf(tensors[0]);
    for (Value tensor : tensors.drop_front())
      requireSizes(sizes, tensor);
    std::optional<Int> kept = leadingPartInUse(b, op, sizes, *dim);

    Sort sort{sizes, *dim, kept.value_or(sizes[*dim]),
              [&](ValueRange first, ValueRange second) {
                return comparator.precedes(b, first, second);
              }};
    sort.ranks = comparator.ranks();
    SmallVector<unsigned> moved(comparator.keys());
    for (unsigned number : moved)
      sort.keys.push_back(tensors[number]);
    for (OpResult result : op->getResults())
      if (unsigned number = result.getResultNumber();
          !result.use_empty() && !llvm::is_contained(moved, number)) {
        moved.push_back(number);
        sort.others.push_back(tensors[number]);
      }
    Values results(tensors);
    for (auto [number, sorted] : llvm::zip_equal(moved, emitSort(b, sort))) {
      results[number] = sorted;
      // Slices take the shorter tensor as it is.
      if (kept)
        op->getResult(number).replaceAllUsesWith(sorted);
    }
    return results;
  }

  FailureOr<Values> topK() {
    if (ins.empty() || ins.size() > 2 || outs.size() != 2 || !areTensors(ins) ||
        !llvm::equal(ins, outs.take_front(ins.size()), areAlike) ||
        !elementOf(outs[1]).isIntOrIndex() ||
        typeOf(outs[0]).getRank() != typeOf(outs[1]).getRank())
      return needs("values, perhaps their indices, and an output for the "
                   "values and the indices");
    Type type = elementOf(ins[0]), indexType = elementOf(outs[1]);
    FailureOr<unsigned> dim = dimension();
    Block *order = failed(dim) ? nullptr : body({type, type}, b.getI1Type());
    if (!order)
      return failure();
    Comparator comparator(*order);
    Indices sizes = b.sizesOf(ins[0]),
            kept = with(sizes, *dim, b.sizesOf(outs[0])[*dim]);
    requireSizes(sizes, ins.back());
    for (Value out : outs)
      requireSizes(kept, out);
    Values candidates = {
        ins[0], ins.size() == 2
                    ? ins[1]
                    : b.tabulate(sizes, indexType, [&](const Indices &at) {
                        return resize(at[*dim], indexType).value;
                      })};

    // What the outputs hold competes too, unless they hold nothing.
    Indices origin(sizes.size(), 0);
    if (outs[0].getDefiningOp<tensor::EmptyOp>()) {
      b.require(kept[*dim] <= sizes[*dim],
                "top-k must not ask for more elements than there are");
    } else {
      Indices end = with(origin, *dim, sizes[*dim]);
      sizes[*dim] = sizes[*dim] + kept[*dim];
      for (auto [all, out] : llvm::zip_equal(candidates, outs))
        all = b.insert(
            out, b.insert(all, b.unread(sizes, elementOf(out)), origin), end);
    }
    auto precedes = [&](ValueRange first, ValueRange second) {
      ValueRange x = first.take_front(comparator.keys().size()),
                 y = second.take_front(x.size());
      Bool isBefore = comparator.precedes(b, x, y);
      Bool isAfter = comparator.precedes(b, y, x);
      Bool isEarlier = Int(b, first[1]) < Int(b, second[1]);
      return isBefore | (isEarlier & !isAfter);
    };
    return emitSort(b, {sizes, *dim, kept[*dim], precedes, candidates,
                        /*others=*/{}, comparator.ranks()});
  }

  /// One round of butterflies along the last dimension.
  FailureOr<Values> fftStage() {
    std::optional<int64_t> stage =
        ins.size() == 3 ? getConstantIntValue(ins[0]) : std::nullopt;
    Type type = elementOf(outs[0]);
    if (!stage || *stage < 1 || *stage > 30 || outs.size() != 2 ||
        !isa<FloatType>(type) || typeOf(outs[0]).getRank() == 0 ||
        !areAlike(outs[0], outs[1]) || ins[1].getType() != ins[2].getType() ||
        ins[1].getType() !=
            RankedTensorType::get(int64_t(1) << (*stage - 1), type))
      return needs(
          "a constant stage, its coefficients, and real and imaginary parts");
    int64_t half = int64_t(1) << (*stage - 1);
    Indices sizes = b.sizesOf(outs[0]);
    requireSizes(sizes, outs[1]);
    b.require(sizes.back() % (2 * half) == 0,
              "the length of an FFT must be a power of two");
    auto part = [&](unsigned which) {
      return b.tabulate(sizes, type, [&](const Indices &at) {
        auto read = [&](Value tensor, ArrayRef<Int> position) {
          return Real(b, b.extract(tensor, position));
        };
        Int index = at.back(), step = index & (half - 1);
        Indices low = with(at, at.size() - 1, index & ~half),
                high = with(at, at.size() - 1, index | half);
        Real straight = read(ins[1], step);
        straight = straight * read(outs[which], high);
        Real crossed = read(ins[2], step);
        crossed = crossed * read(outs[1 - which], high);
        Real turned = which == 0 ? straight - crossed : straight + crossed;
        Real base = read(outs[which], low), sum = base + turned,
             difference = base - turned;
        return select((index & half) == 0, sum, difference).value;
      });
    };
    return Values{part(0), part(1)};
  }

  SumOptions sums;
};
} // namespace

LogicalResult lowerForeignOps(func::FuncOp function, SumOptions sums) {
  // Lowering a sort may move or erase the ops after it.
  SmallVector<Operation *> ops;
  function.walk([&](Operation *op) {
    bool endsBody = isForeign(op->getParentOp()) && !op->getNextNode();
    if (isForeign(op) && !endsBody)
      ops.push_back(op);
  });
  return success(llvm::all_of(ops, [&](Operation *op) {
    return succeeded(Importer(op, sums).lower());
  }));
}

} // namespace mlir::spirv_ext
