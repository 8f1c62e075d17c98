#include "Shapes/Shapes.h"

#include "Emit/Emitter.h"
#include "Shapes/SizeArithmetic.h"
#include "Support/Limits.h"

namespace mlir::spirv_ext {

AffineExpr Shapes::canonical(AffineExpr size) const {
  for (AffineExpr before; size && size != before;)
    size = (before = size).replace(aliases);
  return size;
}

Shape Shapes::canonical(Shape shape) const {
  for (AffineExpr &size : shape)
    size = canonical(size);
  return shape;
}

AffineExpr Shapes::sizeOf(OpFoldResult index) {
  if (auto value = dyn_cast<Value>(index))
    return canonical(sizes.lookup(value));
  return graph.constant(*getConstantIntValue(index));
}

bool Shapes::isFromHost(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value))
    return isa<scf::ForOp>(argument.getOwner()->getParentOp()) &&
           argument.getArgNumber() == 0;
  if (isa<tensor::DimOp>(value.getDefiningOp()))
    return true;
  if (!wide.contains(value))
    return false;
  Range range = graph.rangeOf(sizeOf(value));
  return range.low <= INT32_MAX && range.high >= INT32_MIN &&
         (bitWidth(value.getType()) <= 32 ||
          Range::ofSigned(32).contains(range));
}

ArrayRef<Shapes::Check> Shapes::checksAt(Birth point) const {
  auto found = checks.find({point.block, point.after});
  return found == checks.end() ? ArrayRef<Check>() : found->second;
}

void Shapes::introduce(Value value) {
  auto leaf = [&](Range range) {
    return leaves[value].emplace_back(graph.leaf(range, Birth::of(value)));
  };
  if (value.getType().isIntOrIndex())
    sizes[value] = leaf(rangeOfType(value.getType()));
  auto type = dyn_cast<TensorType>(value.getType());
  if (!type)
    return;
  Shape shape;
  for (int64_t size : type.getShape())
    shape.push_back(ShapedType::isStatic(size)
                        ? graph.constant(size)
                        : leaf(Range::between(0, kMaxElements)));
  // It is in memory, so its size needs no check.
  checked.insert({value.getParentBlock(), graph.multiply(shape),
                  "<=", graph.constant(kMaxElements)});
  shapes[value] = shape;
}

void Shapes::inferSize(Operation *op) {
  if (op->getNumResults() != 1 || !op->getResult(0).getType().isIntOrIndex())
    return;
  Value result = op->getResult(0);
  if (APInt number; matchPattern(result, m_ConstantInt(&number))) {
    sizes[result] =
        graph.constant(number.getBitWidth() == 1 ? number.getZExtValue()
                                                 : number.getSExtValue());
    if (isWideIndex(op))
      wide.insert(result);
    return;
  }
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    sizes[result] = of(dim.getSource())[*dim.getConstantIndex()];
    return;
  }
  Shape in = llvm::map_to_vector<4>(
      op->getOperands(), [&](Value operand) { return sizeOf(operand); });
  if (llvm::is_contained(in, AffineExpr()))
    return;
  SizeArithmetic arithmetic{graph};
  AffineExpr size = arithmetic.express(op, in);
  if (!size)
    return;
  // Repeated products, as of a hash, would grow without bound.
  llvm::DynamicAPInt limit = graph.rangeOf(graph.powerOfTwo(240)).low;
  if (!Range{-limit, limit}.contains(graph.rangeOf(size)))
    size = arithmetic.asSigned(size, result.getType());
  sizes[result] = size;
  conditions[result] = arithmetic.conditions;
  if (llvm::any_of(op->getOperands(),
                   [&](Value operand) { return wide.contains(operand); }))
    wide.insert(result);
}

