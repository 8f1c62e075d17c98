#include "Emit/Emitter.h"

namespace mlir::spirv_ext {

Emitter::Emitter(Operation *root)
    : ImplicitLocOpBuilder(root->getLoc(), root->getContext()) {
  setListener(this);
}

Emitter::~Emitter() {
  DenseSet<Operation *> erased;
  auto erase = [&](Operation *op) {
    op->walk([&](Operation *nested) { erased.insert(nested); });
    op->erase();
  };
  for (Operation *op : replaced)
    op->dropAllReferences();
  for (Operation *op : replaced)
    if (!erased.contains(op))
      erase(op);
  for (Operation *op : llvm::reverse(created))
    if (!erased.contains(op) && !replacements.contains(op) &&
        isOpTriviallyDead(op))
      erase(op);
}

void Emitter::notifyOperationInserted(Operation *op, InsertPoint) {
  if (op->getNumResults() != 0)
    created.push_back(op);
}

void Emitter::moveBefore(Operation *op) {
  setInsertionPoint(op);
  setLoc(op->getLoc());
  shapeSource = nullptr;
  if (op->getNumOperands() != 0 &&
      isa<VectorType, TensorType>(op->getOperand(0).getType()))
    shapeSource = op->getOperand(0);
}

void Emitter::replace(Operation *op, ValueRange values) {
  // An unused op keeps its replacement, as it would under a rewrite pattern.
  if (op->use_empty())
    for (Value value : values)
      replacements.insert(value.getDefiningOp());
  op->replaceAllUsesWith(values);
  replaced.push_back(op);
}

Type Emitter::shaped(Type element) const {
  return shapeSource ? cast<ShapedType>(shapeSource.getType()).clone(element)
                     : element;
}

Value Emitter::constant(TypedAttr scalar) {
  auto type = dyn_cast<ShapedType>(shaped(scalar.getType()));
  if (type && !type.hasStaticShape()) {
    Values sizes;
    for (int64_t dim = 0; dim < type.getRank(); ++dim)
      if (type.isDynamicDim(dim))
        sizes.push_back(tensor::DimOp::create(*this, shapeSource, dim));
    return tensor::SplatOp::create(
        *this, type, arith::ConstantOp::create(*this, scalar), sizes);
  }

  TypedAttr attr = scalar;
  if (type)
    attr = DenseElementsAttr::get(type, Attribute(scalar));
  Region *region = getInsertionBlock()->getParent();
  while (!region->getParentOp()->mightHaveTrait<OpTrait::IsIsolatedFromAbove>())
    region = region->getParentRegion();
  Value &value = constants[{&region->front(), attr}];
  if (!value) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(&region->front());
    value = arith::ConstantOp::create(*this, attr);
  }
  return value;
}

unsigned bitWidth(Type type) {
  type = getElementTypeOrSelf(type);
  if (auto pair = dyn_cast<ComplexType>(type))
    return 2 * bitWidth(pair.getElementType());
  return type.isIndex() ? 32 : type.getIntOrFloatBitWidth();
}

Value emit(Emitter &e, Bool term) {
  return term.value ? term.value : e.constant(e.getBoolAttr(term.literal));
}

Value emit(Emitter &e, Int term, Type type) {
  if (term.value)
    return term.value;
  type = type ? type : e.getI32Type();
  APInt bits(64, term.literal);
  return e.constant(IntegerAttr::get(
      type, type.isIndex() ? bits : bits.trunc(bitWidth(type))));
}

Value emit(Emitter &e, Real term, Type type) {
  if (term.value)
    return term.value;
  return e.constant(e.getFloatAttr(type ? type : e.getF32Type(), term.literal));
}

/// Creates `Op(leading..., a, b)`. At least one of the terms is no literal.
template <typename Op, typename Result, typename T, typename... Leading>
static Result binary(T a, T b, Leading... leading) {
  const T &known = a.value ? a : b;
  Emitter &e = *known.emitter;
  Value left = emit(e, a, known.elementType());
  Value right = emit(e, b, known.elementType());
  return {e, Op::create(e, leading..., left, right)};
}

static bool bothLiteral(Int a, Int b) { return !a.value && !b.value; }

Bool operator!(Bool a) { return a ^ true; }

Bool operator&(Bool a, Bool b) {
  if (a.is(false) || b.is(true))
    return a;
  if (b.is(false) || a.is(true))
    return b;
  return {*a.emitter, arith::AndIOp::create(*a.emitter, a.value, b.value)};
}

