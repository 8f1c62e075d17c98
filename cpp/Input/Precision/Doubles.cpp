#include "Input/Precision/Doubles.h"
#include "Emit/Emitter.h"
#include "Input/Normalize/Retype.h"
#include "mlir/IR/DialectResourceBlobManager.h"

namespace mlir::spirv_ext {

/// Null stands for rounding to odd, after which a second rounding to a narrower
/// format gives what one rounding would have.
using Rounding = std::optional<llvm::RoundingMode>;

static Rounding roundingOf(arith::TruncFOp op) {
  if (!getElementTypeOrSelf(op.getType()).isF32())
    return std::nullopt;
  switch (op.getRoundingmode().value_or(arith::RoundingMode::to_nearest_even)) {
  case arith::RoundingMode::downward:
    return APFloat::rmTowardNegative;
  case arith::RoundingMode::upward:
    return APFloat::rmTowardPositive;
  case arith::RoundingMode::toward_zero:
    return APFloat::rmTowardZero;
  case arith::RoundingMode::to_nearest_away:
    return APFloat::rmNearestTiesToAway;
  default:
    return APFloat::rmNearestTiesToEven;
  }
}

static APFloat toF32(APFloat number, Rounding rounding) {
  bool isInexact = false;
  number.convert(APFloat::IEEEsingle(),
                 rounding.value_or(APFloat::rmTowardZero), &isInexact);
  if (!rounding && isInexact)
    return APFloat(APFloat::IEEEsingle(), number.bitcastToAPInt() | 1);
  return number;
}

static Type demoted(Type scalar) {
  return scalar.isF64() ? Float32Type::get(scalar.getContext()) : scalar;
}
static bool holdsF64(Type type) { return mapScalars(type, demoted) != type; }

/// Null if the elements are not at hand.
static TypedAttr toF32(Attribute value, Rounding rounding) {
  if (auto scalar = dyn_cast<FloatAttr>(value))
    return FloatAttr::get(demoted(scalar.getType()),
                          toF32(scalar.getValue(), rounding));
  ArrayRef<char> raw;
  auto type = cast<ElementsAttr>(value).getShapedType();
  if (auto dense = dyn_cast<DenseElementsAttr>(value))
    raw = dense.getRawData();
  else if (auto resource = dyn_cast<DenseResourceElementsAttr>(value);
           resource && int64_t(resource.getData().size()) ==
                           type.getNumElements() * bitWidth(type) / 8)
    raw = resource.getData();
  else
    return nullptr;
  std::vector<char> narrow(raw.size() / 2);
  for (size_t at = 0; at < narrow.size(); at += sizeof(float)) {
    double wide;
    std::memcpy(&wide, &raw[2 * at], sizeof wide);
    uint32_t bits =
        toF32(APFloat(wide), rounding).bitcastToAPInt().getZExtValue();
    std::memcpy(&narrow[at], &bits, sizeof bits);
  }
  return DenseElementsAttr::getFromRawBuffer(
      cast<ShapedType>(mapScalars(type, demoted)), narrow);
}

/// Whether `op` only repeats or moves the elements of its first operand.
static bool movesElements(Operation *op) {
  if (auto structured = dyn_cast_if_present<linalg::LinalgOp>(op))
    return op->getNumOperands() == 2 && op->getNumResults() == 1 &&
           structured.getBlock()->getTerminator()->getOperand(0) ==
               structured.getBlock()->getArgument(0) &&
           op->getOperand(1).getDefiningOp<tensor::EmptyOp>() &&
           llvm::hasSingleElement(*structured.getBlock());
  return isa_and_present<tensor::SplatOp, tensor::ExpandShapeOp,
                         tensor::CollapseShapeOp, tensor::CastOp,
                         tensor::ExtractSliceOp, tensor::ExtractOp>(op);
}

/// A copy in f32 of a constant, and of the ops that move it into `value`. Null
/// if `value` is anything else.
static Value constantInF32(Value value, Rounding rounding, int depth = 8) {
  Operation *op = value.getDefiningOp();
  if (auto constant = dyn_cast_if_present<arith::ConstantOp>(op)) {
    OpBuilder b(op);
    TypedAttr narrow = toF32(constant.getValue(), rounding);
    return narrow ? arith::ConstantOp::create(b, op->getLoc(), narrow)
                  : Value();
  }
  Value source = depth > 0 && movesElements(op)
                     ? constantInF32(op->getOperand(0), rounding, depth - 1)
                     : Value();
  if (!source)
    return nullptr;
  auto narrow = [](Value each) {
    each.setType(mapScalars(each.getType(), demoted));
  };
  OpBuilder b(op);
  Operation *dest = isa<linalg::LinalgOp>(op)
                        ? b.clone(*op->getOperand(1).getDefiningOp())
                        : nullptr;
  Operation *copy = b.clone(*op);
  copy->setOperand(0, source);
  if (dest) {
    narrow(dest->getResult(0));
    copy->setOperand(1, dest->getResult(0));
    llvm::for_each(copy->getRegion(0).getArguments(), narrow);
  }
  narrow(copy->getResult(0));
  return copy->getResult(0);
}

static void eraseIdentityCasts(Operation *function) {
  function->walk([](Operation *op) {
    if (isa<arith::TruncFOp, arith::ExtFOp>(op) &&
        op->getOperand(0).getType() == op->getResult(0).getType()) {
      op->replaceAllUsesWith(op->getOperands());
      op->erase();
    }
  });
}

/// Narrows a constant input that the body does nothing with but truncate.
static void narrowInput(linalg::LinalgOp op, OpOperand *input) {
  BlockArgument element = op.getMatchingBlockArgument(input);
  if (!element.getType().isF64() ||
      !llvm::all_of(element.getUsers(), llvm::IsaPred<arith::TruncFOp>))
    return;
  auto roundings = llvm::map_to_vector(element.getUsers(), [](Operation *user) {
    return roundingOf(cast<arith::TruncFOp>(user));
  });
  if (!llvm::all_equal(roundings))
    return;
  if (Value narrow = constantInF32(
          input->get(), roundings.empty() ? Rounding() : roundings[0])) {
    input->set(narrow);
    element.setType(demoted(element.getType()));
  }
}

/// torch-mlir extends a number to compare it with a Python float, such as the
/// -inf of attention. Near zero this stays, since f32 comparisons may flush.
static void narrowComparison(arith::CmpFOp op) {
  auto extension = op.getLhs().getDefiningOp<arith::ExtFOp>();
  APFloat bound(0.0);
  if (!extension || !op.getLhs().getType().isF64() ||
      !matchPattern(op.getRhs(), m_ConstantFloat(&bound)))
    return;
  APFloat narrow = toF32(bound, APFloat::rmNearestTiesToEven);
  if (narrow.convertToDouble() != bound.convertToDouble() || narrow.isZero() ||
      narrow.isDenormal())
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  op.getLhsMutable().assign(
      arith::ExtFOp::create(b, b.getF32Type(), extension.getIn()));
  op.getRhsMutable().assign(
      arith::ConstantOp::create(b, b.getFloatAttr(b.getF32Type(), narrow)));
}

void narrowConstants(func::FuncOp function) {
  function.walk(narrowComparison);
  function.walk([](Operation *op) {
    if (auto structured = dyn_cast<linalg::LinalgOp>(op);
        structured && !isa<linalg::MapOp>(op))
      for (OpOperand *input : structured.getDpsInputOperands())
        narrowInput(structured, input);
    if (auto cast = dyn_cast<arith::TruncFOp>(op);
        cast && holdsF64(cast.getIn().getType()))
      if (Value narrow = constantInF32(cast.getIn(), roundingOf(cast)))
        cast.getInMutable().assign(narrow);
  });
  eraseIdentityCasts(function);
}

LogicalResult demoteDoubles(FunctionOpInterface function) {
  // The caller's arrays keep their type, so the next stage refuses these.
  if (holdsF64(function.getFunctionType()))
    return success();
  WalkResult walk = function->walk([](Operation *op) -> WalkResult {
    if (llvm::none_of(op->getOperandTypes(), holdsF64) &&
        llvm::none_of(op->getResultTypes(), holdsF64))
      return success();
    if (isa<arith::BitcastOp, tensor::BitcastOp, vector::BitCastOp,
            memref::ViewOp>(op))
      return op->emitOpError(
          "needs the bits of an f64, which demote_f64 does not keep");
    if (!isa<arith::ConstantOp, DataOp>(op))
      return success();
    TypedAttr narrow =
        toF32(op->getAttr("value"), APFloat::rmNearestTiesToEven);
    if (!narrow)
      return op->emitOpError("needs its elements for demote_f64 to round them");
    op->setAttr("value", narrow);
    return success();
  });
  if (walk.wasInterrupted())
    return failure();
  retypeValues(function, demoted);
  eraseIdentityCasts(function);
  return success();
}

} // namespace mlir::spirv_ext
