#include "Input/Attention/Trail.h"

#include "Shapes/Traits.h"

namespace mlir::spirv_ext {

bool isMildCast(Operation *op) {
  return isa_and_present<arith::ExtFOp, arith::TruncFOp>(op) &&
         bitWidth(op->getResult(0).getType()) >= 16;
}

OpOperand *operandOf(Value argument) {
  auto op =
      dyn_cast<linalg::LinalgOp>(argument.getParentBlock()->getParentOp());
  return op && isa<BlockArgument>(argument)
             ? op.getMatchingOpOperand(cast<BlockArgument>(argument))
             : nullptr;
}

Value sourceOf(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return operandOf(value) ? operandOf(value)->get() : nullptr;
  if (isMildCast(op) || isReshape(op) || isa<tensor::SplatOp>(op))
    return op->getOperand(0);
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  return structured && !isReduction(op) && op->getNumResults() == 1
             ? structured.getBlock()->getTerminator()->getOperand(0)
             : nullptr;
}

Value originOf(Value value) {
  while (Value source = sourceOf(value))
    value = source;
  return value;
}

std::optional<double> numberIn(Value value) {
  APFloat number(0.0);
  if (!matchPattern(originOf(value), m_ConstantFloat(&number)))
    return std::nullopt;
  bool isInexact;
  number.convert(APFloat::IEEEdouble(), APFloat::rmNearestTiesToEven,
                 &isInexact);
  return number.convertToDouble();
}

Axes Trail::newAxis(Value tensor, unsigned dim) {
  Int size = b.sizesOf(tensor)[dim];
  if (size.is(1))
    return {};
  sizes.push_back(size);
  return {unsigned(sizes.size() - 1)};
}

Axes Trail::newLoop(linalg::LinalgOp op, unsigned loop) {
  for (OpOperand &operand : op->getOpOperands())
    if (std::optional<unsigned> dim =
            op.getMatchingIndexingMap(&operand).getResultPosition(
                b.getAffineDimExpr(loop)))
      return newAxis(operand.get(), *dim);
  llvm_unreachable("an op with plain loops has an operand for each");
}

/// Whether each loop is the whole index of some dimension, and so has its size.
static bool hasPlainLoops(linalg::LinalgOp op) {
  return op.hasPureTensorSemantics() &&
         llvm::all_of(op.getIndexingMapsArray(), [](AffineMap map) {
           return map.isProjectedPermutation(/*allowZeroInResults=*/true);
         });
}

Node Trail::start(Value result) {
  Node node{result};
  if (auto type = dyn_cast<RankedTensorType>(result.getType())) {
    for (int64_t dim : llvm::seq(type.getRank()))
      node.dims.push_back(newAxis(result, dim));
    return node;
  }
  auto op = dyn_cast<linalg::LinalgOp>(result.getParentBlock()->getParentOp());
  if (!op || !hasPlainLoops(op))
    return {};
  for (unsigned loop : llvm::seq(op.getNumLoops()))
    node.dims.push_back(newLoop(op, loop));
  return node;
}

Node Trail::at(OpOperand &operand, ArrayRef<Axes> loops) {
  auto type = dyn_cast<RankedTensorType>(operand.get().getType());
  if (!type)
    return {};
  Node node{operand.get()};
  for (AffineExpr index : cast<linalg::LinalgOp>(operand.getOwner())
                              .getMatchingIndexingMap(&operand)
                              .getResults()) {
    auto loop = dyn_cast<AffineDimExpr>(index);
    if (!loop && (index != 0 || type.getDimSize(node.dims.size()) != 1))
      return {};
    node.dims.push_back(loop ? loops[loop.getPosition()] : Axes());
  }
  return node;
}

std::optional<Dims> Trail::loopsFrom(OpOperand &operand, ArrayRef<Axes> dims) {
  auto op = cast<linalg::LinalgOp>(operand.getOwner());
  AffineMap map = op.getMatchingIndexingMap(&operand);
  if (!hasPlainLoops(op) || map.getNumResults() != dims.size())
    return std::nullopt;
  Dims loops;
  for (unsigned loop : llvm::seq(op.getNumLoops())) {
    std::optional<unsigned> dim =
        map.getResultPosition(b.getAffineDimExpr(loop));
    loops.push_back(dim ? dims[*dim] : newLoop(op, loop));
  }
  Node placed = at(operand, loops);
  if (!placed.tensor || !llvm::equal(placed.dims, dims))
    return std::nullopt;
  return loops;
}

/// Deals `axes` out to dimensions of these sizes, of which one may be dynamic.
/// No axis can be cut.
std::optional<Dims> Trail::deal(ArrayRef<unsigned> axes,
                                ArrayRef<int64_t> shape) const {
  Dims dims(shape.size());
  auto fill = [&](size_t dim, bool isFromBack) {
    int64_t size = 1;
    while (size < shape[dim] && !axes.empty()) {
      unsigned axis = isFromBack ? axes.consume_back() : axes.consume_front();
      if (sizes[axis].value)
        return false;
      size *= sizes[axis].literal;
      dims[dim].insert(isFromBack ? dims[dim].begin() : dims[dim].end(), axis);
    }
    return size == shape[dim];
  };
  size_t open = llvm::find_if(shape, ShapedType::isDynamic) - shape.begin();
  for (size_t dim = 0; dim < open; ++dim)
    if (!fill(dim, /*isFromBack=*/false))
      return std::nullopt;
  for (size_t dim = shape.size(); dim > open + 1; --dim)
    if (!fill(dim - 1, /*isFromBack=*/true))
      return std::nullopt;
  if (axes.empty() != (open == shape.size()))
    return std::nullopt;
  if (open < shape.size())
    dims[open].assign(axes.begin(), axes.end());
  return dims;
}

Node Trail::crossReshape(const Node &node, Value other,
                         Operation *reshape) const {
  ArrayRef<int64_t> shape = cast<ShapedType>(other.getType()).getShape();
  Node next{other, Dims(shape.size())};
  for (auto [dim, listed] :
       llvm::enumerate(reshape->getAttrOfType<ArrayAttr>("reassociation"))) {
    auto group = cast<ArrayAttr>(listed);
    int64_t first = cast<IntegerAttr>(group[0]).getInt();
    if (shape.size() < node.dims.size() || group.size() == 1) {
      bool isMerging = shape.size() < node.dims.size();
      for (const Axes &axes :
           ArrayRef(node.dims).slice(isMerging ? first : dim, group.size()))
        next.dims[isMerging ? dim : first].append(axes);
      continue;
    }
    std::optional<Dims> dealt =
        deal(node.dims[dim], shape.slice(first, group.size()));
    if (!dealt)
      return {};
    llvm::copy(*dealt, next.dims.begin() + first);
  }
  return next;
}

Node Trail::cross(const Node &node, Value other) {
  Value later = sourceOf(node.tensor) == other ? node.tensor : other;
  Operation *op = later.getDefiningOp();
  if (isa_and_present<tensor::ExpandShapeOp, tensor::CollapseShapeOp>(op))
    return crossReshape(node, other, op);
  auto structured = dyn_cast_if_present<linalg::LinalgOp>(op);
  if (op && !structured)
    return isa<tensor::SplatOp>(op) ? Node() : Node{other, node.dims};

  // Between a tensor and the body of an op that reads or writes it.
  OpOperand &operand =
      structured ? *structured.getDpsInitOperand(0) : *operandOf(later);
  if (isTensor(other)) {
    Node next = at(operand, node.dims);
    return next.tensor ? Node{other, next.dims} : Node();
  }
  std::optional<Dims> loops =
      isTensor(node.tensor) ? loopsFrom(operand, node.dims) : std::nullopt;
  return loops ? Node{other, *loops} : Node();
}

Node Trail::resolve(Node node) {
  while (Value source = node.tensor ? sourceOf(node.tensor) : nullptr)
    node = cross(node, source);
  return node;
}

Node Trail::leastTensor(Node node) {
  Node least;
  while (node.tensor) {
    if (isTensor(node.tensor) &&
        (!least.tensor || node.axisCount() < least.axisCount()))
      least = node;
    Value source = sourceOf(node.tensor);
    if (!source || node.tensor.getDefiningOp<arith::TruncFOp>())
      break;
    node = cross(node, source);
  }
  return least;
}

Node Trail::termAlong(const Node &total, Value term, const Axes &axes) {
  auto op = total.tensor.getDefiningOp<linalg::LinalgOp>();
  unsigned known = sizes.size();
  std::optional<Dims> loops = loopsFrom(*op.getDpsInitOperand(0), total.dims);
  if (!loops || sizes.size() != known + 1)
    return {};
  sizes.pop_back();
  llvm::replace(*loops, Axes{known}, axes);
  return resolve({term, *loops});
}

} // namespace mlir::spirv_ext