FailureOr<AffineExpr> Shapes::require(Operation *user, OpFoldResult index) {
  auto value = dyn_cast<Value>(index);
  if (!value)
    return sizeOf(index);
  if (!sizeOf(value)) {
    // Before the cast, which a device may cut short.
    auto cast = value.getDefiningOp<arith::IndexCastOp>();
    Value source = cast && value.getType().isIndex() ? cast.getIn() : value;
    if (!isStorable(source))
      source = value;
    if (!sizeOf(source)) {
      introduce(source);
      readBack.insert(source);
    }
    if (source != value)
      inferSize(cast);
  }

  // Operands come first, so that no check divides by a zero.
  SmallVector<std::pair<Value, bool>> pending = {{value, false}};
  while (!pending.empty()) {
    auto [next, isReady] = pending.pop_back_val();
    if (isReady) {
      for (AffineExpr condition : conditions.lookup(next))
        if (failed(
                check(user, graph.constant(0), "<=", condition,
                      "has a size or an offset that takes a negative number as "
                      "unsigned, divides by less than 1, or needs more than 32 "
                      "bits")))
          return failure();
      continue;
    }
    if (!conditions.contains(next) ||
        !required.insert({user->getBlock(), next}).second)
      continue;
    pending.push_back({next, true});
    for (Value operand : next.getDefiningOp()->getOperands())
      pending.push_back({operand, false});
  }
  // A device must get the very number; a size that is too great is refused
  // anyway.
  Type type = value.getType();
  return type.isIndex() || type.isInteger(1)
             ? sizeOf(value)
             : sizes[value] =
                   SizeArithmetic{graph}.asSigned(sizeOf(value), type);
}

FailureOr<Shape> Shapes::require(Operation *user,
                                 ArrayRef<OpFoldResult> indices) {
  Shape shape;
  for (OpFoldResult index : indices) {
    FailureOr<AffineExpr> size = require(user, index);
    if (failed(size))
      return failure();
    shape.push_back(*size);
  }
  return shape;
}

LogicalResult Shapes::check(Operation *op, AffineExpr left, StringRef relation,
                            AffineExpr right, StringRef message) {
  left = canonical(left), right = canonical(right);
  Range a = graph.rangeOf(left), b = graph.rangeOf(right);
  if (left == right || (relation == "<=" && a.high <= b.low))
    return success();
  Block *block = op->getBlock();
  // In a branch or a loop, the op may never run.
  if (constantOf(left) && constantOf(right) &&
      isa<func::FuncOp>(block->getParentOp()))
    return op->emitOpError() << message << ": " << *constantOf(left) << " and "
                             << *constantOf(right);
  if (!checked.insert({block, left, relation, right}).second)
    return success();
  // As early as it can be, since the ops before `op` will count on it too.
  Birth point{block, nullptr};
  for (AffineExpr side : {left, right})
    if (Birth birth = graph.birthOf(side); point.isBefore(birth))
      point = birth;
  checks[{block, point.after}].push_back(
      {op->getLoc(), left, relation, right,
       llvm::json::fixUTF8(nameAndLine(op) + " " + message.str())});
  return success();
}

LogicalResult Shapes::unify(Operation *op, AffineExpr &size, AffineExpr other,
                            StringRef message) {
  if (failed(check(op, size, "==", other, message)))
    return failure();
  // Prefer a constant, then the earliest symbol.
  auto rank = [](AffineExpr expr) -> int64_t {
    auto symbol = dyn_cast<AffineSymbolExpr>(expr);
    return isa<AffineConstantExpr>(expr) ? -1
           : symbol                      ? int64_t(symbol.getPosition())
                                         : INT64_MAX;
  };
  AffineExpr kept = canonical(size), dropped = canonical(other);
  if (rank(dropped) < rank(kept))
    std::swap(kept, dropped);
  // An alias holds wherever its symbol is known, so the check must too.
  Birth birth = graph.birthOf(dropped);
  if (kept != dropped && isa<AffineSymbolExpr>(dropped) &&
      birth.block == op->getBlock() && !birth.isBefore(graph.birthOf(kept)))
    aliases[dropped] = kept;
  size = kept;
  return success();
}

LogicalResult Shapes::unify(Operation *op, Shape &shape,
                            ArrayRef<AffineExpr> other) {
  for (auto [size, otherSize] : llvm::zip_equal(shape, other))
    if (failed(unify(op, size, otherSize)))
      return failure();
  return success();
}

LogicalResult Shapes::define(Value tensor, Shape shape) {
  Operation *op = tensor.getDefiningOp();
  for (auto [size, stated] :
       llvm::zip_equal(shape, cast<TensorType>(tensor.getType()).getShape()))
    if (failed(ShapedType::isStatic(stated)
                   ? unify(op, size, graph.constant(stated))
                   : check(op, graph.constant(0), "<=", size,
                           "has a negative size")))
      return failure();
  shapes[tensor] = shape;
  return check(op, graph.multiply(of(tensor)),
               "<=", graph.constant(kMaxElements),
               "makes a tensor of 2^31 elements or more");
}

} // namespace mlir::spirv_ext
