// Reads the ops of tm_tensor and iree_linalg_ext, which nothing has verified.

#include "Input/Import/ForeignDialects.h"
#include "Input/Normalize/Normalize.h"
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

/// Makes a comparison of floats that `body` yields rank NaN above all else, as
/// PyTorch and JAX do. Left unordered, a NaN would tie with every number.
static void rankNaNHighest(Block &body) {
  auto comparison = body.back().getOperand(0).getDefiningOp<arith::CmpFOp>();
  if (!comparison)
    return;
  using P = arith::CmpFPredicate;
  Value low = comparison.getLhs(), high = comparison.getRhs();
  if (llvm::is_contained({P::OGT, P::OGE, P::UGT, P::UGE},
                         comparison.getPredicate()))
    std::swap(low, high);
  else if (!llvm::is_contained({P::OLT, P::OLE, P::ULT, P::ULE},
                               comparison.getPredicate()))
    return;
  ImplicitLocOpBuilder b(comparison.getLoc(), &body.back());
  Value isLess = arith::CmpFOp::create(b, P::ULT, low, high);
  Value isNumber = arith::CmpFOp::create(b, P::ORD, low, low);
  body.back().setOperand(0, arith::AndIOp::create(b, isLess, isNumber));
}

namespace {
class ForeignOp {
public:
  explicit ForeignOp(Operation *op) : op(op), b(op) {}

  LogicalResult lower() {
    using Lowering = FailureOr<Values> (ForeignOp::*)();
    Lowering lowering =
        llvm::StringSwitch<Lowering>(op->getName().stripDialect())
            .Case("scan", &ForeignOp::scan)
            .Case("scatter", &ForeignOp::scatter)
            .Case("sort", &ForeignOp::sort)
            .Case("topk", &ForeignOp::topK)
            .Case("fft", &ForeignOp::fftStage)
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
    for (auto [result, out] : llvm::zip_equal(*results, outs))
      result = b.castTo(out.getType(), result);
    b.replace(op, *results);
    return success();
  }

private:
  static bool areTensors(ValueRange values) {
    return llvm::all_of(values.getTypes(), llvm::IsaPred<RankedTensorType>);
  }
  LogicalResult needs(const Twine &what) {
    return op->emitOpError() << "needs " << what;
  }

  void requireSizes(ArrayRef<Int> sizes, Value tensor) {
    b.requireEqual(sizes, b.sizesOf(tensor),
                   "the operands of '" + op->getName().getStringRef() +
                       "' must agree in their sizes");
  }

  template <typename T>
  T setting(StringRef name) {
    if (op->getPropertiesStorageSize() != 0)
      if (auto properties = dyn_cast_if_present<DictionaryAttr>(
              op->getPropertiesAsAttribute()))
        if (T value = properties.getAs<T>(name))
          return value;
    return op->getAttrOfType<T>(name);
  }

  FailureOr<unsigned> dimension() {
    auto dim = setting<IntegerAttr>("dimension");
    if (!dim || dim.getValue().uge(typeOf(outs[0]).getRank()))
      return needs("a 'dimension' of its tensors");
    return unsigned(dim.getValue().getZExtValue());
  }

  /// Null after an error.
  Block *body(TypeRange arguments, Type result) {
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
    return Values(b.update(
        product(rows), {b.unread(sizes, type), outs[1]},
        [&](Int row, ValueRange memory) {
          Indices rest = unflatten(row, rows);
          auto at = [&](Int index) { return inserting(rest, *dim, index); };
          b.when(sizes[*dim] > 0, [&] {
            Value first = inclusive.getValue() ? b.extract(ins[0], at(0))
                                               : b.load(memory[1], row);
            b.store(first, memory[0], flatten(at(0), sizes));
            Value last =
                b.loop(1, sizes[*dim], first, [&](Int index, ValueRange total) {
                  Value term = b.extract(
                      ins[0], at(inclusive.getValue() ? index : index - 1));
                  Value next = b.call(*combiner, {total[0], term});
                  b.store(next, memory[0], flatten(at(index), sizes));
                  return Values{next};
                })[0];
            b.store(last, memory[1], row);
          });
        }));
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
    int64_t batchRank = op->getName().getDialectNamespace() == "tm_tensor"
                            ? 1
                            : updateRank - (rank - depth);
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
    return Values{
        emitScatter(b, {ins[0], outs[0],
                        llvm::to_vector(llvm::seq(rank - windowRank, rank)),
                        llvm::to_vector(map.asArrayRef()), start,
                        overwrites ? nullptr : combiner})};
  }

  /// A comparator may hold both ways for equal elements, as `<=` does.
  Bool isStrictlyBefore(Block &comparator, ValueRange tensors, const Indices &i,
                        const Indices &j) {
    Values forward, backward;
    for (Value tensor : tensors) {
      forward.append({b.extract(tensor, i), b.extract(tensor, j)});
      backward.append(forward.rbegin(), forward.rbegin() + 2);
    }
    Bool holds(b, b.call(comparator, forward));
    return holds & !Bool(b, b.call(comparator, backward));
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
    Block *comparator = failed(dim) ? nullptr : body(types, b.getI1Type());
    if (!comparator)
      return failure();
    rankNaNHighest(*comparator);
    Indices sizes = b.sizesOf(tensors[0]);
    for (Value tensor : tensors.drop_front())
      requireSizes(sizes, tensor);
    Value order =
        sortedOrder(b, sizes, *dim, [&](const Indices &i, const Indices &j) {
          return isStrictlyBefore(*comparator, tensors, i, j);
        });
    return llvm::map_to_vector<4>(
        tensors, [&](Value tensor) { return permute(b, tensor, order, *dim); });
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
    Block *comparator =
        failed(dim) ? nullptr : body({type, type}, b.getI1Type());
    if (!comparator)
      return failure();
    rankNaNHighest(*comparator);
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
    Value order =
        sortedOrder(b, sizes, *dim, [&](const Indices &i, const Indices &j) {
          Bool isBefore = isStrictlyBefore(*comparator, candidates[0], i, j);
          Bool isAfter = isStrictlyBefore(*comparator, candidates[0], j, i);
          Int first(b, b.extract(candidates[1], i));
          Bool isEarlier = first < Int(b, b.extract(candidates[1], j));
          return isBefore | (isEarlier & !isAfter);
        });
    order = b.slice(order, origin, kept);
    return Values{permute(b, candidates[0], order, *dim),
                  permute(b, candidates[1], order, *dim)};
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

  Operation *op;
  TensorBuilder b;
  ValueRange ins, outs;
};
} // namespace

LogicalResult lowerForeignOps(func::FuncOp function) {
  WalkResult walk = function.walk([](Operation *op) -> WalkResult {
    bool endsBody = isForeign(op->getParentOp()) && !op->getNextNode();
    return isForeign(op) && !endsBody ? ForeignOp(op).lower() : success();
  });
  return failure(walk.wasInterrupted());
}

} // namespace mlir::spirv_ext
