#include "Shapes/Traits.h"

#include "Numerics/EmulateFloats.h"
#include "Target/Layout.h"

namespace mlir::spirv_ext {

bool isConstantTable(Value value) {
  auto constant = value.getDefiningOp<arith::ConstantOp>();
  return constant && isTensor(value) &&
         !isa<SplatElementsAttr>(constant.getValue());
}

bool isWideIndex(Operation *op) {
  auto constant = dyn_cast<arith::ConstantOp>(op);
  if (!constant || !getElementTypeOrSelf(constant.getType()).isIndex())
    return false;
  auto isWide = [](const APInt &n) { return !n.isSignedIntN(32); };
  APInt number;
  if (matchPattern(op, m_ConstantInt(&number)))
    return isWide(number);
  auto table = dyn_cast<DenseIntElementsAttr>(constant.getValue());
  return table && llvm::any_of(table, isWide);
}

bool isStorable(Value value) {
  return !isa<VectorType>(value.getType()) && storageBits(value.getType()) != 0;
}

bool isReshape(Operation *op) {
  return isa_and_present<tensor::ExpandShapeOp, tensor::CollapseShapeOp,
                         tensor::CastOp>(op);
}

Value skipReshapes(Value value) {
  while (isReshape(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

bool isReduction(Operation *op) {
  auto structured = dyn_cast_if_present<linalg::LinalgOp>(op);
  return structured && structured.getNumReductionLoops() != 0;
}

bool isView(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return !isReduction(op) && op->getNumResults() == 1 &&
           structured.getBlock()->without_terminator().empty();
  return isReshape(op) ||
         isa<tensor::ExtractSliceOp, tensor::BitcastOp, tensor::SplatOp>(op);
}

bool isWidening(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
    auto body = structured.getBlock()->without_terminator();
    return !isReduction(op) && llvm::hasSingleElement(body) &&
           isWidening(&*body.begin());
  }
  return isa<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>(op);
}

bool needsElements(OpOperand &operand) {
  auto structured = dyn_cast<linalg::LinalgOp>(operand.getOwner());
  if (!structured)
    return !isa<tensor::DimOp>(operand.getOwner());
  // A reduction of no steps gives its initial value.
  if (structured.isDpsInit(&operand) && isReduction(structured))
    return true;
  // `linalg.map` has no argument for its output.
  return operand.getOperandNumber() <
             structured.getBlock()->getNumArguments() &&
         structured.payloadUsesValueFromOperand(&operand);
}

SmallVector<OpOperand *> outerOperands(Operation *op) {
  SmallVector<OpOperand *> operands;
  op->walk<WalkOrder::PreOrder>([&](Operation *user) {
    for (OpOperand &operand : user->getOpOperands())
      if (!op->isAncestor(operand.get().getParentRegion()->getParentOp()))
        operands.push_back(&operand);
  });
  return operands;
}

SetVector<Value> valuesUsedBy(Operation *op, bool includeOperands) {
  SetVector<Value> values;
  for (OpOperand *operand : outerOperands(op))
    if ((includeOperands || operand->getOwner() != op) &&
        !(isa<tensor::ExtractOp, tensor::DimOp>(operand->getOwner()) &&
          isTensor(operand->get())))
      values.insert(operand->get());
  return values;
}

int64_t costOf(Operation *root) {
  int64_t cost = 0;
  root->walk([&](Operation *op) {
    bool isFunction = isa<arith::DivFOp, arith::RemFOp>(op) ||
                      (isa_and_present<math::MathDialect>(op->getDialect()) &&
                       !isa<math::AbsFOp>(op));
    cost +=
        (isFunction ? kFunctionCost : 1) + (computesWithSmallFloat(op) ? 8 : 0);
  });
  return cost;
}

} // namespace mlir::spirv_ext
