// Expands the ops on f32 and f64 whose instruction is missing, inexact or loose
// about special values. What remains maps to one instruction each.

#include "Numerics/Expansions.h"
#include "Numerics/Formats/BitOps.h"
#include "Numerics/Formats/Exact.h"
#include "Numerics/Formats/ExactF64.h"
#include "Numerics/Math/Functions.h"
#include "Support/Passes.h"
#include "Target/Target.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_EXPANDMATH
#include "Support/Passes.h.inc"

using Flags = arith::FastMathFlags;

namespace {
struct UnaryFunction {
  Real (*expand)(Real);
  /// Whether Vulkan has an instruction for `afn` to pick.
  bool hasInstruction;
};
} // namespace

static std::optional<UnaryFunction> unaryFunction(Operation *op) {
  namespace f = functions;
  static const llvm::StringMap<UnaryFunction> kFunctions = {
      {"math.acos", {f::acos, true}},    {"math.acosh", {f::acosh, true}},
      {"math.asin", {f::asin, true}},    {"math.asinh", {f::asinh, true}},
      {"math.atan", {f::atan, true}},    {"math.atanh", {f::atanh, true}},
      {"math.cbrt", {f::cbrt, false}},   {"math.cos", {f::cos, true}},
      {"math.cosh", {f::cosh, true}},    {"math.erf", {f::erf, false}},
      {"math.erfc", {f::erfc, false}},   {"math.exp", {f::exp, true}},
      {"math.exp2", {f::exp2, true}},    {"math.expm1", {f::expm1, false}},
      {"math.log", {f::log, true}},      {"math.log10", {f::log10, false}},
      {"math.log1p", {f::log1p, false}}, {"math.log2", {f::log2, true}},
      {"math.rsqrt", {f::rsqrt, true}},  {"math.sin", {f::sin, true}},
      {"math.sinh", {f::sinh, true}},    {"math.tan", {f::tan, true}},
      {"math.tanh", {f::tanh, true}}};
  auto found = kFunctions.find(op->getName().getStringRef());
  return found == kFunctions.end() ? std::nullopt
                                   : std::optional(found->second);
}

/// Whether a GLSL.std.450 instruction may lose a NaN, an infinity or a -0 that
/// the target and the flags of `op` promise to keep.
static bool mayLoseSpecials(Operation *op, const Target &target) {
  return target.keepsSpecialsOnlyInBasicOps() &&
         !hasAll(flagsOf(op), Flags::nnan | Flags::ninf | Flags::nsz);
}

/// Whether the flags of `op` make the device's own instruction good enough.
static bool flagsAllowInstruction(Operation *op, const Target &target) {
  Flags flags = flagsOf(op);
  if (isApproximateExtremum(op))
    return !mayLoseSpecials(op, target);
  if (isa<arith::DivFOp, arith::RemFOp>(op) && hasAll(flags, Flags::arcp))
    return true;
  if (isa<math::FmaOp>(op) && hasAll(flags, Flags::contract))
    return !mayLoseSpecials(op, target);
  if (!hasAll(flags, Flags::afn))
    return false;
  if (std::optional<UnaryFunction> function = unaryFunction(op))
    return function->hasInstruction || target.isOpenCL();
  return isa<arith::DivFOp, arith::RemFOp, math::SqrtOp, math::FmaOp,
             math::FloorOp, math::CeilOp, math::RoundEvenOp>(op);
}

namespace {
class MathExpander {
public:
  explicit MathExpander(Operation *root) : e(root) {}

  LogicalResult rewrite(Operation *op) {
    target = &targets.of(op);
    if (isNative(op) || flagsAllowInstruction(op, *target))
      return success();
    if (lacksF64Instruction(op))
      return op->emitOpError("has no f64 instruction on Vulkan; use f32, or "
                             "the opencl target");
    e.moveBefore(op);
    if (Value result = expandElementwise(op)) {
      e.replace(op, result);
    } else if (needsScalarExpansion(op)) {
      if (isa<TensorType>(op->getResult(0).getType()))
        return op->emitOpError("cannot be expanded on a tensor");
      e.dropShape();
      e.replace(op, laneByLane(op));
    }
    return success();
  }

private:
  static bool isOn(Operation *op, unsigned width) {
    Type type = getElementTypeOrSelf(op->getOperand(0));
    return width == 32 ? type.isF32() : type.isF64();
  }

  bool lacksF64Instruction(Operation *op) const {
    return isOn(op, 64) && !target->isOpenCL() &&
           ((unaryFunction(op) && !isa<math::RsqrtOp>(op)) ||
            isa<arith::RemFOp, math::Atan2Op, math::PowFOp, math::FPowIOp>(op));
  }

