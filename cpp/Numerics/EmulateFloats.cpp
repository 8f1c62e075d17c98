#include "Numerics/EmulateFloats.h"

#include "Emit/ToArith.h"
#include "Numerics/Formats/BitOps.h"
#include "Numerics/Formats/Exact.h"
#include "Numerics/Formats/NativeHalves.h"
#include "Numerics/Formats/PairDecoder.h"
#include "Numerics/Formats/SmallArithmetic.h"
#include "Numerics/Subnormals.h"
#include "Support/Passes.h"
#include "Target/Target.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_EMULATEFLOATS
#define GEN_PASS_DEF_EMULATEFLOATSINKERNELS
#include "Support/Passes.h.inc"

using Flags = arith::FastMathFlags;

bool computesWithSmallFloat(Operation *op) {
  // Even on wide types these round their scale to f8E8M0FNU.
  if (isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op))
    return true;
  bool computes =
      isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect())
          ? !isa<arith::ConstantOp, arith::BitcastOp, arith::SelectOp>(op)
          : isa<MixOp, StochasticTruncFOp, vector::FMAOp, vector::ReductionOp,
                vector::MultiDimReductionOp, vector::ContractionOp,
                vector::OuterProductOp, vector::ScanOp>(op);
  return computes && (llvm::any_of(op->getOperandTypes(), Format::ofSmall) ||
                      llvm::any_of(op->getResultTypes(), Format::ofSmall));
}

/// Whether nothing sees `value` but f32 arithmetic that may flush it.
static bool feedsOnlyFlushing(Value value, const SubnormalRule &rule) {
  if (rule.mode == Denormals::Exact)
    return false;
  if (value.getDefiningOp()->hasAttr(kMayFlushNote))
    return true;
  return value.getType().isF32() && !value.use_empty() &&
         llvm::all_of(value.getUsers(), [&](Operation *user) {
           return isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, math::FmaOp>(
                      user) &&
                  !rule.mustKeep(user);
         });
}

/// Whether `peer` does what the scalar `op` does, to a value that is there by
/// then.
static bool isLaterPeer(Operation *op, Operation *peer) {
  if (peer->getName() != op->getName() || peer->getBlock() != op->getBlock() ||
      !op->isBeforeInBlock(peer) || !op->getOperand(0).getType().isF32() ||
      peer->getOperandTypes() != op->getOperandTypes() ||
      peer->getResultTypes() != op->getResultTypes() ||
      peer->getOperand(1) != op->getOperand(1) ||
      peer->getAttrDictionary() != op->getAttrDictionary())
    return false;
  Operation *source = peer->getOperand(0).getDefiningOp();
  return !source || source->getBlock() != op->getBlock() ||
         source->isBeforeInBlock(op);
}

/// Whether `scale` is certain to have no mantissa.
static bool isPowerOfTwo(Value scale) {
  APFloat constant(0.0);
  if (auto extension = scale.getDefiningOp<arith::ExtFOp>())
    scale = extension.getIn();
  return isa<Float8E8M0FNUType>(getElementTypeOrSelf(scale)) ||
         (matchPattern(scale, m_ConstantFloat(&constant)) &&
          constant.getExactLog2() != INT_MIN);
}

/// Whether an op may be done as one on f32, subnormals and all.
static bool actsAsF32(Flags flags) {
  return hasAll(flags, Flags::contract | Flags::afn);
}

namespace {
struct Emulation {
  Saturation saturation;
  Denormals denormals;
  /// Inside the pipeline the output may hold SPIR-V ops, and the f32 ops that
  /// still need care are those of slow paths.
  bool isInPipeline;
};

class Emulator {
public:
  Emulator(Operation *root, Emulation options)
      : e(root), pairs(e), halves(e), options(options) {}

  void rewrite(Operation *op) {
    e.moveBefore(op);
    policy = Policy::of(op);
    const Target &target = targets.of(op);
    policy.mayFlush =
        options.denormals == Denormals::Flush ||
        (options.isInPipeline && target.keepsSubnormalsInBasicOps()) ||
        (options.denormals == Denormals::Preserve && actsAsF32(policy.flags));
    hasHalves = options.isInPipeline && target.hasExactHalves() && e.isScalar();
    policy.ieeeArithmetic = target.hasIeeeArithmetic();
    // Outside a loop memory is the limit, and a kernel need not ask for
    // Float16.
    decodesPairs = options.isInPipeline && policy.ieeeArithmetic &&
                   !target.isOpenCL() &&
                   target.allows(spirv::Capability::Float16) &&
                   op->getParentOfType<LoopLikeOpInterface>();
    e.replace(op, expand(op));
  }

