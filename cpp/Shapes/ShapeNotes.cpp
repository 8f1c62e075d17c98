#include "Shapes/ShapeNotes.h"

namespace mlir::spirv_ext {

static Shape sizesIn(Attribute note) {
  return Shape(cast<AffineMapAttr>(note).getValue().getResults());
}

Shape shapeOf(Value value) {
  auto type = dyn_cast<TensorType>(value.getType());
  if (!type)
    return {};
  if (type.hasStaticShape())
    return Shape(getAffineConstantExprs(type.getShape(), value.getContext()));
  if (auto result = dyn_cast<OpResult>(value))
    return sizesIn(result.getOwner()->getAttrOfType<ArrayAttr>(
        kShapesNote)[result.getResultNumber()]);
  return sizesIn(
      value.getParentBlock()->getParentOp()->getAttrOfType<ArrayAttr>(
          kShapesNote)[cast<BlockArgument>(value).getArgNumber()]);
}

AffineExpr countOf(Value value) {
  return product(shapeOf(value), value.getContext());
}

Shape loopsOf(linalg::LinalgOp op) { return sizesIn(op->getAttr(kLoopsNote)); }

AffineExpr sizeOf(OpFoldResult index, MLIRContext *context) {
  if (std::optional<int64_t> known = getConstantIntValue(index))
    return getAffineConstantExpr(*known, context);
  auto size = cast<Value>(index).getDefiningOp<SizeOp>();
  if (!size)
    return nullptr;
  return size.getMap().getResult(0).replaceSymbols(
      llvm::map_to_vector(size.getSymbols(), [&](Value symbol) {
        return getAffineSymbolExpr(cast<BlockArgument>(symbol).getArgNumber(),
                                   context);
      }));
}

} // namespace mlir::spirv_ext
