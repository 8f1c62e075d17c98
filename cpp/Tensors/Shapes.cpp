#include "Tensors/Shapes.h"

#include "Tensors/SizeArithmetic.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

namespace mlir::spirv_ext {

/// An expression is a tree, so a long chain of index arithmetic, which is no
/// size anyway, could grow without bound.
constexpr int kMaxSizeTerms = 256;

static bool isTensor(Value value) { return isa<TensorType>(value.getType()); }

bool isLifted(Operation *op) {
  if (isa<scf::ForOp, scf::IfOp, scf::WhileOp, scf::IndexSwitchOp,
          scf::ExecuteRegionOp, affine::AffineForOp, affine::AffineIfOp>(op))
    return true;
  if (isa<tensor::ExtractOp, tensor::DimOp, tensor::RankOp>(op))
    return false;
  return op->hasTrait<OpTrait::Scalarizable>() ||
         (llvm::none_of(op->getOperands(), isTensor) &&
          llvm::none_of(op->getResults(), isTensor));
}

SetVector<Value> valuesUsedBy(Operation *op, bool includeOperands) {
  SetVector<Value> values;
  op->walk([&](Operation *user) {
    if (user == op && !includeOperands)
      return;
    bool skipsTensor =
        isa<tensor::ExtractOp, tensor::DimOp, tensor::RankOp>(user);
    for (Value value : user->getOperands().drop_front(skipsTensor))
      if (!op->isAncestor(value.getParentRegion()->getParentOp()))
        values.insert(value);
  });
  return values;
}

AffineExpr Shapes::constant(int64_t value) const {
  return getAffineConstantExpr(value, context);
}

AffineExpr Shapes::canonical(AffineExpr size) const {
  for (AffineExpr before; size && size != before;)
    size = (before = size).replace(aliases);
  return size;
}

Shape Shapes::of(Value value) const {
  return llvm::map_to_vector<4>(
      shapes.lookup(value), [&](AffineExpr size) { return canonical(size); });
}

Shape Shapes::loopsOf(linalg::LinalgOp op) const {
  return llvm::map_to_vector<4>(
      loops.lookup(op), [&](AffineExpr size) { return canonical(size); });
}

AffineExpr Shapes::sizeOf(OpFoldResult index) const {
  if (std::optional<int64_t> known = getConstantIntValue(index))
    return constant(*known);
  return canonical(sizes.lookup(cast<Value>(index)));
}

AffineExpr Shapes::product(ArrayRef<AffineExpr> factors) const {
  AffineExpr result = constant(1);
  for (AffineExpr factor : factors)
    result = result * factor;
  return result;
}

bool Shapes::mayBeNegative(AffineExpr expr) const {
  if (auto number = dyn_cast<AffineConstantExpr>(expr))
    return number.getValue() < 0;
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return !allSymbols[symbol.getPosition()].dim;
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  return binary &&
         (mayBeNegative(binary.getLHS()) || mayBeNegative(binary.getRHS()));
}

json::Value Shapes::describe(AffineExpr size) const {
  if (auto number = dyn_cast<AffineConstantExpr>(size))
    return number.getValue();
  if (auto symbol = dyn_cast<AffineSymbolExpr>(size)) {
    auto [argument, dim] = allSymbols[symbol.getPosition()];
    return dim ? json::Array{"dim", argument, *dim}
               : json::Array{"value", argument};
  }
  auto binary = cast<AffineBinaryOpExpr>(size);
  AffineExprKind kind = size.getKind();
  return json::Array{kind == AffineExprKind::Add        ? "add"
                     : kind == AffineExprKind::Mul      ? "mul"
                     : kind == AffineExprKind::Mod      ? "mod"
                     : kind == AffineExprKind::FloorDiv ? "floordiv"
                                                        : "ceildiv",
                     describe(binary.getLHS()), describe(binary.getRHS())};
}

LogicalResult Shapes::check(Operation *op, AffineExpr left, StringRef relation,
                            AffineExpr right, StringRef message) {
  left = canonical(left), right = canonical(right);
  auto a = dyn_cast<AffineConstantExpr>(left);
  auto b = dyn_cast<AffineConstantExpr>(right);
  if (left == right ||
      (a && b && relation == "<=" && a.getValue() < b.getValue()))
    return success();
  if (a && b)
    return op->emitOpError()
           << message << ": " << a.getValue() << " and " << b.getValue();
  std::string place;
  if (auto loc = op->getLoc()->findInstanceOf<FileLineColLoc>())
    place = " at line " + std::to_string(loc.getLine());
  checks.push_back(json::Object{
      {"left", describe(left)},
      {"relation", relation},
      {"right", describe(right)},
      {"message", json::fixUTF8(("'" + op->getName().getStringRef() + "'" +
                                 place + " " + message)
                                    .str())}});
  return success();
}

LogicalResult Shapes::unify(Operation *op, Shape &shape,
                            ArrayRef<AffineExpr> other) {
  for (auto [size, otherSize] : llvm::zip_equal(shape, other)) {
    if (failed(check(op, size, "==", otherSize, "needs equal sizes")))
      return failure();
    // Prefer a constant, then the earliest symbol.
    auto rank = [](AffineExpr expr) -> int64_t {
      auto symbol = dyn_cast<AffineSymbolExpr>(expr);
      return isa<AffineConstantExpr>(expr) ? -1
             : symbol                      ? int64_t(symbol.getPosition())
                                           : INT64_MAX;
    };
    AffineExpr kept = canonical(size), dropped = canonical(otherSize);
    if (rank(dropped) < rank(kept))
      std::swap(kept, dropped);
    if (kept != dropped && isa<AffineSymbolExpr>(dropped))
      aliases[dropped] = kept;
    size = kept;
  }
  return success();
}

/// Records the shape of `tensor`, which must agree with its type.
LogicalResult Shapes::define(Value tensor, Shape shape) {
  Shape declared = shape;
  for (auto [size, stated] :
       llvm::zip_equal(declared, cast<TensorType>(tensor.getType()).getShape()))
    if (ShapedType::isStatic(stated))
      size = constant(stated);
  if (failed(unify(tensor.getDefiningOp(), shape, declared)))
    return failure();
  shapes[tensor] = shape;
  return success();
}

FailureOr<Shape> Shapes::sizesOf(Operation *op,
                                 ArrayRef<OpFoldResult> indices) {
  for (OpFoldResult index : indices)
    for (AffineExpr condition : conditions.lookup(dyn_cast<Value>(index)))
      if (failed(
              check(op, constant(0), "<=", condition,
                    "has a size or an offset that takes a negative number as "
                    "unsigned or divides one, divides by less than 1, or needs "
                    "more than 32 bits")))
        return failure();
  Shape shape = llvm::map_to_vector<4>(
      indices, [&](OpFoldResult i) { return sizeOf(i); });
  if (llvm::is_contained(shape, AffineExpr()))
    return op->emitOpError()
           << "needs sizes that follow from those of the arguments and from "
              "integer arguments, by +, -, *, /, %, min, max and select, in at "
              "most "
           << kMaxSizeTerms << " terms";
  return shape;
}

/// Records the value of an integer op, if it is a size.
void Shapes::inferSize(Operation *op) {
  if (op->getNumResults() != 1 || !op->getResult(0).getType().isIntOrIndex())
    return;
  if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    Shape shape = of(dim.getSource());
    std::optional<int64_t> which = dim.getConstantIndex();
    if (which && uint64_t(*which) < shape.size())
      sizes[dim] = shape[*which];
    return;
  }
  Shape in;
  SetVector<AffineExpr> needed;
  for (Value operand : op->getOperands()) {
    bool isUsable =
        operand.getType().isIntOrIndex() &&
        (bitWidth(operand.getType()) >= 32 ||
         (isa<arith::SelectOp>(op) && operand.getDefiningOp<arith::CmpIOp>()));
    in.push_back(isUsable ? sizeOf(operand) : nullptr);
    if (!in.back())
      return;
    needed.insert_range(conditions.lookup(operand));
  }
  AffineExpr size = expressSize(*this, op, in, needed);
  int terms = 0;
  if (size && !size.walk([&](AffineExpr) {
                     return ++terms > kMaxSizeTerms ? WalkResult::interrupt()
                                                    : WalkResult::advance();
                   })
                   .wasInterrupted()) {
    sizes[op->getResult(0)] = size;
    conditions[op->getResult(0)] = std::move(needed);
  }
}