  /// Lets a value that `loop` carries from one `contract` op to others stay in
  /// f32, as it would within a trip.
  void carryWide(scf::ForOp loop) {
    SmallVector<Operation *> casts;
    for (auto [start, inside, next, result] :
         llvm::zip_equal(loop.getInitArgsMutable(), loop.getRegionIterArgs(),
                         *loop.getYieldedValuesMutable(), loop.getResults())) {
      Type type = inside.getType();
      auto isLoose = [](Operation *op) {
        return isa_and_present<arith::AddFOp, arith::SubFOp, arith::MulFOp>(
                   op) &&
               actsAsF32(flagsOf(op));
      };
      if (!isa<FloatType>(type) || !Format::ofSmall(type) ||
          !targets.of(loop).hasIeeeArithmetic() || !mayStayWide(type) ||
          (type.isF16() && targets.of(loop).hasExactHalves()) ||
          !isLoose(next.get().getDefiningOp()) ||
          !llvm::all_of(inside.getUsers(), isLoose))
        continue;
      ImplicitLocOpBuilder b(loop.getLoc(), loop);
      auto widenUse = [&](OpOperand &use) {
        b.setInsertionPoint(use.getOwner());
        casts.push_back(arith::ExtFOp::create(b, b.getF32Type(), use.get()));
        use.set(casts.back()->getResult(0));
      };
      auto widenValue = [&](Value value) {
        b.setInsertionPointAfterValue(value);
        value.setType(b.getF32Type());
        casts.push_back(arith::TruncFOp::create(b, type, value));
        value.replaceAllUsesExcept(casts.back()->getResult(0), casts.back());
      };
      widenUse(start), widenValue(result);
      widenUse(next), widenValue(inside);
      for (Operation *cast : ArrayRef(casts).take_back(2))
        carriers.insert(cast);
    }
  }

private:
  Values expand(Operation *op) {
    if (Value result = expandOnBits(e, op))
      return {result};
    Value first = op->getOperand(0);
    Type type = op->getResult(0).getType();
    if (carriers.contains(op)) {
      policy.flags = Flags::contract;
      return {type.isF32() ? widen(first).value : finish({e, first}, type)};
    }
    if (isa<arith::ExtFOp, arith::TruncFOp>(op))
      return {convert(first, type, policy)};
    if (auto stochastic = dyn_cast<StochasticTruncFOp>(op)) {
      policy.random = Int(e, stochastic.getBits());
      return {convert(first, type, policy)};
    }
    if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
      return {convertInteger({e, first}, isa<arith::SIToFPOp>(op), type)};
    if (isa<arith::ScalingExtFOp>(op))
      return {scaleUp(op)};
    if (isa<arith::ScalingTruncFOp>(op))
      return {scaleDown(op)};
    if (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op))
      return {arithmetic(op)};
    if (isa<math::FmaOp>(op) && getElementTypeOrSelf(type).isF32())
      return {fmaOfF32(op).value};
    if (isa<math::FmaOp, vector::FMAOp>(op) &&
        !hasAll(policy.flags, Flags::contract))
      return {fmaInIntegers(op)};
    return throughF32(op);
  }

  Value fmaInIntegers(Operation *op) {
    auto in = [&](unsigned i) { return unpack(widen(op->getOperand(i))); };
    return round(multiplyAdd(in(0), in(1), in(2)), op->getResult(0).getType(),
                 policy);
  }

  /// Most of what takes a slow path is merely small, and not subnormal.
  Real fmaOfF32(Operation *op) {
    Real result(e, markNative(e.clone(*op)));
    Bool isRight = (bits(result) & kMagnitudeBits) > kLeastNormalBits;
    for (Value operand : op->getOperands())
      isRight = isRight & !isBelow(e, operand, kLeastNormal);
    if (ruleFor(op).mayRoundTwice(op))
      isRight = isRight & fmaRoundsOnce(e);
    return either(
        isRight, [&] { return result; },
        [&] { return Real(e, fmaInIntegers(op)); });
  }

  SubnormalRule ruleFor(Operation *op) {
    return {options.denormals, targets.of(op)};
  }

  bool staysWide() const {
    return policy.ieeeArithmetic && hasAll(policy.flags, Flags::contract);
  }

