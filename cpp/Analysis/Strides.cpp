#include "Analysis/Strides.h"

namespace mlir::spirv_ext {

/// Further back, a tensor is probably stored.
constexpr int kMaxDepth = 12;

static unsigned lastLongDim(Value tensor, ArrayRef<int64_t> dims) {
  for (int64_t dim : llvm::reverse(dims))
    if (cast<ShapedType>(tensor.getType()).getDimSize(dim) != 1)
      return dim;
  return dims.back();
}

static int64_t rankOf(Value value) {
  return isTensor(value) ? cast<ShapedType>(value.getType()).getRank() : 0;
}

int64_t longDimsOf(Value value) {
  if (!isTensor(value))
    return 0;
  return rankOf(value) -
         llvm::count(cast<ShapedType>(value.getType()).getShape(), 1);
}

unsigned innermostDim(Value tensor) {
  return lastLongDim(tensor, llvm::to_vector(llvm::seq(rankOf(tensor))));
}

static unsigned contiguousDim(Value tensor, int depth) {
  Operation *op = depth < kMaxDepth ? tensor.getDefiningOp() : nullptr;
  auto of = [&](Value source) { return contiguousDim(source, depth + 1); };
  if (auto structured = dyn_cast_if_present<linalg::LinalgOp>(op);
      structured && !isReduction(op)) {
    OpOperand *widest = nullptr;
    for (OpOperand *input : structured.getDpsInputOperands())
      if (longDimsOf(input->get()) > (widest ? longDimsOf(widest->get()) : 0))
        widest = input;
    // The inputs of a gather are its indices, and not what it streams.
    if (!widest || !structured.getBlock()->getOps<tensor::ExtractOp>().empty())
      return innermostDim(tensor);
    AffineExpr index =
        structured.getMatchingIndexingMap(widest).getResult(of(widest->get()));
    return structured.getIndexingMapMatchingResult(cast<OpResult>(tensor))
        .getResultPosition(index)
        .value_or(innermostDim(tensor));
  }
  if (!op || op->getNumOperands() == 0 || rankOf(op->getOperand(0)) == 0)
    return innermostDim(tensor);
  Value source = op->getOperand(0);
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op))
    return lastLongDim(tensor, expand.getReassociationIndices()[of(source)]);
  if (auto collapse = dyn_cast<tensor::CollapseShapeOp>(op)) {
    int64_t inner = of(source);
    for (auto [dim, group] :
         llvm::enumerate(collapse.getReassociationIndices()))
      if (lastLongDim(source, group) == inner)
        return dim;
  } else if (rankOf(source) == rankOf(tensor) &&
             (op->hasTrait<OpTrait::Elementwise>() ||
              isa<tensor::CastOp, tensor::ExtractSliceOp>(op))) {
    return of(source);
  }
  return innermostDim(tensor);
}

unsigned contiguousDim(Value tensor) { return contiguousDim(tensor, 0); }

AffineExpr contiguousIndex(OpOperand &operand) {
  return cast<linalg::LinalgOp>(operand.getOwner())
      .getMatchingIndexingMap(&operand)
      .getResult(contiguousDim(operand.get()));
}

static bool variesAlong(OpOperand &operand, unsigned loop, int depth);

static bool variesAlongDim(Value tensor, unsigned dim, int depth) {
  auto view = tensor.getDefiningOp<linalg::LinalgOp>();
  if (!view || !isView(view) || depth == kMaxDepth)
    return true;
  auto loop = dyn_cast<AffineDimExpr>(
      view.getIndexingMapMatchingResult(cast<OpResult>(tensor)).getResult(dim));
  return !loop || llvm::any_of(view->getOpOperands(), [&](OpOperand &operand) {
    return needsElements(operand) &&
           variesAlong(operand, loop.getPosition(), depth + 1);
  });
}

static bool variesAlong(OpOperand &operand, unsigned loop, int depth) {
  AffineMap map = cast<linalg::LinalgOp>(operand.getOwner())
                      .getMatchingIndexingMap(&operand);
  return llvm::any_of(llvm::enumerate(map.getResults()), [&](auto index) {
    return index.value().isFunctionOfDim(loop) &&
           variesAlongDim(operand.get(), index.index(), depth);
  });
}

bool variesAlong(OpOperand &operand, unsigned loop) {
  return variesAlong(operand, loop, 0);
}

} // namespace mlir::spirv_ext