/// Whether `op` makes a tensor, inside control flow, one element at a time.
static bool staysElementwise(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return !structured.hasIndexSemantics() &&
           structured.getNumReductionLoops() == 0 &&
           llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
             return !isTensor(operand.get()) ||
                    structured.getMatchingIndexingMap(&operand).isIdentity();
           });
  return isLifted(op) || op->hasTrait<OpTrait::IsTerminator>() ||
         isa<tensor::EmptyOp, tensor::SplatOp, tensor::CastOp, ub::PoisonOp>(
             op);
}

LogicalResult Shapes::inferElementwise(Operation *root) {
  std::optional<Shape> common;
  auto meet = [&](Operation *op, Shape shape) -> LogicalResult {
    if (common && common->size() != shape.size())
      return op->emitOpError("mixes ranks; the tensors in one loop or branch "
                             "must all have one shape");
    if (common)
      return unify(op, *common, shape);
    common = shape;
    return success();
  };
  for (Value used : valuesUsedBy(root, /*includeOperands=*/true))
    if (isTensor(used) && !used.getDefiningOp<ub::PoisonOp>() &&
        failed(meet(root, of(used))))
      return failure();

  SmallVector<Value> tensors;
  WalkResult walk = root->walk<WalkOrder::PreOrder>([&](Operation *op)
                                                        -> WalkResult {
    if (isa<tensor::DimOp>(op) && common)
      shapes.try_emplace(op->getOperand(0), *common);
    inferSize(op);
    if (auto extract = dyn_cast<tensor::ExtractOp>(op);
        extract &&
        root->isAncestor(extract.getTensor().getParentRegion()->getParentOp()))
      return op->emitOpError("cannot read a tensor that is made in a loop or "
                             "a branch");
    if (!isa<tensor::ExtractOp, tensor::DimOp, tensor::RankOp>(op) &&
        !staysElementwise(op))
      return op->emitOpError("is not elementwise, so it is not supported in a "
                             "loop or a branch on tensors");
    llvm::append_range(tensors,
                       llvm::make_filter_range(op->getResults(), isTensor));
    if (!isa<tensor::EmptyOp, tensor::SplatOp>(op))
      return success();
    FailureOr<Shape> shape = sizesOf(
        op,
        getMixedValues(cast<TensorType>(op->getResultTypes()[0]).getShape(),
                       op->getOperands().drop_front(isa<tensor::SplatOp>(op)),
                       context));
    return failure(failed(shape) || failed(meet(op, *shape)));
  });
  if (walk.wasInterrupted())
    return failure();
  for (Value tensor : tensors) {
    if (!common ||
        int64_t(common->size()) != cast<TensorType>(tensor.getType()).getRank())
      return root->emitOpError("needs all its tensors to have one shape");
    if (failed(define(tensor, *common)))
      return failure();
  }
  return success();
}