  /// A small float or an f32, as an f32.
  Real widen(Value value) {
    const Format *format = Format::ofSmall(value.getType());
    if (!format)
      return {e, value};
    if (Value wide = unrounded.lookup(value); wide && staysWide())
      return {e, wide};
    if (hasHalves && value.getType().isF16())
      return halves.widen(value);
    if (decodesPairs)
      if (std::optional<Real> lane = pairs.decode(value, policy))
        return *lane;
    return decode(*format, bitsOf(e, value), policy);
  }

  Policy roundingTo(Type type, Policy policy) const {
    policy.saturate |= options.saturation.covers(*Format::of(type));
    return policy;
  }

  Value round(const Number &number, Type type, const Policy &policy) {
    return fromBits(
        e, pack(*Format::of(type), number, roundingTo(type, policy)), type);
  }

  bool roundsNatively(Type type, const Policy &policy) const {
    return hasHalves && type.isF16() && !policy.random &&
           policy.mode == arith::RoundingMode::to_nearest_even &&
           !roundingTo(type, policy).saturate;
  }

  bool mayStayWide(Type type) const {
    return !roundingTo(type, {}).saturate && Format::of(type)->hasNaN();
  }

  /// An f32 as any float type.
  Value narrow(Real value, Type type, const Policy &policy) {
    if (roundsNatively(type, policy))
      return halves.narrow(value);
    if (const Format *format = Format::ofSmall(type))
      return fromBits(e, encode(*format, value, roundingTo(type, policy)),
                      type);
    if (getElementTypeOrSelf(type).isF32())
      return value.value;
    return arith::ExtFOp::create(e, e.shaped(getElementTypeOrSelf(type)),
                                 value.value);
  }

  /// Rounds the result of an op. Under `contract` the next op may skip that.
  Value finish(Real value, Type type) {
    Value result = narrow(value, type, policy);
    if (staysWide() && !policy.saturate && mayStayWide(type))
      unrounded[result] = value.value;
    return result;
  }

  Value convert(Value value, Type type, const Policy &policy) {
    const Format &from = *Format::of(value.getType());
    if (&from == Format::of(type))
      return value;
    if (from.width() == 64)
      return round(unpack(from, bitsOf(e, value), policy), type, policy);
    return narrow(widen(value), type, policy);
  }

  Value convertInteger(Int value, bool isSigned, Type type) {
    if (bitWidth(value.elementType()) > 24)
      return round(fromInteger(value, isSigned), type, policy);
    return narrow(toReal(resize(value, 32, isSigned)), type, policy);
  }

  Value arithmetic(Operation *op) {
    Type type = op->getResult(0).getType();
    Operator kind = isa<arith::AddFOp>(op)   ? Operator::Add
                    : isa<arith::SubFOp>(op) ? Operator::Subtract
                                             : Operator::Multiply;
    if (roundsNatively(type, policy))
      return halves.compute(kind, op->getOperand(0), op->getOperand(1), policy);
    Real a = widen(op->getOperand(0)), b = widen(op->getOperand(1));
    if (getElementTypeOrSelf(type).isF32())
      return (options.isInPipeline ? computeSlowly(kind, a, b, policy)
                                   : compute(kind, Format::f32(), a, b, policy))
          .value;
    if (type.isBF16() && policy.ieeeArithmetic && !staysWide() &&
        (!policy.mayFlush || policy.keepsNaN()) &&
        !roundingTo(type, policy).saturate)
      return fromBits(e, bits(computeBFloat(kind, a, b, policy)) >> 16, type);
    return finish(compute(kind, *Format::of(type), a, b, policy), type);
  }

  /// The policy for the steps inside a scaling op.
  Policy inner(arith::RoundingMode mode = {}) const {
    Policy result;
    result.mode = mode;
    result.mayFlush = policy.mayFlush;
    result.ieeeArithmetic = policy.ieeeArithmetic;
    return result;
  }

  Value scaleOf(Operation *op) {
    return convert(op->getOperand(1), e.getType<Float8E8M0FNUType>(),
                   inner(arith::RoundingMode::toward_zero));
  }

  /// `value`, rounded to the float type `type` and widened again.
  Real roundedTo(Type type, Value value) {
    return widen(convert(value, type, inner()));
  }

  /// Whether `type` holds every scale, and fits f32.
  static bool scalesInF32(Type type) {
    return bitWidth(type) <= 32 && Format::of(type)->isWideRange() &&
           Format::of(type)->isSigned();
  }