Bool operator|(Bool a, Bool b) {
  if (a.is(true) || b.is(false))
    return a;
  if (b.is(true) || a.is(false))
    return b;
  return {*a.emitter, arith::OrIOp::create(*a.emitter, a.value, b.value)};
}

Bool operator^(Bool a, Bool b) {
  if (!a.value && !b.value)
    return a.literal != b.literal;
  if (a.is(false) || b.is(false))
    return a.value ? a : b;
  Emitter &e = *(a.value ? a : b).emitter;
  Value left = emit(e, a), right = emit(e, b);
  return {e, arith::XOrIOp::create(e, left, right)};
}

/// Folds two literals with `fold`, and drops an operand equal to `identity`.
template <typename Op, typename Fold>
static Int integer(Int a, Int b, std::optional<int64_t> identity, Fold fold) {
  if (bothLiteral(a, b))
    return fold(uint64_t(a.literal), uint64_t(b.literal));
  if (identity && b.is(*identity))
    return a;
  if (identity && Op::template hasTrait<OpTrait::IsCommutative>() &&
      a.is(*identity))
    return b;
  return binary<Op, Int>(a, b);
}

Int operator-(Int a) { return 0 - a; }
Int operator~(Int a) { return a ^ -1; }

Int operator+(Int a, Int b) {
  return integer<arith::AddIOp>(a, b, 0, std::plus());
}

Int operator-(Int a, Int b) {
  return integer<arith::SubIOp>(a, b, 0, std::minus());
}

Int operator*(Int a, Int b) {
  if (a.is(0) || b.is(0))
    return 0;
  return integer<arith::MulIOp>(a, b, 1, std::multiplies());
}

Int operator&(Int a, Int b) {
  return integer<arith::AndIOp>(a, b, -1, std::bit_and());
}

Int operator|(Int a, Int b) {
  return integer<arith::OrIOp>(a, b, 0, std::bit_or());
}

Int operator^(Int a, Int b) {
  return integer<arith::XOrIOp>(a, b, 0, std::bit_xor());
}

Int operator<<(Int a, Int b) {
  return integer<arith::ShLIOp>(a, b, 0, [](auto x, auto y) { return x << y; });
}

Int operator>>(Int a, Int b) {
  return integer<arith::ShRUIOp>(a, b, 0,
                                 [](auto x, auto y) { return x >> y; });
}

Int operator/(Int a, Int b) {
  if (!b.value && llvm::isPowerOf2_64(b.literal))
    return a >> llvm::Log2_64(b.literal);
  return integer<arith::DivUIOp>(a, b, 1, std::divides());
}

Int operator%(Int a, Int b) {
  if (b.is(1))
    return 0;
  if (!b.value && llvm::isPowerOf2_64(b.literal))
    return a & (b.literal - 1);
  return integer<arith::RemUIOp>(a, b, {}, std::modulus());
}

Int shiftRightSigned(Int a, Int b) {
  return integer<arith::ShRSIOp>(a, b, 0,
                                 [](int64_t x, int64_t y) { return x >> y; });
}

Int min(Int a, Int b) {
  return integer<arith::MinSIOp>(
      a, b, {}, [](int64_t x, int64_t y) { return std::min(x, y); });
}

Int max(Int a, Int b) {
  return integer<arith::MaxSIOp>(
      a, b, {}, [](int64_t x, int64_t y) { return std::max(x, y); });
}

Int unsignedMin(Int a, Int b) {
  return integer<arith::MinUIOp>(a, b, {},
                                 [](auto x, auto y) { return std::min(x, y); });
}

Int multiplyHigh(Int a, Int b) {
  Emitter &e = *a.emitter;
  return {e, arith::MulUIExtendedOp::create(e, a.value, emit(e, b)).getHigh()};
}

Int leadingZeros(Int a) {
  return {*a.emitter, math::CountLeadingZerosOp::create(*a.emitter, a.value)};
}

using Predicate = arith::CmpIPredicate;

static Bool compare(Predicate predicate, Int a, Int b) {
  if (bothLiteral(a, b))
    return arith::applyCmpPredicate(predicate, APInt(64, a.literal),
                                    APInt(64, b.literal));
  return binary<arith::CmpIOp, Bool>(a, b, predicate);
}