/// 1 or 0.
static AffineExpr isNonZero(AffineExpr n) { return (n * n).ceilDiv(n * n + 1); }

/// The least and greatest values of an index over loops with these trip counts;
/// null if it is not affine.
static std::pair<AffineExpr, AffineExpr> rangeOf(AffineExpr index,
                                                 ArrayRef<AffineExpr> counts) {
  AffineExpr zero = getAffineConstantExpr(0, index.getContext());
  if (auto dim = dyn_cast<AffineDimExpr>(index))
    return {zero, counts[dim.getPosition()] - 1};
  auto binary = dyn_cast<AffineBinaryOpExpr>(index);
  if (!binary)
    return {index, index};
  auto [low, high] = rangeOf(binary.getLHS(), counts);
  auto [otherLow, otherHigh] = rangeOf(binary.getRHS(), counts);
  auto factor = dyn_cast<AffineConstantExpr>(binary.getRHS());
  if (!low || !otherLow)
    return {};
  if (index.getKind() == AffineExprKind::Add)
    return {low + otherLow, high + otherHigh};
  if (!factor ||
      (factor.getValue() < 1 && index.getKind() != AffineExprKind::Mul))
    return {};
  if (index.getKind() == AffineExprKind::Mod) {
    // A range that passes a multiple of the modulus takes every remainder.
    AffineExpr wraps = isNonZero(high.floorDiv(factor) - low.floorDiv(factor));
    return {low % factor * (1 - wraps),
            high % factor * (1 - wraps) + (factor - 1) * wraps};
  }
  if (factor.getValue() < 0)
    std::swap(low, high);
  if (index.getKind() == AffineExprKind::Mul)
    return {low * factor, high * factor};
  if (index.getKind() == AffineExprKind::FloorDiv)
    return {low.floorDiv(factor), high.floorDiv(factor)};
  return {low.ceilDiv(factor), high.ceilDiv(factor)};
}