  /// A test has shown that the scale is a moderate one.
  Real scaleUpNatively(Value in, Int scale) {
    std::optional<Real> shrunk;
    if (decodesPairs && hasHalves)
      shrunk = pairs.decode(in, policy, /*isShrunk=*/true);
    if (shrunk)
      scale = scale + PairDecoder::shrinkage(*Format::of(in.getType()));
    return (shrunk ? *shrunk : widen(in)) * real(scale << 23);
  }

  Value scaleUp(Operation *op) {
    if (isNative(op) && isa<Float8E8M0FNUType>(op->getOperand(1).getType()) &&
        op->getResult(0).getType().isF32())
      return scaleUpNatively(op->getOperand(0), bitsOf(e, op->getOperand(1)))
          .value;
    Value in = op->getOperand(0), scale = scaleOf(op);
    Type type = op->getResult(0).getType();
    if (bitWidth(type) == 64)
      return arith::MulFOp::create(e, extend(in, type), extend(scale, type),
                                   policy.flags);
    if (!scalesInF32(type))
      return narrow(compute(Operator::Multiply, *Format::of(type),
                            roundedTo(type, in), roundedTo(type, scale),
                            policy),
                    type, policy);
    Policy scaling = policy;
    scaling.mayFlush = options.isInPipeline &&
                       (targets.of(op).keepsSubnormalsInBasicOps() ||
                        feedsOnlyFlushing(op->getResult(0), ruleFor(op)));
    return narrow(multiplyByScale(*Format::of(in.getType()), widen(in),
                                  bitsOf(e, scale), scaling),
                  type, policy);
  }

  Value extend(Value value, Type type) {
    return narrow(widen(value), type, inner());
  }

  /// Divides, together with `op`, the later ops like it that share its scale.
  Real divideWithBlock(Operation *op, Value scale) {
    if (!quotients.contains(op)) {
      SmallVector<Operation *> block = {op};
      for (Operation *peer : op->getOperand(1).getUsers())
        if (isLaterPeer(op, peer) && !quotients.contains(peer))
          block.push_back(peer);
      Values values = llvm::map_to_vector<4>(block, [&](Operation *peer) {
        return widen(peer->getOperand(0)).value;
      });
      const Format &format = *Format::of(op->getResult(0).getType());
      for (auto [peer, quotient] : llvm::zip_equal(
               block, divideByScale(format, values, bitsOf(e, scale), policy)))
        quotients[peer] = quotient;
    }
    return {e, quotients.at(op)};
  }

  Value scaleDown(Operation *op) {
    Value in = op->getOperand(0), scale = scaleOf(op);
    Type inType = in.getType(), type = op->getResult(0).getType();
    if (bitWidth(inType) == 64)
      return convert(
          arith::DivFOp::create(e, in, extend(scale, inType), policy.flags),
          type, policy);
    const Format &format = *Format::of(type);
    Real quotient = scalesInF32(inType)
                        ? divideWithBlock(op, scale)
                        : packF32(divide(unpack(widen(in)),
                                         unpack(roundedTo(inType, scale))));
    // Rounding to the input type matters only if it can change the quotient.
    bool isExact = scalesInF32(inType) && !format.isWideRange() &&
                   policy.roundsToNearest();
    if (Format::ofSmall(inType) && !isExact)
      quotient = widen(narrow(quotient, inType, inner()));
    return narrow(quotient, type, policy);
  }

  /// f32 has more than twice the digits of any small float, so a correctly
  /// rounded quotient or root stays so when it is rounded again.
  Values throughF32(Operation *op) {
    IRMapping wide;
    for (Value operand : op->getOperands())
      if (Format::ofSmall(operand.getType()) && !wide.contains(operand))
        wide.map(operand, widen(operand).value);
    Operation *copy = e.clone(*op, wide);
    Values results;
    for (OpResult result : copy->getResults()) {
      Type type = result.getType();
      if (Format::ofSmall(type))
        result.setType(e.shaped(e.getF32Type()));
      results.push_back(Format::ofSmall(type) ? finish({e, result}, type)
                                              : result);
    }
    return results;
  }