Bool operator==(Int a, Int b) { return compare(Predicate::eq, a, b); }
Bool operator!=(Int a, Int b) { return compare(Predicate::ne, a, b); }
Bool operator<(Int a, Int b) { return compare(Predicate::slt, a, b); }
Bool operator<=(Int a, Int b) { return compare(Predicate::sle, a, b); }
Bool operator>(Int a, Int b) { return compare(Predicate::sgt, a, b); }
Bool operator>=(Int a, Int b) { return compare(Predicate::sge, a, b); }
Bool unsignedLess(Int a, Int b) { return compare(Predicate::ult, a, b); }

Real operator-(Real a) {
  if (!a.value)
    return -a.literal;
  return {*a.emitter, arith::NegFOp::create(*a.emitter, a.value)};
}

Real operator+(Real a, Real b) { return binary<arith::AddFOp, Real>(a, b); }
Real operator-(Real a, Real b) { return binary<arith::SubFOp, Real>(a, b); }
Real operator*(Real a, Real b) { return binary<arith::MulFOp, Real>(a, b); }

Value markNative(Operation *op) {
  op->setDiscardableAttr(kNativeAttr, UnitAttr::get(op->getContext()));
  return op->getResult(0);
}

bool isNative(Operation *op) {
  return static_cast<bool>(op->getDiscardableAttr(kNativeAttr));
}

template <typename T>
static T choose(Bool condition, T a, T b) {
  if (!condition.value)
    return condition.literal ? a : b;
  Emitter &e = *condition.emitter;
  Type type = a.value ? a.elementType() : b.value ? b.elementType() : Type();
  Value left = emit(e, a, type), right = emit(e, b, type);
  if (left == right)
    return a;
  return {e, arith::SelectOp::create(e, condition.value, left, right)};
}

Bool select(Bool condition, Bool a, Bool b) {
  return (condition & a) | ((!condition) & b);
}

Int select(Bool condition, Int a, Int b) { return choose(condition, a, b); }
Real select(Bool condition, Real a, Real b) { return choose(condition, a, b); }

Values branch(Bool condition, function_ref<Values()> then,
              function_ref<Values()> otherwise) {
  if (!condition.value)
    return condition.literal ? then() : otherwise();
  Emitter &e = *condition.emitter;
  if (!e.isScalar()) {
    Values chosen = then();
    for (auto [value, other] : llvm::zip_equal(chosen, otherwise()))
      value = arith::SelectOp::create(e, condition.value, value, other);
    return chosen;
  }
  condition.value = freezeInExpansion(e, condition.value);
  // The result types are known only once a side has been emitted.
  auto draft = scf::IfOp::create(e, TypeRange(), condition.value,
                                 /*addThenBlock=*/true, /*addElseBlock=*/true);
  auto fill = [&](Region &region, function_ref<Values()> side) {
    OpBuilder::InsertionGuard guard(e);
    e.setInsertionPointToStart(&region.front());
    return scf::YieldOp::create(e, side());
  };
  scf::YieldOp yield = fill(draft.getThenRegion(), then);
  fill(draft.getElseRegion(), otherwise);
  auto op = scf::IfOp::create(e, TypeRange(yield.getOperands()),
                              condition.value, /*addThenBlock=*/false,
                              /*addElseBlock=*/false);
  op.getThenRegion().takeBody(draft.getThenRegion());
  op.getElseRegion().takeBody(draft.getElseRegion());
  draft.erase();
  return op.getResults();
}

void when(Bool condition, function_ref<void()> body) {
  branch(condition, [&] { return body(), Values(); }, [] { return Values(); });
}

Real either(Bool condition, function_ref<Real()> then,
            function_ref<Real()> otherwise) {
  if (!condition.value)
    return condition.literal ? then() : otherwise();
  Emitter &e = *condition.emitter;
  return {e, branch(
                 condition, [&] { return Values{emit(e, then())}; },
                 [&] { return Values{emit(e, otherwise())}; })
                 .front()};
}

Bool compare(arith::CmpFPredicate predicate, Real a, Real b) {
  Bool result = binary<arith::CmpFOp, Bool>(a, b, predicate);
  markNative(result.value.getDefiningOp());
  return result;
}

