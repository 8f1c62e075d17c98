// Finds a product, a softmax and a product. The loops of the softmax's last op
// are the first axes; every other value is placed along them.

#include "Analysis/Accumulation.h"
#include "Input/Attention/Attention.h"
#include "Input/Attention/Formulas.h"
#include "Input/Attention/Trail.h"
#include "Shapes/Traits.h"

namespace mlir::spirv_ext {

/// A score this low, which f16 can just hold, marks a key as excluded.
constexpr double kExcludingScore = -6e4;

using Factors = std::array<OpOperand *, 2>;

static std::optional<Accumulation> accumulationOf(Value result) {
  auto op = result ? result.getDefiningOp<linalg::LinalgOp>() : nullptr;
  return op ? Accumulation::ofOnlyResult(op) : std::nullopt;
}

static OpOperand &initOf(Value result) {
  return *result.getDefiningOp<linalg::LinalgOp>().getDpsInitOperand(0);
}

static std::optional<Accumulation> sumFromZero(Value result) {
  std::optional<Accumulation> sum = accumulationOf(result);
  return sum && sum->isFloatSum() && numberIn(initOf(result).get()) == 0.0
             ? sum
             : std::nullopt;
}

/// The two operands of a sum of products from zero.
static std::optional<Factors> factorsOf(Value product) {
  std::optional<Accumulation> sum = sumFromZero(product);
  SmallVector<Operation *> ops;
  if (sum && bitWidth(product.getType()) <= 32)
    ops = sum->opsFromProduct();
  if (ops.empty() || product.getDefiningOp()->getNumOperands() != 3 ||
      !llvm::all_of(llvm::drop_begin(ops), [&](Operation *op) {
        return op == sum->step || isMildCast(op);
      }))
    return std::nullopt;
  Factors factors;
  for (auto [side, factor] : llvm::enumerate(factors)) {
    Value value = ops.front()->getOperand(side);
    while (auto widening = value.getDefiningOp<arith::ExtFOp>())
      value = widening.getIn();
    factor = operandOf(value);
    if (!factor || factor->getOwner() != product.getDefiningOp() ||
        bitWidth(value.getType()) > 32)
      return std::nullopt;
  }
  return factors[0] != factors[1] ? std::optional(factors) : std::nullopt;
}

static bool hasOneReader(Value value) {
  return llvm::count_if(value.getUsers(), [](Operation *user) {
           return !isa<tensor::DimOp>(user);
         }) == 1;
}

template <typename... Ops>
static bool is(const Node &node) {
  return node.tensor && isa_and_present<Ops...>(node.tensor.getDefiningOp());
}

static Node operand(const Node &node, unsigned number) {
  return {node.tensor.getDefiningOp()->getOperand(number), node.dims};
}

static std::optional<double> numberIn(const Node &node, unsigned number) {
  return numberIn(operand(node, number).tensor);
}

static bool areSame(const Node &a, const Node &b) {
  return a.tensor && a.tensor == b.tensor && a.dims == b.dims;
}

namespace {
class Chain {
public:
  explicit Chain(linalg::LinalgOp last)
      : last(last), b(last), trail(b, found.sizes) {}

  /// Whether `last` multiplies the weights of a softmax by these values.
  bool match(OpOperand &weights, OpOperand &values) {
    // Up to the op that makes the weights, and then down again with its axes.
    SmallVector<Value> path = {weights.get()};
    while (Value source = sourceOf(path.back()))
      path.push_back(source);
    if (!isa_and_present<arith::DivFOp, arith::MulFOp, arith::SelectOp>(
            path.back().getDefiningOp()) ||
        !llvm::all_of(path, hasOneReader))
      return false;
    Node top = trail.start(path.back()), placed = top;
    for (Value next : llvm::drop_begin(llvm::reverse(path)))
      placed = placed.tensor ? trail.cross(placed, next) : placed;
    std::optional<Dims> loops =
        placed.tensor ? trail.loopsFrom(weights, placed.dims) : std::nullopt;
    if (!loops)
      return false;

    found.value = trail.leastTensor(Trail::at(values, *loops));
    found.output = Trail::at(*last.getDpsInitOperand(0), *loops);
    for (const Axes &axes : placed.dims)
      llvm::copy_if(axes, std::back_inserter(keys),
                    [&](unsigned axis) { return !found.output.has(axis); });
    return found.value.tensor && found.output.tensor && matchSoftmax(top) &&
           found.isWellFormed() &&
           llvm::none_of(found.sizes, [](Int size) { return size.is(0); });
  }