  Emitter e;
  PairDecoder pairs;
  NativeHalves halves;
  Emulation options;
  bool decodesPairs = false, hasHalves = false;
  TargetCache targets;
  Policy policy;
  /// For a rounded result, the f32 that a `contract` op may read instead.
  DenseMap<Value, Value> unrounded;
  /// What `divideWithBlock` has computed for each scaling op.
  DenseMap<Operation *, Value> quotients;
  /// The casts that `carryWide` put inside loops.
  DenseSet<Operation *> carriers;
};
} // namespace

static LogicalResult checkEmulable(Operation *op) {
  if (isa<vector::MaskOp>(op->getParentOp()) ||
      isa<vector::MultiDimReductionOp, vector::ContractionOp,
          vector::OuterProductOp, vector::ScanOp>(op))
    return op->emitOpError(
        "must be lowered to elementwise ops first, as spirv-ext-pipeline does");
  for (Type type :
       llvm::concat<Type>(op->getOperandTypes(), op->getResultTypes()))
    if ((isa<FloatType>(getElementTypeOrSelf(type)) && !Format::of(type)) ||
        bitWidth(type) > 64 || isa<UnrankedTensorType>(type))
      return op->emitOpError() << "cannot be emulated on " << type;
  return success();
}

static void warnOfDroppedMantissas(ArrayRef<Operation *> ops) {
  // Unrolling makes many ops of one.
  DenseSet<Location> warned;
  for (Operation *op : ops)
    if (isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op) &&
        !isPowerOfTwo(op->getOperand(1)) && warned.insert(op->getLoc()).second)
      emitWarning(op->getLoc())
          << "'" << op->getName() << "' drops the mantissa of its "
          << getElementTypeOrSelf(op->getOperand(1))
          << " scale; use arith.mulf or arith.divf to keep it, or truncate the "
             "scale to f8E8M0FNU";
}

static LogicalResult emulateFloats(Operation *root, StringRef overflow,
                                   StringRef denormals, bool isInPipeline) {
  FailureOr<Saturation> saturation =
      Saturation::parse(root->getContext(), overflow);
  FailureOr<Denormals> mode = parseDenormals(root->getContext(), denormals);
  if (failed(saturation) || failed(mode))
    return failure();
  TargetCache targets;
  auto isEmulated = [&](Operation *op) {
    if (computesWithSmallFloat(op))
      return true;
    if (!isa_and_present<arith::ArithDialect, math::MathDialect>(
            op->getDialect()))
      return false;
    SubnormalRule rule{*mode, targets.of(op)};
    return isInPipeline ? rule.needsCare(op)
                        : *mode == Denormals::Exact && rule.mayLose(op) &&
                              !isa<math::FmaOp>(op);
  };
  WalkResult checked = root->walk([&](Operation *op) -> WalkResult {
    // A named op may have only its own body.
    auto named = dyn_cast<linalg::LinalgOp>(op);
    if (named && op != root && !isa<linalg::GenericOp>(op) &&
        llvm::any_of(llvm::make_pointer_range(*named.getBlock()), isEmulated)) {
      IRRewriter rewriter(op);
      (void)linalg::generalizeNamedOp(rewriter, named);
      return success();
    }
    if (!computesWithSmallFloat(op))
      return success();
    auto reduction = dyn_cast<vector::ReductionOp>(op);
    return failure(failed(checkEmulable(op)) ||
                   (reduction && failed(unrollReduction(reduction))));
  });
  if (checked.wasInterrupted())
    return failure();

  {
    Emulator emulator(root, {*saturation, *mode, isInPipeline});
    root->walk([&](scf::ForOp loop) { emulator.carryWide(loop); });
    SmallVector<Operation *> ops;
    root->walk([&](Operation *op) {
      if (isEmulated(op))
        ops.push_back(op);
    });
    warnOfDroppedMantissas(ops);
    for (Operation *op : ops)
      emulator.rewrite(op);
  }
  if (isInPipeline)
    root->walk(PairDecoder::skipConversions);
  return success();
}

namespace {
struct EmulateFloatsPass final : impl::EmulateFloatsBase<EmulateFloatsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(Target::applyOption(target, getOperation())) ||
        failed(emulateFloats(getOperation(), overflow, denormals,
                             /*isInPipeline=*/false)))
      signalPassFailure();
  }
};

struct EmulateFloatsInKernelsPass final
    : impl::EmulateFloatsInKernelsBase<EmulateFloatsInKernelsPass> {
  using EmulateFloatsInKernelsBase::EmulateFloatsInKernelsBase;

  void runOnOperation() override {
    if (failed(emulateFloats(getOperation(), overflow, denormals,
                             /*isInPipeline=*/true)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