LogicalResult Shapes::inferLinalg(linalg::LinalgOp op) {
  if (!op.hasPureTensorSemantics())
    return op->emitOpError("must work on tensors in a tensor function");
  Shape counts(op.getNumLoops());
  for (OpOperand &operand : op->getOpOperands())
    for (auto [expr, size] :
         llvm::zip_equal(op.getMatchingIndexingMap(&operand).getResults(),
                         of(operand.get())))
      if (auto dim = dyn_cast<AffineDimExpr>(expr)) {
        AffineExpr &count = counts[dim.getPosition()];
        Shape merged = {count ? count : size};
        if (failed(unify(op, merged, size)))
          return failure();
        count = merged.front();
      }
  loops[op] = counts;

  // An empty loop reads nothing, which the factor `runs` accounts for.
  AffineExpr runs = isNonZero(product(counts));
  for (OpOperand &operand : op->getOpOperands())
    for (auto [expr, size] :
         llvm::zip_equal(op.getMatchingIndexingMap(&operand).getResults(),
                         of(operand.get()))) {
      if (isa<AffineDimExpr>(expr))
        continue;
      auto [least, greatest] = rangeOf(expr, counts);
      if (!least)
        return op->emitOpError(
            "needs indexing maps that divide only by positive constants");
      if (failed(check(op, constant(0), "<=", least * runs,
                       "reads before the start of an operand")) ||
          failed(check(op, (greatest + 1) * runs, "<=", size,
                       "reads past the end of an operand")))
        return failure();
    }

  for (OpOperand &init : op.getDpsInitsMutable()) {
    AffineMap map = op.getMatchingIndexingMap(&init);
    bool coversParallelLoops =
        map.isProjectedPermutation() &&
        map.getNumResults() == op.getNumParallelLoops() &&
        llvm::all_of(llvm::seq(map.getNumResults()), [&](unsigned i) {
          return op.getIteratorTypesArray()[map.getDimPosition(i)] ==
                 utils::IteratorType::parallel;
        });
    if (!coversParallelLoops)
      return op->emitOpError("must index each output by exactly its parallel "
                             "loops");
    if (failed(define(op.getTiedOpResult(&init), of(init.get()))))
      return failure();
  }
  return success();
}

LogicalResult Shapes::checkSlice(OffsetSizeAndStrideOpInterface op,
                                 Value whole) {
  FailureOr<Shape> offsets = sizesOf(op, op.getMixedOffsets());
  if (failed(offsets))
    return failure();
  FailureOr<Shape> steps = sizesOf(op, op.getMixedStrides());
  if (failed(steps))
    return failure();
  for (auto [offset, size, step, bound] :
       llvm::zip_equal(*offsets, op.getMixedSizes(), *steps, of(whole)))
    if (failed(check(op, constant(0), "<=", offset, "has a negative offset")) ||
        failed(check(op, constant(1), "<=", step, "needs a positive stride")) ||
        failed(check(op, offset + (sizeOf(size) - 1) * step + 1, "<=", bound,
                     "reaches past the end of its tensor")))
      return failure();
  return success();
}

LogicalResult Shapes::checkAssertion(Operation *op, Value condition,
                                     StringRef text) {
  auto test = condition.getDefiningOp<arith::CmpIOp>();
  if (!test || !sizeOf(condition))
    return op->emitOpError("is supported only to compare sizes");
  if (failed(sizesOf(op, {condition})))
    return failure();
  std::string message = ("fails: " + text).str();
  // So that the error shows the two sizes.
  if (test.getPredicate() == arith::CmpIPredicate::eq)
    return check(op, sizeOf(test.getLhs()), "==", sizeOf(test.getRhs()),
                 message);
  return check(op, sizeOf(condition), "==", constant(1), message);
}

/// The sizes of a slice, without the dimensions that it drops.
static Shape keptSizes(Shape sizes, const llvm::SmallBitVector &dropped) {
  for (int dim = sizes.size() - 1; dim >= 0; --dim)
    if (dropped[dim])
      sizes.erase(sizes.begin() + dim);
  return sizes;
}

