#include "Input/Import/ForeignDialects.h"

namespace mlir::spirv_ext {

/// `name(value)` or `name = [integers]`, after the name.
static ParseResult parseSetting(OpAsmParser &parser, StringRef name,
                                OperationState &state) {
  Attribute value;
  if (succeeded(parser.parseOptionalEqual())) {
    SmallVector<int64_t> list;
    if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
          return parser.parseInteger(list.emplace_back());
        }))
      return failure();
    value = parser.getBuilder().getDenseI64ArrayAttr(list);
  } else if (parser.parseLParen() || parser.parseAttribute(value) ||
             parser.parseRParen()) {
    return failure();
  }
  state.attributes.set(name, value);
  return success();
}

/// `%a, %b : type, type`, or nothing.
static ParseResult parseOperands(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<Type> types;
  SMLoc place = parser.getCurrentLocation();
  return failure(
      parser.parseOperandList(operands) ||
      parser.parseOptionalColonTypeList(types) ||
      parser.resolveOperands(operands, types, place, state.operands));
}

static ParseResult parseYield(OpAsmParser &parser, OperationState &state) {
  return failure(parser.parseOptionalAttrDict(state.attributes) ||
                 parseOperands(parser, state));
}

/// `name = attribute`.
static ParseResult parseProperty(OpAsmParser &parser, OperationState &state) {
  StringRef name;
  Attribute value;
  if (parser.parseKeyword(&name) || parser.parseEqual() ||
      parser.parseAttribute(value))
    return failure();
  state.attributes.set(name, value);
  return success();
}

/// `<properties> {attributes} settings ins(...) outs(...) {region} -> types`.
static ParseResult parseWithDestinations(OpAsmParser &parser,
                                         OperationState &state) {
  if (parser.parseCommaSeparatedList(
          AsmParser::Delimiter::OptionalLessGreater,
          [&] { return parseProperty(parser, state); }) ||
      parser.parseOptionalAttrDict(state.attributes))
    return failure();
  for (StringRef word; word != "outs";) {
    if (parser.parseKeyword(&word))
      return failure();
    if (word == "ins" || word == "outs"
            ? parser.parseLParen() || parseOperands(parser, state) ||
                  parser.parseRParen()
            : failed(parseSetting(parser, word, state)))
      return failure();
  }
  std::unique_ptr<Region> region;
  if (OptionalParseResult body = parser.parseOptionalRegion(region);
      body.has_value()) {
    if (*body)
      return failure();
    state.addRegion(std::move(region));
  }
  if (succeeded(parser.parseOptionalArrow()) ||
      succeeded(parser.parseOptionalColon()))
    return parser.parseTypeList(state.types);
  return success();
}

namespace {
struct ForeignDialect : Dialect {
  ForeignDialect(StringRef name, MLIRContext *context, TypeID id)
      : Dialect(name, context, id) {
    allowUnknownOperations();
  }

  std::optional<ParseOpHook>
  getParseOperationHook(StringRef name) const override {
    return ParseOpHook(name.ends_with(".yield") ? parseYield
                                                : parseWithDestinations);
  }
};

struct TorchDialect final : ForeignDialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TorchDialect)
  static constexpr StringLiteral getDialectNamespace() { return "tm_tensor"; }
  explicit TorchDialect(MLIRContext *context)
      : ForeignDialect(getDialectNamespace(), context,
                       TypeID::get<TorchDialect>()) {}
};

struct IreeDialect final : ForeignDialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(IreeDialect)
  static constexpr StringLiteral getDialectNamespace() {
    return "iree_linalg_ext";
  }
  explicit IreeDialect(MLIRContext *context)
      : ForeignDialect(getDialectNamespace(), context,
                       TypeID::get<IreeDialect>()) {}
};
} // namespace

void registerForeignDialects(DialectRegistry &registry) {
  registry.insert<TorchDialect, IreeDialect>();
}

bool isForeign(Operation *op) {
  StringRef dialect = op->getName().getDialectNamespace();
  return dialect == TorchDialect::getDialectNamespace() ||
         dialect == IreeDialect::getDialectNamespace();
}

} // namespace mlir::spirv_ext
