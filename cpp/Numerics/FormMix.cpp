#include "Dialect/Dialect.h"
#include "Emit/Emitter.h"
#include "Support/Passes.h"
#include "Target/Target.h"

#define DEBUG_TYPE "spirv-ext-form-mix"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_FORMMIX
#include "Support/Passes.h.inc"

using Flags = arith::FastMathFlags;

namespace {
struct Blend {
  Value x, y, a;
  /// Whether it is spelled `x + (y - x) * a`.
  bool isDifferenceForm;
  /// The ops that it consists of, each before its operands.
  SmallVector<Operation *, 4> ops;
};
} // namespace

/// Both orders of the operands of `value`, if an `Op` defines it.
template <typename Op>
static SmallVector<std::pair<Value, Value>, 2> operandOrders(Value value) {
  if (auto op = value.getDefiningOp<Op>())
    return {{op.getLhs(), op.getRhs()}, {op.getRhs(), op.getLhs()}};
  return {};
}

static SmallVector<Blend> matchBlends(arith::AddFOp sum) {
  SmallVector<Blend> blends;
  for (auto [left, right] : operandOrders<arith::AddFOp>(sum))
    for (auto [factor, a] : operandOrders<arith::MulFOp>(right)) {
      Operation *product = right.getDefiningOp();
      auto difference = factor.getDefiningOp<arith::SubFOp>();
      if (difference && difference.getRhs() == left)
        blends.push_back(
            {left, difference.getLhs(), a, true, {sum, product, difference}});
      for (auto [x, weight] : operandOrders<arith::MulFOp>(left)) {
        auto rest = weight.getDefiningOp<arith::SubFOp>();
        if (rest && rest.getRhs() == a &&
            matchPattern(rest.getLhs(), m_OneFloat()))
          blends.push_back({x,
                            factor,
                            a,
                            false,
                            {sum, product, left.getDefiningOp(), rest}});
      }
    }
  return blends;
}

/// Bounds on `value`, from constants and clamps. A NaN weight gives NaN either
/// way, so it does not count.
static std::pair<double, double> rangeOf(Value value, int depth = 0) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  std::pair<double, double> unknown = {-kInfinity, kInfinity};
  Attribute constant;
  if (matchPattern(value, m_Constant(&constant))) {
    SmallVector<APFloat> numbers;
    if (auto scalar = dyn_cast<FloatAttr>(constant))
      numbers = {scalar.getValue()};
    if (auto dense = dyn_cast<DenseFPElementsAttr>(constant))
      numbers = llvm::to_vector(dense.getValues<APFloat>());
    if (numbers.empty() ||
        llvm::any_of(numbers, [](const APFloat &n) { return n.isNaN(); }))
      return unknown;
    auto [low, high] = std::minmax_element(numbers.begin(), numbers.end());
    return {low->convertToDouble(), high->convertToDouble()};
  }

  Operation *op = value.getDefiningOp();
  if (!op || depth > 4)
    return unknown;
  auto range = [&](unsigned i) {
    return rangeOf(op->getOperand(i), depth + 1);
  };
  auto greater = [](auto a, auto b) {
    return std::pair(std::max(a.first, b.first), std::max(a.second, b.second));
  };
  auto lesser = [](auto a, auto b) {
    return std::pair(std::min(a.first, b.first), std::min(a.second, b.second));
  };
  // `maxnumf` and `minnumf` turn a NaN into their other operand.
  auto orOperand = [&](auto bounds) {
    for (unsigned i : {0, 1})
      if (!matchPattern(op->getOperand(1 - i), m_Constant()))
        bounds = {std::min(bounds.first, range(i).first),
                  std::max(bounds.second, range(i).second)};
    return bounds;
  };
  if (isa<vector::BroadcastOp>(op))
    return range(0);
  if (isa<math::ClampFOp>(op))
    return greater(lesser(range(0), range(2)), range(1));
  if (isa<arith::MaximumFOp>(op))
    return greater(range(0), range(1));
  if (isa<arith::MinimumFOp>(op))
    return lesser(range(0), range(1));
  if (isa<arith::MaxNumFOp>(op))
    return orOperand(greater(range(0), range(1)));
  if (isa<arith::MinNumFOp>(op))
    return orOperand(lesser(range(0), range(1)));
  return unknown;
}

static bool hasMixInstruction(Type type, const Target &target) {
  Type element = getElementTypeOrSelf(type);
  if (!element.isF32() &&
      !(element.isF64() && target.allows(spirv::Capability::Float64)))
    return false;
  auto vector = dyn_cast<VectorType>(type);
  if (!vector)
    return type == element;
  return spirv::CompositeType::isValid(vector) &&
         (vector.getNumElements() <= 4 ||
          target.allows(spirv::Capability::Vector16));
}

namespace {
struct FormMixPass final : impl::FormMixBase<FormMixPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(Target::applyOption(target, getOperation())))
      return signalPassFailure();
    TargetCache targets;
    SmallVector<Operation *> matched;
    getOperation()->walk([&](arith::AddFOp sum) {
      for (const Blend &blend : matchBlends(sum))
        if (tryToForm(blend, targets.of(sum)))
          return llvm::append_range(matched, blend.ops);
    });
    DenseSet<Operation *> erased;
    for (Operation *op : matched)
      if (!erased.contains(op) && op->use_empty()) {
        erased.insert(op);
        op->erase();
      }
  }

  bool tryToForm(const Blend &blend, const Target &target) {
    Flags flags = Flags::fast;
    for (Operation *op : blend.ops)
      flags = flags & flagsOf(op);
    Flags needed = Flags::contract;
    if (!target.isOpenCL() || !blend.isDifferenceForm)
      needed = needed | Flags::reassoc | Flags::nnan | Flags::ninf | Flags::nsz;
    if (target.isOpenCL())
      needed = needed | Flags::afn;
    if (!hasAll(flags, needed) || !hasMixInstruction(blend.x.getType(), target))
      return false;
    auto [low, high] = rangeOf(blend.a);
    if (target.isOpenCL() && !assumeUnitInterval && (low < 0 || high > 1))
      return false;

    Operation *sum = blend.ops.front();
    OpBuilder builder(sum);
    Operation *mix = builder.create(
        sum->getLoc(),
        builder.getStringAttr(target.isOpenCL()
                                  ? spirv::CLMixOp::getOperationName()
                                  : spirv::GLFMixOp::getOperationName()),
        {blend.x, blend.y, blend.a}, blend.x.getType());
    mix->setAttr(kFlagsAttr,
                 arith::FastMathFlagsAttr::get(&getContext(), flags));
    sum->replaceAllUsesWith(mix);
    LLVM_DEBUG(llvm::dbgs() << *mix << "\n");
    ++blendCount;
    return true;
  }
};
} // namespace

} // namespace mlir::spirv_ext