LogicalResult Shapes::inferOp(Operation *op) {
  Value result = op->getNumResults() == 1 ? op->getResult(0) : Value();
  auto defineFrom = [&](ArrayRef<OpFoldResult> indices) -> LogicalResult {
    FailureOr<Shape> shape = sizesOf(op, indices);
    return failure(failed(shape) || failed(define(result, *shape)));
  };
  auto defineFromType = [&](ValueRange dynamicSizes) {
    return defineFrom(getMixedValues(
        cast<TensorType>(result.getType()).getShape(), dynamicSizes, context));
  };
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return inferLinalg(structured);
  if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
    SetVector<Value> terms;
    terms.insert(assertion.getArg());
    for (size_t i = 0; i < terms.size(); ++i)
      if (auto both = terms[i].getDefiningOp<arith::AndIOp>())
        terms.insert_range(both.getOperands());
      else if (!matchPattern(terms[i], m_One()) &&
               failed(checkAssertion(op, terms[i], assertion.getMsg())))
        return failure();
    return success();
  }
  if (isLifted(op))
    return inferElementwise(op);

  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case<tensor::DimOp, tensor::RankOp, tensor::ExtractOp>([&](auto) {
        inferSize(op);
        return success();
      })
      .Case<arith::ConstantOp, tensor::FromElementsOp>(
          [&](auto) { return defineFromType({}); })
      // Structuring branches makes these, for values that one path leaves
      // unset.
      .Case([&](ub::PoisonOp) {
        return define(result, llvm::map_to_vector<4>(
                                  cast<TensorType>(result.getType()).getShape(),
                                  [&](int64_t size) {
                                    return constant(std::max<int64_t>(size, 0));
                                  }));
      })
      .Case<tensor::EmptyOp, tensor::GenerateOp>(
          [&](auto) { return defineFromType(op->getOperands()); })
      .Case([&](tensor::SplatOp op) {
        return defineFromType(op.getDynamicSizes());
      })
      .Case<tensor::CastOp, tensor::BitcastOp>(
          [&](auto op) { return define(result, of(op.getSource())); })
      .Case(
          [&](tensor::InsertOp op) { return define(result, of(op.getDest())); })
      .Case([&](tensor::CollapseShapeOp op) {
        Shape source = of(op.getSrc()), shape;
        for (const ReassociationIndices &group : op.getReassociationIndices())
          shape.push_back(
              product(ArrayRef(source).slice(group.front(), group.size())));
        return define(result, shape);
      })
      .Case([&](tensor::ExpandShapeOp op) -> LogicalResult {
        if (failed(defineFrom(op.getMixedOutputShape())))
          return failure();
        Shape source = of(op.getSrc()), shape = of(result);
        for (auto [size, group] :
             llvm::zip(source, op.getReassociationIndices()))
          if (failed(check(
                  op, size, "==",
                  product(ArrayRef(shape).slice(group.front(), group.size())),
                  "needs a size that its output shape multiplies to")))
            return failure();
        return success();
      })
      .Case([&](tensor::ExtractSliceOp op) -> LogicalResult {
        FailureOr<Shape> shape = sizesOf(op, op.getMixedSizes());
        return failure(
            failed(shape) || failed(checkSlice(op, op.getSource())) ||
            failed(define(result, keptSizes(*shape, op.getDroppedDims()))));
      })
      .Case([&](tensor::InsertSliceOp op) -> LogicalResult {
        FailureOr<Shape> shape = sizesOf(op, op.getMixedSizes());
        Shape source = of(op.getSource());
        return failure(
            failed(shape) || failed(checkSlice(op, op.getDest())) ||
            failed(unify(op, source, keptSizes(*shape, op.getDroppedDims()))) ||
            failed(define(result, of(op.getDest()))));
      })
      .Default([](Operation *op) {
        return op->emitOpError("is not supported in a tensor function");
      });
}

LogicalResult Shapes::infer(func::FuncOp function) {
  context = function.getContext();
  auto newSymbol = [&](Symbol symbol) {
    allSymbols.push_back(symbol);
    return getAffineSymbolExpr(allSymbols.size() - 1, context);
  };
  for (BlockArgument argument : function.getArguments()) {
    unsigned number = argument.getArgNumber();
    if (argument.getType().isIntOrIndex())
      sizes[argument] = newSymbol({number, std::nullopt});
    // The device computes sizes in 32 bits, and the host in full.
    if (argument.getType().isInteger(64))
      conditions[argument].insert_range(
          std::array{sizes[argument] - INT32_MIN, INT32_MAX - sizes[argument]});
    if (auto type = dyn_cast<TensorType>(argument.getType()))
      for (auto [dim, size] : llvm::enumerate(type.getShape()))
        shapes[argument].push_back(
            type.isDynamicDim(dim) ? newSymbol({number, dim}) : constant(size));
  }
  for (Operation &op : function.front().without_terminator())
    if (failed(inferOp(&op)))
      return failure();
  return success();
}

} // namespace mlir::spirv_ext
