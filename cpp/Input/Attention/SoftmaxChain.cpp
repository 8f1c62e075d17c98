// Finds a product, a softmax and a product, through the reshapes, transposes
// and casts that front ends put between them. The loops of the softmax's
// division are the first axes; every value on the way is placed along them.

#include "Analysis/Accumulation.h"
#include "Input/Attention/Attention.h"
#include "Input/Attention/Axes.h"
#include "Shapes/Traits.h"

namespace mlir::spirv_ext {

/// A score this low, which f16 can just hold, marks a key as excluded.
constexpr double kExcludingScore = -6e4;

namespace {
/// A tensor, with the axes of its dimensions; or a scalar in the body of a
/// linalg op, with the axes of its loops. A null value means that the trail is
/// lost.
using Node = AlongAxes;

/// A sum of products from zero.
struct Product {
  linalg::LinalgOp op;
  std::array<OpOperand *, 2> factors;
};
} // namespace

static bool isCast(Operation *op) {
  return isa_and_present<arith::ExtFOp, arith::TruncFOp>(op) &&
         bitWidth(op->getResult(0).getType()) >= 16;
}

static OpOperand *operandOf(Value argument) {
  auto op =
      dyn_cast<linalg::LinalgOp>(argument.getParentBlock()->getParentOp());
  return op && isa<BlockArgument>(argument)
             ? op.getMatchingOpOperand(cast<BlockArgument>(argument))
             : nullptr;
}

/// The value that `value` only repeats or casts; null if there is none.
static Value sourceOf(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return operandOf(value) ? operandOf(value)->get() : nullptr;
  if (isCast(op) || isReshape(op) || isa<tensor::SplatOp>(op))
    return op->getOperand(0);
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return structured && !isReduction(op) && op->getNumResults() == 1
             ? structured.getBlock()->getTerminator()->getOperand(0)
             : nullptr;
}

static Value originOf(Value value) {
  while (Value source = sourceOf(value))
    value = source;
  return value;
}

/// What every element of `value` is, if that is known. Casts are not applied.
static std::optional<double> numberIn(Value value) {
  APFloat number(0.0);
  if (!matchPattern(originOf(value), m_ConstantFloat(&number)))
    return std::nullopt;
  bool isInexact;
  number.convert(APFloat::IEEEdouble(), APFloat::rmNearestTiesToEven,
                 &isInexact);
  return number.convertToDouble();
}

static std::optional<Accumulation> sumFromZero(Operation *op) {
  auto structured = dyn_cast_if_present<linalg::LinalgOp>(op);
  std::optional<Accumulation> sum =
      structured ? Accumulation::ofOnlyResult(structured) : std::nullopt;
  return sum && sum->isFloatSum() &&
                 numberIn(structured.getDpsInits()[0]) == 0.0
             ? sum
             : std::nullopt;
}

static std::optional<Product> matchProduct(Operation *op) {
  std::optional<Accumulation> sum = sumFromZero(op);
  if (!sum || sum->opsFromProduct().empty() ||
      bitWidth(sum->total.getType()) > 32 ||
      !llvm::all_of(
          ArrayRef(sum->opsFromProduct()).drop_front(),
          [&](Operation *each) { return each == sum->step || isCast(each); }))
    return std::nullopt;
  Product product{cast<linalg::LinalgOp>(op), {}};
  for (auto [side, factor] : llvm::enumerate(product.factors)) {
    Value value = sum->opsFromProduct().front()->getOperand(side);
    while (value.getDefiningOp<arith::ExtFOp>())
      value = value.getDefiningOp()->getOperand(0);
    if (factor = operandOf(value); !factor || factor->getOwner() != op)
      return std::nullopt;
  }
  return product;
}

namespace {
class Chain {
public:
  explicit Chain(Product last) : last(last), b(last.op) {}