  void replace() {
    found.scale = emit(b, scale);
    b.replace(last, found.emit(b, averagesEmptyRows));
  }

private:
  Node source(const Node &node, unsigned number) {
    return trail.resolve(operand(node, number));
  }

  /// The term of `node`, if that is a reduction by one of `Steps` over just the
  /// keys.
  template <typename... Steps>
  Node termOverKeys(const Node &node) {
    std::optional<Accumulation> total = accumulationOf(node.tensor);
    return total && isa<Steps...>(total->step)
               ? trail.termAlong(node, total->terms().front(), keys)
               : Node();
  }

  /// Skips a maximum with a constant that `isHarmless`.
  Node belowFloor(const Node &node, function_ref<bool(double)> isHarmless) {
    for (unsigned side : {0, 1})
      if (is<arith::MaximumFOp, arith::MaxNumFOp>(node) &&
          numberIn(node, side) && isHarmless(*numberIn(node, side)))
        return source(node, 1 - side);
    return node;
  }

  bool isPeakOf(Node peak, const Node &scores) {
    // The maximum of `linalg.softmax` starts from NaN.
    auto isLow = [](double floor) { return !(floor > kExcludingScore); };
    peak = belowFloor(peak, isLow);
    return areSame(termOverKeys<arith::MaximumFOp, arith::MaxNumFOp>(peak),
                   scores) &&
           isLow(numberIn(initOf(peak.tensor).get()).value_or(0));
  }

  /// Whether `test` says that all the scores of a row are -inf.
  bool findsEmptyRows(const Node &test, const Node &scores) {
    Node each = termOverKeys<arith::AndIOp>(test);
    return is<arith::CmpFOp>(each) &&
           each.tensor.getDefiningOp<arith::CmpFOp>().getPredicate() ==
               arith::CmpFPredicate::OEQ &&
           numberIn(each, 1) == -INFINITY && areSame(source(each, 0), scores);
  }

  /// The numerator and the denominator. TOSA multiplies by a reciprocal.
  std::array<Node, 2> partsOf(const Node &quotient) {
    if (is<arith::DivFOp>(quotient))
      return {source(quotient, 0), source(quotient, 1)};
    for (unsigned side : {0, 1})
      if (Node inverse =
              is<arith::MulFOp>(quotient) ? source(quotient, side) : Node();
          is<arith::DivFOp>(inverse) && numberIn(inverse, 0) == 1.0)
        return {source(quotient, 1 - side), source(inverse, 1)};
    return {};
  }

  /// It may give 0 for an empty row, by a choice or by a total of at least 1.
  bool matchSoftmax(const Node &weights) {
    bool isChoice = is<arith::SelectOp>(weights);
    if (isChoice && numberIn(weights, 1) != 0.0)
      return false;
    auto [powers, divisor] = partsOf(isChoice ? source(weights, 2) : weights);
    Node totals = belowFloor(divisor, [](double floor) { return floor <= 1; });
    if (!is<math::ExpOp>(powers) || !sumFromZero(totals.tensor) ||
        !areSame(termOverKeys<arith::AddFOp>(totals), powers))
      return false;
    Node difference = source(powers, 0);
    if (!is<arith::SubFOp>(difference))
      return false;
    Node scores = source(difference, 0);
    bool zeroesEmptyRows = isChoice || !areSame(totals, divisor);
    return isPeakOf(source(difference, 1), scores) &&
           (!isChoice || findsEmptyRows(source(weights, 0), scores)) &&
           matchScores(scores) && !(zeroesEmptyRows && averagesEmptyRows);
  }

