// Lets C++ expressions stand for the arith ops that they emit, so that a bit
// manipulation reads as it would in a shader.

#ifndef SPIRV_EXT_EMIT_EMITTER_H
#define SPIRV_EXT_EMIT_EMITTER_H

#include "Dialect/Dialect.h"

namespace mlir::spirv_ext {

using Values = SmallVector<Value, 4>;

/// Builds the replacements of ops, one op at a time. What it emits has the
/// shape of that op: scalar, vector or tensor. On destruction it erases the
/// pure ops that it made and that nothing came to use.
class Emitter : public ImplicitLocOpBuilder, private OpBuilder::Listener {
public:
  explicit Emitter(Operation *root);
  Emitter(const Emitter &) = delete;
  ~Emitter() override;

  /// Emits before `op`, with its location and the shape of its first operand.
  void moveBefore(Operation *op);
  /// Emits scalars from now on.
  void dropShape() { shapeSource = nullptr; }
  bool isScalar() const { return !shapeSource; }
  void replace(Operation *op, ValueRange values);

  Type shaped(Type element) const;
  Value constant(TypedAttr scalar);

private:
  void notifyOperationInserted(Operation *op, InsertPoint previous) override;

  Value shapeSource;
  DenseMap<std::pair<Block *, Attribute>, Value> constants;
  SmallVector<Operation *> created, replaced;
  DenseSet<Operation *> replacements;
};

/// An emitted value, or a literal that is emitted only once it meets one.
template <typename Literal>
struct Term {
  Term() = default;
  Term(Emitter &emitter, Value value) : emitter(&emitter), value(value) {}
  template <typename T,
            typename = std::enable_if_t<
                std::is_arithmetic_v<T> &&
                std::is_same_v<T, bool> == std::is_same_v<Literal, bool> &&
                std::is_integral_v<T> == std::is_integral_v<Literal>>>
  Term(T literal) : literal(literal) {}

  bool is(Literal other) const { return !value && literal == other; }
  Type elementType() const { return getElementTypeOrSelf(value); }

  Emitter *emitter = nullptr;
  Value value;
  Literal literal = {};
};

using Bool = Term<bool>;
using Int = Term<int64_t>;
using Real = Term<double>;

/// The value of a term. A literal becomes `type`, or else i1, i32 or f32.
Value emit(Emitter &emitter, Bool term);
Value emit(Emitter &emitter, Int term, Type type = {});
Value emit(Emitter &emitter, Real term, Type type = {});

Bool operator!(Bool a);
Bool operator&(Bool a, Bool b);
Bool operator|(Bool a, Bool b);
Bool operator^(Bool a, Bool b);

Int operator-(Int a);
Int operator~(Int a);
Int operator+(Int a, Int b);
Int operator-(Int a, Int b);
Int operator*(Int a, Int b);
Int operator&(Int a, Int b);
Int operator|(Int a, Int b);
Int operator^(Int a, Int b);
Int operator<<(Int a, Int b);
/// Division, remainder and this shift are unsigned.
Int operator/(Int a, Int b);
Int operator%(Int a, Int b);
Int operator>>(Int a, Int b);
Int shiftRightSigned(Int a, Int b);
Int multiplyHigh(Int a, Int b);
Int leadingZeros(Int a);

/// These comparisons, and `min` and `max`, are signed.
Bool operator==(Int a, Int b);
Bool operator!=(Int a, Int b);
Bool operator<(Int a, Int b);
Bool operator<=(Int a, Int b);
Bool operator>(Int a, Int b);
Bool operator>=(Int a, Int b);
Int min(Int a, Int b);
Int max(Int a, Int b);
Bool unsignedLess(Int a, Int b);
Int unsignedMin(Int a, Int b);

/// Float steps carry no fast-math flag.
Real operator-(Real a);
Real operator+(Real a, Real b);
Real operator-(Real a, Real b);
Real operator*(Real a, Real b);

/// Marks `op` as content with the device's own instruction, however inexact.
Value markNative(Operation *op);
bool isNative(Operation *op);

template <typename Op, typename... Rest>
Real native(Real first, Rest... rest) {
  Emitter *e = first.emitter;
  ((e = e ? e : Real(rest).emitter), ...);
  return {*e,
          markNative(Op::create(*e, emit(*e, first), emit(*e, Real(rest))...))};
}

Bool select(Bool condition, Bool a, Bool b);
Int select(Bool condition, Int a, Int b);
Real select(Bool condition, Real a, Real b);

/// Runs only the side that `condition` picks, if the emitter is scalar.
Values branch(Bool condition, function_ref<Values()> then,
              function_ref<Values()> otherwise);
/// The same, for work that has no result and no other side.
void when(Bool condition, function_ref<void()> body);
/// The same, for one float.
Real either(Bool condition, function_ref<Real()> then,
            function_ref<Real()> otherwise);
/// On the device's own instruction, which may take a subnormal for 0.
Bool compare(arith::CmpFPredicate predicate, Real a, Real b);
/// Applies `step` to `state` while `condition` holds. For scalars only.
SmallVector<Int> repeat(Emitter &emitter, ArrayRef<Int> state,
                        function_ref<Bool(ArrayRef<Int>)> condition,
                        function_ref<SmallVector<Int>(ArrayRef<Int>)> step);

/// An i32 of all ones, of which a driver can prove no bit.
Int opaqueOnes(Emitter &emitter);
/// The integer `value` itself, in a form that an OpenCL driver cannot take for
/// poison. Values that meet in one word need different keys, or LLVM merges
/// their guards into one.
Value freeze(Emitter &emitter, Value value, Int key);
/// The same in the stages that expand numerical ops, which follow the launch
/// description. Such an op takes poison without harm, so its expansion must.
Value freezeInExpansion(Emitter &emitter, Value value);

/// Truncates or extends to an integer type or `index`.
Int resize(Int a, Type type, bool isSigned = false);
Int resize(Int a, unsigned width, bool isSigned = false);
/// The width of an integer, float, complex or `index` type, or of its elements.
unsigned bitWidth(Type type);

/// The bits of any scalar type, zero-extended to at least 32.
Int bitsOf(Emitter &emitter, Value value);
/// The inverse of `bitsOf`; it ignores the upper bits.
Value fromBits(Emitter &emitter, Int bits, Type type);
Int bits(Real a);
Real real(Int bits);
/// Signed conversions between i32 and f32.
Real toReal(Int a);
Int toInt(Real a);

arith::FastMathFlags flagsOf(Operation *op);
inline bool hasAll(arith::FastMathFlags flags, arith::FastMathFlags wanted) {
  return arith::bitEnumContainsAll(flags, wanted);
}

} // namespace mlir::spirv_ext

#endif