  bool match(unsigned side) {
    // Up to the division, and then down again with its axes.
    SmallVector<Value> path = {last.factors[side]->get()};
    while (Value source = sourceOf(path.back()))
      path.push_back(source);
    auto division = path.back().getDefiningOp<arith::DivFOp>();
    if (!division || !llvm::all_of(path, std::mem_fn(&Value::hasOneUse)))
      return false;
    Node weights = start(path.back());
    Node top = weights;
    for (Value next : llvm::drop_begin(llvm::reverse(path)))
      if (weights = cross(weights, next); !weights.tensor)
        return false;

    std::optional<SmallVector<Axes, 4>> loops =
        loopsFrom(*last.factors[side], weights.dims, last.op);
    if (!loops)
      return false;
    found.value = at(*last.factors[1 - side], *loops);
    found.output = at(*last.op.getDpsInitOperand(0), *loops);
    found.output.tensor = last.op->getResult(0);
    for (const Axes &axes : weights.dims)
      llvm::copy_if(axes, std::back_inserter(keys),
                    [&](unsigned axis) { return !found.output.has(axis); });
    return found.value.tensor && matchSoftmax(top) && found.isWellFormed();
  }

  void replace() {
    found.scale = emit(b, Real(scale));
    b.replace(last.op, found.emit(b, averagesEmptyRows));
  }

private:
  Axes newAxis(Value tensor, unsigned dim) {
    Int size = b.sizesOf(tensor)[dim];
    if (size.is(1))
      return {};
    found.sizes.push_back(size);
    return {unsigned(found.sizes.size() - 1)};
  }

  Node start(Value quotient) {
    Node node{quotient};
    if (isTensor(quotient)) {
      for (int64_t dim :
           llvm::seq(cast<ShapedType>(quotient.getType()).getRank()))
        node.dims.push_back(newAxis(quotient, dim));
      return node;
    }
    auto op =
        dyn_cast<linalg::LinalgOp>(quotient.getDefiningOp()->getParentOp());
    for (unsigned loop : llvm::seq(op ? op.getNumLoops() : 0))
      node.dims.push_back(newLoop(op, loop));
    return op ? node : Node();
  }

  Axes newLoop(linalg::LinalgOp op, unsigned loop) {
    Value operand;
    unsigned dim;
    (void)op.mapIterationSpaceDimToOperandDim(loop, operand, dim);
    return newAxis(operand, dim);
  }

  static Node at(OpOperand &operand, ArrayRef<Axes> loops) {
    Node node{operand.get()};
    for (AffineExpr index : cast<linalg::LinalgOp>(operand.getOwner())
                                .getMatchingIndexingMap(&operand)
                                .getResults()) {
      auto loop = dyn_cast<AffineDimExpr>(index);
      if (!loop && (index != 0 || cast<ShapedType>(operand.get().getType())
                                          .getDimSize(node.dims.size()) != 1))
        return {};
      node.dims.push_back(loop ? loops[loop.getPosition()] : Axes());
    }
    return node;
  }

  /// The axes of the loops of `op`, given those of one operand. Any other loop
  /// gets a new axis.
  std::optional<SmallVector<Axes, 4>>
  loopsFrom(OpOperand &operand, ArrayRef<Axes> dims, linalg::LinalgOp op) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    if (!map.isProjectedPermutation(/*allowZeroInResults=*/true))
      return std::nullopt;
    SmallVector<Axes, 4> loops;
    for (unsigned loop : llvm::seq(op.getNumLoops())) {
      std::optional<unsigned> dim =
          map.getResultPosition(b.getAffineDimExpr(loop));
      loops.push_back(dim ? dims[*dim] : newLoop(op, loop));
    }
    if (at(operand, loops).dims != dims)
      return std::nullopt;
    return loops;
  }

  /// Deals `axes` out to dimensions of these sizes. No axis can be cut.
  std::optional<SmallVector<Axes>> deal(ArrayRef<unsigned> axes,
                                        ArrayRef<int64_t> shape) const {
    SmallVector<Axes> dims(shape.size());
    auto fill = [&](size_t dim, bool isFromBack) {
      int64_t size = 1;
      while (size < shape[dim] && !axes.empty()) {
        unsigned axis = isFromBack ? axes.consume_back() : axes.consume_front();
        if (found.sizes[axis].value)
          return false;
        size *= found.sizes[axis].literal;
        dims[dim].insert(isFromBack ? dims[dim].begin() : dims[dim].end(),
                         axis);
      }
      return size == shape[dim];
    };
    size_t open = llvm::find_if(shape, ShapedType::isDynamic) - shape.begin();
    for (size_t dim = 0; dim < open; ++dim)
      if (!fill(dim, /*isFromBack=*/false))
        return std::nullopt;
    for (size_t dim = shape.size(); dim > open + 1; --dim)
      if (!fill(dim - 1, /*isFromBack=*/true))
        return std::nullopt;
    if (open < shape.size())
      dims[open].assign(axes.begin(), axes.end());
    return dims;
  }

