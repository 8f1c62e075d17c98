// The conversion patterns for what upstream's get wrong or leave out.

#include "Conversion/Conversion.h"
#include "Dialect/Dialect.h"
#include "Emit/Emitter.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::spirv_ext {

using Flags = arith::FastMathFlags;

namespace {
/// Emits the SPIR-V ops that replace one op with one result.
struct Replacer {
  ConversionPatternRewriter &rewriter;
  Operation *op;
  /// The converted operands and result type.
  ArrayRef<Value> in;
  Type type;
  bool isOpenCL;

  /// `name` is without "spirv.". A float instruction takes the op's flags.
  Value make(const Twine &name, Type result, ValueRange operands) const {
    NamedAttrList attributes;
    if (Flags flags = flagsOf(op);
        flags != Flags::none &&
        isa<FloatType>(getElementTypeOrSelf(operands[0])))
      attributes.set(kFlagsAttr,
                     rewriter.getAttr<arith::FastMathFlagsAttr>(flags));
    return rewriter
        .create(op->getLoc(), rewriter.getStringAttr("spirv." + name), operands,
                result, attributes)
        ->getResult(0);
  }

  Value constant(Type shape, int64_t number) const {
    Type element = getElementTypeOrSelf(shape);
    Attribute value =
        IntegerAttr::get(element, APInt(64, number).trunc(bitWidth(element)));
    if (auto vector = dyn_cast<VectorType>(shape))
      value = DenseElementsAttr::get(vector, value);
    return spirv::ConstantOp::create(rewriter, op->getLoc(), shape, value);
  }
};

/// A pattern from a function that returns the replacement, or null to leave the
/// op to upstream's patterns.
struct FunctionPattern final : ConversionPattern {
  using Function = std::function<Value(const Replacer &)>;

  FunctionPattern(const TypeConverter &converter, MLIRContext *context,
                  StringRef opName, Function function)
      : ConversionPattern(converter, opName, /*benefit=*/10, context),
        function(std::move(function)) {}

  LogicalResult
  matchAndRewrite(Operation *op, ArrayRef<Value> operands,
                  ConversionPatternRewriter &rewriter) const override {
    auto &converter = *getTypeConverter<StorageTypeConverter>();
    Type type = op->getNumResults() == 1
                    ? converter.convertType(op->getResult(0).getType())
                    : Type();
    if (!type || (isa<spirv::ArrayType>(type) &&
                  !isa<arith::BitcastOp, arith::ConstantOp, tensor::BitcastOp,
                       tensor::CastOp>(op)))
      return rewriter.notifyMatchFailure(op, "no SPIR-V type for the result");
    Value result = function({rewriter, op, operands, type,
                             converter.allows(spirv::Capability::Kernel)});
    if (!result)
      return rewriter.notifyMatchFailure(op, "not a case that we change");
    rewriter.replaceOp(op, result);
    return success();
  }

  Function function;
};

/// An op that is one instruction; an empty name where an API has none.
struct Instruction {
  StringLiteral op, vulkan, openCL;
  Flags neededFlags = Flags::none;
};
} // namespace

constexpr auto kNoNaNOrZeroSign = Flags::nnan | Flags::nsz;

static constexpr Instruction kInstructions[] = {
    {"arith.addf", "FAdd", "FAdd"},
    {"arith.divf", "FDiv", "FDiv"},
    {"arith.maximumf", "GL.FMax", "CL.fmax", kNoNaNOrZeroSign},
    {"arith.maxnumf", "GL.FMax", "CL.fmax", kNoNaNOrZeroSign},
    {"arith.maxsi", "GL.SMax", "CL.s_max"},
    {"arith.maxui", "GL.UMax", "CL.u_max"},
    {"arith.minimumf", "GL.FMin", "CL.fmin", kNoNaNOrZeroSign},
    {"arith.minnumf", "GL.FMin", "CL.fmin", kNoNaNOrZeroSign},
    {"arith.minsi", "GL.SMin", "CL.s_min"},
    {"arith.minui", "GL.UMin", "CL.u_min"},
    {"arith.mulf", "FMul", "FMul"},
    {"arith.negf", "FNegate", "FNegate"},
    {"arith.remf", "FRem", "CL.fmod"},
    {"arith.subf", "FSub", "FSub"},
    {"math.absf", "GL.FAbs", "CL.fabs"},
    {"math.acos", "GL.Acos", "CL.acos"},
    {"math.acosh", "GL.Acosh", "CL.acosh"},
    {"math.asin", "GL.Asin", "CL.asin"},
    {"math.asinh", "GL.Asinh", "CL.asinh"},
    {"math.atan", "GL.Atan", "CL.atan"},
    {"math.atan2", "", "CL.atan2"},
    {"math.atanh", "GL.Atanh", "CL.atanh"},
    {"math.cbrt", "", "CL.cbrt"},
    {"math.ceil", "GL.Ceil", "CL.ceil"},
    {"math.cos", "GL.Cos", "CL.cos"},
    {"math.cosh", "GL.Cosh", "CL.cosh"},
    {"math.ctlz", "", "CL.clz"},
    {"math.ctpop", "BitCount", "CL.popcount"},
    {"math.cttz", "", "CL.ctz"},
    {"math.erf", "", "CL.erf"},
    {"math.erfc", "", "CL.erfc"},
    {"math.exp", "GL.Exp", "CL.exp"},
    {"math.exp2", "GL.Exp2", "CL.exp2"},
    {"math.expm1", "", "CL.expm1"},
    {"math.floor", "GL.Floor", "CL.floor"},
    {"math.fma", "GL.Fma", "CL.fma"},
    {"math.isinf", "IsInf", "IsInf"},
    {"math.isnan", "IsNan", "IsNan"},
    {"math.log", "GL.Log", "CL.log"},
    {"math.log10", "", "CL.log10"},
    {"math.log1p", "", "CL.log1p"},
    {"math.log2", "GL.Log2", "CL.log2"},
    {"math.powf", "GL.Pow", "CL.pow"},
    {"math.roundeven", "GL.RoundEven", "CL.rint"},
    {"math.rsqrt", "GL.InverseSqrt", "CL.rsqrt"},
    {"math.sin", "GL.Sin", "CL.sin"},
    {"math.sinh", "GL.Sinh", "CL.sinh"},
    {"math.sqrt", "GL.Sqrt", "CL.sqrt"},
    {"math.tan", "GL.Tan", "CL.tan"},
    {"math.tanh", "GL.Tanh", "CL.tanh"},
    {"spirv_ext.mix", "", "CL.mix"},
};

