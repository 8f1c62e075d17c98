#include "Dialect/Dialect.h"

#include "Dialect/FloatControls.h"
#include "Dialect/Program.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Transforms/InliningUtils.h"

#include "Dialect/Dialect.cpp.inc"
#include "Dialect/Enums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "Dialect/Attributes.cpp.inc"
#define GET_OP_CLASSES
#include "Dialect/Ops.cpp.inc"

namespace mlir::spirv_ext {

namespace {
struct AlwaysInline final : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  using DialectInlinerInterface::isLegalToInline;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
};
} // namespace

void SpirvExtDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "Dialect/Attributes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "Dialect/Ops.cpp.inc"
      >();
  addInterfaces<AlwaysInline>();
}

LogicalResult StochasticTruncFOp::verify() {
  Type result = getElementTypeOrSelf(getType());
  if (result.getIntOrFloatBitWidth() > 16)
    return emitOpError("must round to a float of at most 16 bits");
  return success();
}

LogicalResult AttentionOp::verify() {
  int64_t rank = getQuery().getType().getRank();
  for (Value value : llvm::concat<Value>(getOperands(), getResults())) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (type && (rank < 3 || type.getRank() != rank - (value == getLogSums())))
      return emitOpError("needs tensors of one rank, at least 3; its second "
                         "result has one dimension less");
    if (type && type.getElementTypeBitWidth() > 32)
      return emitOpError("computes in f32, so it cannot take or give ") << type;
  }
  return success();
}

LogicalResult SpirvExtDialect::verifyOperationAttribute(Operation *op,
                                                        NamedAttribute attr) {
  StringRef name = attr.getName();
  auto expect = [&](bool holds, StringRef what) -> LogicalResult {
    return holds ? success()
                 : op->emitOpError() << "'" << name << "' must be " << what;
  };
  Attribute value = attr.getValue();
  if (name.starts_with(kNotePrefix))
    return success();
  if (name == kWeightsAttr)
    return expect(isa<ArrayAttr>(value), "an array");
  if (name == kDebugAttr)
    return expect(
        isa<ArrayAttr>(value) &&
            llvm::all_of(cast<ArrayAttr>(value), llvm::IsaPred<StringAttr>),
        "an array of names");
  if (name == kSaturateAttr)
    return expect(
        isa<UnitAttr>(value) &&
            isa<arith::TruncFOp, arith::ScalingTruncFOp, arith::ExtFOp,
                arith::SIToFPOp, arith::UIToFPOp, StochasticTruncFOp>(op),
        "a unit attribute on a cast to a float");
  if (name == kNativeAttr || name == kSignClearAttr)
    return expect(isa<UnitAttr>(value), "a unit attribute");
  if (name == kFlagsAttr)
    return expect(isa<arith::FastMathFlagsAttr>(value), "an #arith.fastmath");
  if (name == kLaunchAttr)
    return expect(isa<StringAttr>(value), "a string");
  if (name == kModeAttr)
    return verifyMode(op, value);
  if (name == kDefaultsAttr)
    return verifyDefaults(op, value);
  if (name == kRequiresAttr)
    return verifyRequirements(op, value);
  if (name == kTargetAttr)
    return verifyTargetAdditions(op, value);
  return op->emitOpError() << "has the unknown attribute '" << name << "'";
}

} // namespace mlir::spirv_ext