  /// Places `other`, which is the source of `node` or has it as its source.
  Node cross(const Node &node, Value other) {
    bool isUpward = sourceOf(node.tensor) == other;
    Value later = isUpward ? node.tensor : other;
    Operation *op = later.getDefiningOp();
    OpOperand *operand = op ? nullptr : operandOf(later);
    if (auto structured = dyn_cast_if_present<linalg::LinalgOp>(op))
      operand = structured.getDpsInitOperand(0);
    if (operand && isTensor(other)) {
      Node next = at(*operand, node.dims);
      return {next.tensor ? other : nullptr, next.dims};
    }
    if (operand) {
      std::optional<SmallVector<Axes, 4>> loops = loopsFrom(
          *operand, node.dims, cast<linalg::LinalgOp>(operand->getOwner()));
      return loops ? Node{other, *loops} : Node();
    }
    if (!isa<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op))
      return {other, node.dims};
    ArrayRef<int64_t> shape = cast<ShapedType>(other.getType()).getShape();
    Node next{other, SmallVector<Axes, 4>(shape.size())};
    for (auto [dim, listed] :
         llvm::enumerate(op->getAttrOfType<ArrayAttr>("reassociation"))) {
      auto group = cast<ArrayAttr>(listed);
      int64_t first = cast<IntegerAttr>(group[0]).getInt();
      if (shape.size() < node.dims.size()) {
        for (const Axes &axes : ArrayRef(node.dims).slice(first, group.size()))
          next.dims[dim].append(axes);
        continue;
      }
      std::optional<SmallVector<Axes>> dealt =
          deal(node.dims[dim], shape.slice(first, group.size()));
      if (!dealt)
        return {};
      llvm::copy(*dealt, next.dims.begin() + first);
    }
    return next;
  }

  /// Up to the op that computes `node`.
  Node resolve(Node node) {
    while (Value source = node.tensor ? sourceOf(node.tensor) : nullptr)
      node = cross(node, source);
    return node;
  }
  template <typename Op>
  static bool is(const Node &node) {
    return node.tensor && node.tensor.getDefiningOp<Op>();
  }
  static Node operand(const Node &node, unsigned number) {
    return {node.tensor.getDefiningOp()->getOperand(number), node.dims};
  }
  /// Up to the first tensor, and on through views while that repeats itself.
  Node asTensor(Node node) {
    if (!isTensor(node.tensor))
      node =
          operandOf(node.tensor) ? cross(node, sourceOf(node.tensor)) : Node();
    Node least = node;
    auto rank = [](const Node &each) {
      return llvm::count_if(each.dims,
                            [](const Axes &axes) { return !axes.empty(); });
    };
    while (Value source = node.tensor && !isCast(node.tensor.getDefiningOp())
                              ? sourceOf(node.tensor)
                              : nullptr)
      if (node = cross(node, source);
          node.tensor && isTensor(node.tensor) && rank(node) < rank(least))
        least = node;
    return least.tensor && isTensor(least.tensor) ? least : Node();
  }

  /// The term of the reduction `node`, if that runs over just the keys.
  Node termOverKeys(const Node &node, Value term) {
    auto op = node.tensor.getDefiningOp<linalg::LinalgOp>();
    size_t known = found.sizes.size();
    std::optional<SmallVector<Axes, 4>> loops =
        loopsFrom(*op.getDpsInitOperand(0), node.dims, op);
    if (!loops || found.sizes.size() != known + 1)
      return {};
    for (Axes &axes : *loops)
      if (axes == Axes{unsigned(known)})
        axes = keys;
    found.sizes.pop_back();
    return resolve({term, *loops});
  }

  /// The largest score of each row, which may be raised to a constant.
  bool isPeakOf(Node peak, const Node &scores) {
    while (is<arith::MaximumFOp>(peak) || is<arith::MaxNumFOp>(peak)) {
      bool isFirstFloor = numberIn(operand(peak, 0).tensor).has_value();
      if (numberIn(operand(peak, !isFirstFloor).tensor).value_or(0) >
          kExcludingScore)
        return false;
      peak = resolve(operand(peak, isFirstFloor));
    }
    std::optional<Accumulation> max =
        is<linalg::LinalgOp>(peak)
            ? Accumulation::ofOnlyResult(
                  peak.tensor.getDefiningOp<linalg::LinalgOp>())
            : std::nullopt;
    return max && isa<arith::MaximumFOp, arith::MaxNumFOp>(max->step) &&
           areSame(termOverKeys(peak, max->terms().front()), scores);
  }