/// Keeps the bits of a constant whose elements become other integers.
static Value convertConstant(const Replacer &r) {
  TypedAttr value = cast<arith::ConstantOp>(r.op).getValue();
  auto array = dyn_cast<spirv::ArrayType>(r.type);
  Type from = getElementTypeOrSelf(value.getType());
  auto to = dyn_cast<IntegerType>(array ? array.getElementType()
                                        : getElementTypeOrSelf(r.type));
  auto dense = dyn_cast<DenseElementsAttr>(value);
  if (!to || from == to || !(dense || isa<IntegerAttr, FloatAttr>(value)))
    return nullptr;
  auto convert = [&](Attribute element) -> Attribute {
    auto number = dyn_cast<FloatAttr>(element);
    return IntegerAttr::get(
        to, number ? number.getValue().bitcastToAPInt().zext(to.getWidth())
                   : cast<IntegerAttr>(element).getValue().sextOrTrunc(
                         to.getWidth()));
  };
  Attribute converted;
  if (!dense || r.type == to)
    converted =
        convert(dense ? *dense.value_begin<Attribute>() : Attribute(value));
  else
    converted = DenseElementsAttr::get(
        array ? RankedTensorType::get(dense.size(), to)
              : cast<ShapedType>(r.type),
        dense.isSplat()
            ? SmallVector{convert(dense.getSplatValue<Attribute>())}
            : llvm::map_to_vector(dense.getValues<Attribute>(), convert));
  return spirv::ConstantOp::create(r.rewriter, r.op->getLoc(), r.type,
                                   converted);
}

/// Every integer cast. The source's register may be wider than its type, and
/// the bits above the type mean nothing.
static Value convertIntegerCast(const Replacer &r) {
  bool isSigned = isa<arith::ExtSIOp, arith::IndexCastOp>(r.op);
  unsigned from = bitWidth(r.op->getOperand(0).getType());
  unsigned to = bitWidth(r.op->getResult(0).getType());
  Value value = r.in[0];
  Type held = value.getType();
  if (from == 1)
    return r.make(
        "Select", r.type,
        {value, r.constant(r.type, isSigned ? -1 : 1), r.constant(r.type, 0)});
  if (to == 1) {
    Value one = r.constant(held, 1);
    return r.make("IEqual", r.type,
                  {r.make("BitwiseAnd", held, {value, one}), one});
  }
  if (unsigned spare = bitWidth(held) - from; spare != 0 && to > from) {
    if (isSigned) {
      Value shift = r.constant(held, spare);
      value = r.make("ShiftRightArithmetic", held,
                     {r.make("ShiftLeftLogical", held, {value, shift}), shift});
    } else {
      value = r.make("BitwiseAnd", held,
                     {value, r.constant(held, llvm::maxUIntN(from))});
    }
  }
  return held == r.type
             ? value
             : r.make(isSigned ? "SConvert" : "UConvert", r.type, value);
}

static Value convertBitcast(const Replacer &r) {
  Value value = r.in[0];
  if (value.getType() == r.type)
    return value;
  if (bitWidth(value.getType()) == bitWidth(r.type))
    return r.make("Bitcast", r.type, value);
  // A native f16, and an i16 that is held in 32 bits: only a pair can be cast.
  Type pair = VectorType::get(2, r.rewriter.getF16Type());
  if (r.type.isF16())
    return spirv::CompositeExtractOp::create(r.rewriter, r.op->getLoc(),
                                             r.make("Bitcast", pair, value), 0);
  if (value.getType().isF16())
    return r.make("Bitcast", r.type,
                  r.make("CompositeConstruct", pair, {value, value}));
  return nullptr;
}