  /// A mask and a bias, in either order, around a scaled product.
  bool matchScores(const Node &node) {
    if (is<arith::AddFOp>(node))
      return matchBias(node, 0) || matchBias(node, 1);
    if (is<arith::SelectOp>(node))
      return matchMask(node, 1) || matchMask(node, 2);
    Real factor = 1.0;
    Node product = unscaled(node, factor);
    std::optional<Factors> factors = factorsOf(product.tensor);
    if (!factors || found.query.tensor)
      return false;
    std::optional<Dims> loops =
        trail.loopsFrom(initOf(product.tensor), product.dims);
    if (!loops)
      return false;
    scale = factor;
    Node query = Trail::at(*factors->front(), *loops),
         key = Trail::at(*factors->back(), *loops);
    if (llvm::any_of(keys, [&](unsigned axis) { return query.has(axis); }))
      std::swap(query, key);
    // Only the keys may lose an axis along which they repeat. If both lost the
    // depth, its terms would go uncounted.
    found.query = withoutScale(query, query.axisCount());
    found.key = trail.leastTensor(withoutScale(key, 0));
    return found.query.tensor && found.key.tensor;
  }

  bool matchBias(const Node &sum, unsigned ofScores) {
    Node bias = trail.leastTensor(operand(sum, 1 - ofScores));
    return bias.tensor && bitWidth(bias.tensor.getType()) <= 32 &&
           matchScores(source(sum, ofScores)) &&
           !std::exchange(found.bias, bias).tensor;
  }

  bool matchMask(const Node &choice, unsigned ofScores) {
    double filler = numberIn(choice, 3 - ofScores).value_or(0);
    Node mask = trail.leastTensor(operand(choice, 0));
    if (!(filler <= kExcludingScore) || !mask.tensor ||
        !matchScores(source(choice, ofScores)))
      return false;
    if (ofScores == 2)
      mask.tensor = b.combine(mask.tensor, mask.tensor, [&](ValueRange in) {
        return (!Bool(b, in[0])).value;
      });
    averagesEmptyRows = std::isfinite(filler);
    return !std::exchange(found.mask, mask).tensor;
  }

  /// The one number that all elements of `node` are.
  std::optional<Real> scalarIn(const Node &node) {
    if (std::optional<double> number = numberIn(node.tensor))
      return *number;
    Value scalar = originOf(node.tensor);
    if (isTensor(scalar) ||
        isa<linalg::LinalgOp>(scalar.getParentBlock()->getParentOp())) {
      Node least = trail.leastTensor(node);
      if (!least.tensor || least.axisCount() != 0)
        return std::nullopt;
      scalar = b.extract(least.tensor, Indices(least.dims.size(), 0));
    }
    if (bitWidth(scalar.getType()) > 32)
      return std::nullopt;
    return attention::widen(b, scalar);
  }

  /// The operand that `node` multiplies or divides by a number, which goes into
  /// `factor`; null if there is none.
  Node peelScale(const Node &node, Real &factor) {
    bool divides = is<arith::DivFOp>(node);
    for (unsigned side : {1, 0}) {
      std::optional<Real> number;
      if (is<arith::MulFOp>(node) || (divides && side == 1))
        number = scalarIn(operand(node, side));
      if (!number)
        continue;
      if (!factor.value && !number->value)
        factor = divides ? factor.literal / number->literal
                         : factor.literal * number->literal;
      else if (divides)
        factor = {b,
                  arith::DivFOp::create(b, emit(b, factor), emit(b, *number))};
      else
        factor = factor * *number;
      return operand(node, 1 - side);
    }
    return {};
  }

  Node unscaled(Node node, Real &factor) {
    for (Node inner; (inner = peelScale(node, factor)).tensor;)
      node = trail.resolve(inner);
    return node;
  }

  /// PyTorch widens queries and keys, and scales both. Matrix units could not
  /// hold the results.
  Node withoutScale(const Node &node, size_t leastAxes) {
    Real factor = scale;
    Node inner = trail.leastTensor(peelScale(trail.resolve(node), factor));
    if (!inner.tensor || inner.axisCount() < leastAxes ||
        bitWidth(inner.tensor.getType()) > 32)
      return node;
    scale = factor;
    return inner;
  }

  linalg::LinalgOp last;
  TensorBuilder b;
  AttentionAlongAxes found;
  Trail trail;
  Axes keys;
  Real scale;
  bool averagesEmptyRows = false;
};
} // namespace

bool restateSoftmaxChain(linalg::LinalgOp op) {
  std::optional<Factors> factors =
      op->getNumResults() == 1 ? factorsOf(op->getResult(0)) : std::nullopt;
  for (unsigned side = 0; factors && side < 2; ++side)
    if (Chain chain(op); chain.match(*(*factors)[side], *(*factors)[1 - side]))
      return chain.replace(), true;
  return false;
}

} // namespace mlir::spirv_ext