SmallVector<Int> repeat(Emitter &e, ArrayRef<Int> state,
                        function_ref<Bool(ArrayRef<Int>)> condition,
                        function_ref<SmallVector<Int>(ArrayRef<Int>)> step) {
  auto toValues = [&](ArrayRef<Int> terms) {
    return llvm::map_to_vector(terms, [&](Int term) { return emit(e, term); });
  };
  auto toTerms = [&](ValueRange values) -> SmallVector<Int> {
    return llvm::map_to_vector(values, [&](Value v) { return Int(e, v); });
  };
  SmallVector<Value> initial = toValues(state);
  SmallVector<Type> types(ValueRange(initial).getTypes());
  SmallVector<Location> locations(types.size(), e.getLoc());
  // The regions are filled only now: a constant needs its function around it.
  auto loop = scf::WhileOp::create(e, types, initial);
  OpBuilder::InsertionGuard guard(e);
  ValueRange values =
      e.createBlock(&loop.getBefore(), {}, types, locations)->getArguments();
  Value goesOn = emit(e, condition(toTerms(values)));
  scf::ConditionOp::create(e, freezeInExpansion(e, goesOn), values);
  values =
      e.createBlock(&loop.getAfter(), {}, types, locations)->getArguments();
  scf::YieldOp::create(e, toValues(step(toTerms(values))));
  return toTerms(loop.getResults());
}

Int resize(Int a, Type type, bool isSigned) {
  if (!a.value || a.elementType() == type)
    return a;
  Emitter &e = *a.emitter;
  Type result = e.shaped(type);
  unsigned from = bitWidth(a.elementType());
  if (type.isIndex() || a.elementType().isIndex()) {
    if (isSigned)
      return {e, arith::IndexCastOp::create(e, result, a.value)};
    return {e, arith::IndexCastUIOp::create(e, result, a.value)};
  }
  if (bitWidth(type) < from)
    return {e, arith::TruncIOp::create(e, result, a.value)};
  if (isSigned)
    return {e, arith::ExtSIOp::create(e, result, a.value)};
  auto truncation = a.value.getDefiningOp<arith::TruncIOp>();
  if (truncation && truncation.getIn().getType() == result)
    return Int(e, truncation.getIn()) & llvm::maskTrailingOnes<uint64_t>(from);
  return {e, arith::ExtUIOp::create(e, result, a.value)};
}

Int resize(Int a, unsigned width, bool isSigned) {
  return a.value ? resize(a, a.emitter->getIntegerType(width), isSigned) : a;
}

static Value bitcast(Emitter &e, Value value, Type element) {
  if (auto earlier = value.getDefiningOp<arith::BitcastOp>())
    value = earlier.getIn();
  if (getElementTypeOrSelf(value) == element)
    return value;
  return arith::BitcastOp::create(e, e.shaped(element), value);
}

Int bitsOf(Emitter &e, Value value) {
  unsigned width = bitWidth(value.getType());
  if (isa<FloatType>(getElementTypeOrSelf(value)))
    value = bitcast(e, value, e.getIntegerType(width));
  return resize(Int(e, value), width <= 32 ? 32 : 64);
}

Value fromBits(Emitter &e, Int bits, Type type) {
  type = getElementTypeOrSelf(type);
  if (auto pair = dyn_cast<ComplexType>(type)) {
    assert(bits.is(0) && "only the complex zero can be made from bits");
    Value zero = fromBits(e, 0, pair.getElementType());
    return complex::CreateOp::create(e, type, zero, zero);
  }
  Type integer = isa<FloatType>(type) ? e.getIntegerType(bitWidth(type)) : type;
  Value value = emit(e, resize(bits, integer, /*isSigned=*/true), integer);
  return integer == type ? value : bitcast(e, value, type);
}

Int bits(Real a) {
  if (!a.value)
    return llvm::bit_cast<int32_t>(float(a.literal));
  return bitsOf(*a.emitter, a.value);
}

Real real(Int bits) {
  if (!bits.value)
    return llvm::bit_cast<float>(uint32_t(bits.literal));
  Emitter &e = *bits.emitter;
  return {e, fromBits(e, bits, e.getF32Type())};
}

Real toReal(Int a) {
  Emitter &e = *a.emitter;
  return {e, markNative(arith::SIToFPOp::create(e, e.shaped(e.getF32Type()),
                                                a.value))};
}

Int toInt(Real a) {
  Emitter &e = *a.emitter;
  return {e, arith::FPToSIOp::create(e, e.shaped(e.getI32Type()), a.value)};
}

arith::FastMathFlags flagsOf(Operation *op) {
  auto flags = op->getAttrOfType<arith::FastMathFlagsAttr>("fastmath");
  return flags ? flags.getValue() : arith::FastMathFlags::none;
}

} // namespace mlir::spirv_ext