  /// `uitofp` by way of `sitofp`. The vectoriser of LLVM 19, and so of PoCL,
  /// drops a sign extension that comes before an unsigned conversion.
  Real convertAsSigned(Int a, Type type) {
    auto convert = [&](Int bits) {
      return Real(e, markNative(arith::SIToFPOp::create(e, type, bits.value)));
    };
    unsigned width = bitWidth(a.elementType());
    Bool isLarge = a < 0;
    if (width <
        cast<FloatType>(getElementTypeOrSelf(type)).getFPMantissaWidth()) {
      Real exact = convert(a);
      return select(isLarge, exact + std::ldexp(1.0, width), exact);
    }
    // The bit that halving drops still decides a tie.
    Real rounded = convert(select(isLarge, a >> 1 | (a & 1), a));
    return select(isLarge, rounded * 2.0, rounded);
  }

  /// Rounds toward zero, into 64 bits. Many devices have no instruction for it,
  /// and with NVIDIA's a loop has given a saturated low word.
  Int truncateOnBits(Value x, const Format &format) {
    Int code = bitsOf(e, x);
    Int exponent =
        resize((code & format.magnitudeMask()) >> format.mantissaBits, 32) -
        (format.bias + format.mantissaBits);
    Int mantissa = resize(
        (code & (format.leastNormalCode() - 1)) | format.leastNormalCode(), 64);
    Int places = resize(min(max(exponent, -exponent), 63), 64);
    Int size = select(exponent < 0, mantissa >> places, mantissa << places);
    return select(code < 0, -size, size);
  }

  /// The expansions that suit any shape; null if `op` needs none of them.
  Value expandElementwise(Operation *op) {
    Value first = op->getOperand(0);
    Type type = op->getResult(0).getType();
    Policy policy = Policy::of(op);
    if (isa<arith::SIToFPOp, arith::UIToFPOp>(op)) {
      // Vulkan's default lets a conversion pick either neighbour.
      unsigned width = bitWidth(first.getType());
      bool hasInstruction =
          target->hasIeeeArithmetic() &&
          (width <= 32 || target->allows(spirv::Capability::Int64));
      if (isa<arith::UIToFPOp>(op) && target->isOpenCL() && hasInstruction &&
          llvm::is_contained({8u, 16u, 32u, 64u}, width) &&
          bitWidth(type) >= 32)
        return convertAsSigned({e, first}, type).value;
      if (!getElementTypeOrSelf(type).isF32() || hasInstruction || width <= 24)
        return nullptr;
      return packF32(fromInteger({e, first}, isa<arith::SIToFPOp>(op))).value;
    }
    if (!isOn(op, 32) && !isOn(op, 64))
      return nullptr;
    const Format &format = *Format::of(first.getType());

    if (isa<arith::FPToSIOp, arith::FPToUIOp>(op) && bitWidth(type) > 32 &&
        bitWidth(type) <= 64 &&
        !(target->isOpenCL() && target->allows(spirv::Capability::Int64)))
      return resize(truncateOnBits(first, format), getElementTypeOrSelf(type))
          .value;
    if (auto mix = dyn_cast<MixOp>(op); mix && !target->isOpenCL()) {
      Value step = arith::SubFOp::create(e, mix.getY(), first, policy.flags);
      step = arith::MulFOp::create(e, step, mix.getA(), policy.flags);
      return arith::AddFOp::create(e, first, step, policy.flags);
    }
    if (isa<math::FmaOp>(op) && hasAll(policy.flags, Flags::contract))
      return arith::AddFOp::create(
          e, arith::MulFOp::create(e, first, op->getOperand(1), policy.flags),
          op->getOperand(2), policy.flags);
    // A conversion instruction may flush subnormals, and has few rounding
    // modes.
    if (isa<arith::TruncFOp>(op) && getElementTypeOrSelf(type).isF32())
      return real(pack(Format::f32(), unpack(format, bitsOf(e, first), policy),
                       policy))
          .value;
    if (isa<arith::ExtFOp>(op) && getElementTypeOrSelf(type).isF64())
      return extendToF64({e, first}, type);
    if (isa<math::FPowIOp>(op) && isOn(op, 64))
      return markNative(math::PowFOp::create(
          e, first, arith::SIToFPOp::create(e, type, op->getOperand(1)),
          policy.flags));
    // NVIDIA's instruction reads only the high word, so it takes some NaNs for
    // infinity.
    if (isa<math::RsqrtOp>(op) && isOn(op, 64) && policy.keepsNaN())
      return arith::SelectOp::create(
          e, arith::CmpFOp::create(e, arith::CmpFPredicate::UNO, first, first),
          first, markNative(e.clone(*op)));
    if (isa<math::Log10Op>(op) && hasAll(policy.flags, Flags::afn))
      return (Real(e, math::Log2Op::create(e, first, policy.flags)) *
              std::log10(2.0))
          .value;
    // Vulkan's negation may flush a subnormal, but it can fuse.
    Flags negates =
        target->isOpenCL() ? Flags::fast : Flags::contract | Flags::afn;
    if (isa<arith::CmpFOp>(op) ||
        (isa<arith::NegFOp>(op) && bitEnumContainsAny(policy.flags, negates)))
      return nullptr;
    if (Value result = expandOnBits(e, op))
      return result;
    return expandRoundToInteger(e, op);
  }