static Value convertComparison(const Replacer &r) {
  using P = arith::CmpFPredicate;
  P predicate = cast<arith::CmpFOp>(r.op).getPredicate();
  if (predicate == P::AlwaysFalse || predicate == P::AlwaysTrue)
    return r.constant(r.type, predicate == P::AlwaysTrue);
  if (predicate == P::ORD || predicate == P::UNO) {
    Value unordered = r.make(
        "LogicalOr", r.type,
        {r.make("IsNan", r.type, r.in[0]), r.make("IsNan", r.type, r.in[1])});
    return predicate == P::UNO ? unordered
                               : r.make("LogicalNot", r.type, unordered);
  }
  // In the order of the predicates, which repeat after ORD.
  static constexpr StringLiteral kRelations[] = {
      "Equal",    "GreaterThan",   "GreaterThanEqual",
      "LessThan", "LessThanEqual", "NotEqual"};
  return r.make((predicate < P::ORD ? "FOrd" : "FUnord") +
                    kRelations[unsigned(predicate) % unsigned(P::ORD) - 1],
                r.type, r.in);
}

/// Both instructions give -1 for zero, which makes the leading count 32.
static Value convertZeroCount(const Replacer &r) {
  if (r.isOpenCL || bitWidth(r.op->getResult(0).getType()) != 32)
    return nullptr;
  if (isa<math::CountLeadingZerosOp>(r.op))
    return r.make(
        "ISub", r.type,
        {r.constant(r.type, 31), r.make("GL.FindUMsb", r.type, r.in)});
  return r.make("GL.UMin", r.type,
                {r.make("GL.FindILsb", r.type, r.in), r.constant(r.type, 32)});
}

/// Only a variable can be indexed at run time. Upstream's pattern takes
/// constant tensors alone.
static Value convertExtract(const Replacer &r) {
  constexpr int64_t kMaxVariableBits = 4096 * 8;
  auto type = cast<TensorType>(r.op->getOperand(0).getType());
  Value array = r.in[0];
  if (array.getType() == r.type)
    return array;
  if (!isa<spirv::ArrayType>(array.getType()) ||
      type.getNumElements() * bitWidth(type) > kMaxVariableBits)
    return nullptr;
  ImplicitLocOpBuilder b(r.op->getLoc(), r.rewriter);
  auto storage = spirv::StorageClass::Function;
  Value variable = spirv::VariableOp::create(
      b, spirv::PointerType::get(array.getType(), storage), storage,
      /*initializer=*/nullptr);
  spirv::StoreOp::create(b, variable, array);
  Value position =
      spirv::linearizeIndex(r.in.drop_front(), computeStrides(type.getShape()),
                            /*offset=*/0, b.getI32Type(), b.getLoc(), b);
  return spirv::LoadOp::create(
      b, spirv::AccessChainOp::create(b, variable, position));
}

/// Upstream's patterns report an error for what they expect a folder to remove.
template <typename Op>
static Value convertPoisonPosition(const Replacer &r) {
  for (OpFoldResult position : cast<Op>(r.op).getMixedPosition())
    if (isConstantIntValue(position, Op::kPoisonIndex))
      return spirv::UndefOp::create(r.rewriter, r.op->getLoc(), r.type);
  return nullptr;
}

/// Drops a cast between types that are stored alike.
static Value convertStorageCast(const Replacer &r) {
  return r.in.size() == 1 && r.in[0].getType() == r.type ? r.in[0] : nullptr;
}

void populatePatterns(StringRef dialect, const StorageTypeConverter &converter,
                      RewritePatternSet &patterns) {
  auto add = [&](StringRef name, FunctionPattern::Function function) {
    if (name.split('.').first == dialect)
      patterns.add<FunctionPattern>(converter, patterns.getContext(), name,
                                    function);
  };
  for (const Instruction &instruction : kInstructions)
    add(instruction.op, [&instruction](const Replacer &r) {
      StringRef name = r.isOpenCL ? instruction.openCL : instruction.vulkan;
      return name.empty() || !hasAll(flagsOf(r.op), instruction.neededFlags)
                 ? nullptr
                 : r.make(name, r.type, r.in);
    });
  add("arith.bitcast", convertBitcast);
  add("arith.cmpf", convertComparison);
  add("arith.constant", convertConstant);
  for (StringRef name : {"arith.extsi", "arith.extui", "arith.trunci",
                         "arith.index_cast", "arith.index_castui"})
    add(name, convertIntegerCast);
  add("math.ctlz", convertZeroCount);
  add("math.cttz", convertZeroCount);
  add("memref.cast", convertStorageCast);
  add("tensor.bitcast", convertStorageCast);
  add("tensor.cast", convertStorageCast);
  add("tensor.extract", convertExtract);
  add("vector.extract", convertPoisonPosition<vector::ExtractOp>);
  add("vector.insert", convertPoisonPosition<vector::InsertOp>);
}

} // namespace mlir::spirv_ext