  static bool areSame(const Node &a, const Node &b) {
    return a.tensor && a.tensor == b.tensor && a.dims == b.dims;
  }

  bool matchSoftmax(const Node &quotient) {
    Node powers = resolve(operand(quotient, 0)),
         totals = resolve(operand(quotient, 1));
    std::optional<Accumulation> sum =
        totals.tensor ? sumFromZero(totals.tensor.getDefiningOp())
                      : std::nullopt;
    if (!is<math::ExpOp>(powers) || !sum || sum->terms().size() != 1 ||
        !areSame(termOverKeys(totals, sum->terms().front()), powers))
      return false;
    Node difference = resolve(operand(powers, 0));
    if (!is<arith::SubFOp>(difference))
      return false;
    Node scores = resolve(operand(difference, 0));
    return isPeakOf(resolve(operand(difference, 1)), scores) &&
           matchScores(scores, /*isScaled=*/false);
  }

  /// A mask and a bias, in either order, around a scaled product.
  bool matchScores(const Node &node, bool isScaled) {
    if (!node.tensor)
      return false;
    auto matchOperand = [&](unsigned number, bool isNowScaled) {
      return matchScores(resolve(operand(node, number)), isNowScaled);
    };
    if (is<arith::MulFOp>(node) || is<arith::DivFOp>(node)) {
      unsigned side =
          is<arith::DivFOp>(node) || numberIn(operand(node, 1).tensor);
      std::optional<double> factor = numberIn(operand(node, side).tensor);
      if (!factor || !matchOperand(1 - side, true))
        return false;
      scale = is<arith::DivFOp>(node) ? scale / *factor : scale * *factor;
      return true;
    }
    if (is<arith::AddFOp>(node) && !isScaled)
      return llvm::any_of(std::array{0u, 1u}, [&](unsigned side) {
        Node bias = asTensor(operand(node, 1 - side));
        return bias.tensor && bitWidth(bias.tensor.getType()) <= 32 &&
               matchOperand(side, false) &&
               !std::exchange(found.bias, bias).tensor;
      });
    if (is<arith::SelectOp>(node) && !isScaled)
      return llvm::any_of(std::array{1u, 2u}, [&](unsigned side) {
        double other = numberIn(operand(node, 3 - side).tensor).value_or(0);
        Node mask = asTensor(operand(node, 0));
        if (other > kExcludingScore || !mask.tensor ||
            !matchOperand(side, false))
          return false;
        if (side == 2)
          mask.tensor = b.combine(mask.tensor, mask.tensor, [&](ValueRange in) {
            return (!Bool(b, in[0])).value;
          });
        averagesEmptyRows = std::isfinite(other);
        return !std::exchange(found.mask, mask).tensor;
      });
    return matchFirstProduct(node);
  }

  bool matchFirstProduct(const Node &node) {
    std::optional<Product> first = matchProduct(node.tensor.getDefiningOp());
    std::optional<SmallVector<Axes, 4>> loops =
        first && !found.query.tensor
            ? loopsFrom(*first->op.getDpsInitOperand(0), node.dims, first->op)
            : std::nullopt;
    if (!loops)
      return false;
    found.query = at(*first->factors[0], *loops);
    found.key = at(*first->factors[1], *loops);
    if (llvm::any_of(keys,
                     [&](unsigned axis) { return found.query.has(axis); }))
      std::swap(found.query, found.key);
    return found.query.tensor && found.key.tensor;
  }

  Product last;
  TensorBuilder b;
  AttentionAlongAxes found;
  Axes keys;
  double scale = 1;
  bool averagesEmptyRows = false;
};
} // namespace

bool restateSoftmaxChain(linalg::LinalgOp op) {
  std::optional<Product> product = matchProduct(op);
  return product && llvm::any_of(std::array{0u, 1u}, [&](unsigned side) {
           Chain chain(*product);
           return chain.match(side) && (chain.replace(), true);
         });
}

} // namespace mlir::spirv_ext