  Value extendToF64(Real x, Type type) {
    Int size = bits(x) & kMagnitudeBits;
    Bool isSubnormal = unsignedLess(size - 1, kLeastNormalBits - 1);
    Real steps = real(bits(toReal(size)) | (bits(x) & kSignBit));
    Real wide(e, markNative(arith::ExtFOp::create(
                     e, type, select(isSubnormal, steps, x).value)));
    return select(isSubnormal, wide * 0x1p-149, wide).value;
  }

  bool needsScalarExpansion(Operation *op) const {
    // OpenCL defines the f64 ones as exact.
    if (!isOn(op, 32))
      return isOn(op, 64) && !target->isOpenCL() &&
             isa<arith::DivFOp, math::SqrtOp, math::FmaOp>(op);
    // OpenCL defines `fma` as exact. Also `fmod`, but Intel's is not.
    if (isa<math::FmaOp>(op))
      return !target->isOpenCL();
    return unaryFunction(op) ||
           isa<arith::DivFOp, arith::RemFOp, math::SqrtOp, math::Atan2Op,
               math::PowFOp, math::FPowIOp>(op);
  }

  Value laneByLane(Operation *op) {
    auto type = dyn_cast<VectorType>(op->getResult(0).getType());
    if (!type)
      return expandScalar(op, op->getOperands()).value;
    SmallVector<Values> lanes(type.getNumElements());
    for (Value operand : op->getOperands())
      for (OpResult lane :
           vector::ToElementsOp::create(e, operand).getResults())
        lanes[lane.getResultNumber()].push_back(lane);
    return vector::FromElementsOp::create(
        e, type, llvm::map_to_vector(lanes, [&](const Values &operands) {
          return expandScalar(op, operands).value;
        }));
  }

  Number expandF64(Operation *op, ValueRange operands) {
    SmallVector<Number> in;
    for (Value operand : operands)
      in.push_back(unpackF64({e, operand}, Policy::of(op)));
    if (isa<arith::DivFOp>(op))
      return divideF64(in[0], in[1]);
    return isa<math::SqrtOp>(op) ? squareRootF64(in[0])
                                 : multiplyAdd(in[0], in[1], in[2]);
  }

  Real expandScalar(Operation *op, ValueRange operands) {
    if (isOn(op, 64))
      return packF64(expandF64(op, operands));
    auto in = [&](unsigned i) { return Real(e, operands[i]); };
    auto number = [&](unsigned i) { return unpack(in(i), Policy::of(op)); };
    bool approximate = hasAll(flagsOf(op), Flags::afn);
    if (isa<arith::DivFOp>(op))
      return divideExactly(in(0), in(1), Policy::of(op));
    if (isa<arith::RemFOp>(op))
      return packF32(remainder(number(0), number(1)));
    if (isa<math::SqrtOp>(op))
      return packF32(squareRoot(number(0)));
    if (isa<math::FmaOp>(op))
      return packF32(multiplyAdd(number(0), number(1), number(2)));
    if (isa<math::Atan2Op>(op))
      return functions::atan2(in(0), in(1));
    if (isa<math::PowFOp>(op))
      return functions::pow(in(0), in(1), approximate);
    if (isa<math::FPowIOp>(op))
      return functions::pow(in(0), Int(e, operands[1]), approximate);
    return unaryFunction(op)->expand(in(0));
  }

  Emitter e;
  TargetCache targets;
  const Target *target = nullptr;
};
} // namespace

LogicalResult expandMath(Operation *root, OpFilter skips) {
  root->walk([&](Operation *op) {
    if (skips && skips(op))
      return;
    ImplicitLocOpBuilder b(op->getLoc(), op);
    Values parts;
    if (auto both = dyn_cast<math::SincosOp>(op))
      parts = {math::SinOp::create(b, both.getOperand(), both.getFastmath()),
               math::CosOp::create(b, both.getOperand(), both.getFastmath())};
    else if (isa<vector::FMAOp>(op))
      parts = {math::FmaOp::create(b, op->getOperands())};
    else
      return;
    op->replaceAllUsesWith(parts);
    op->erase();
  });

  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (isa_and_present<arith::ArithDialect, math::MathDialect,
                        SpirvExtDialect>(op->getDialect()) &&
        !isa<arith::BitcastOp, arith::SelectOp>(op) && op->getNumOperands() &&
        op->getNumResults() && !(skips && skips(op)) &&
        (Format::of(op->getOperand(0).getType()) ||
         Format::of(op->getResult(0).getType())))
      ops.push_back(op);
  });
  MathExpander expander(root);
  for (Operation *op : ops)
    if (failed(expander.rewrite(op)))
      return failure();
  return success();
}

namespace {
struct ExpandMathPass final : impl::ExpandMathBase<ExpandMathPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(expandMath(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
