// The shapes that each kind of op needs and gives.

#include "Shapes/Shapes.h"
#include "Support/Holds.h"
#include "Support/Limits.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::spirv_ext {

/// As docs/calling-convention.md promises a host.
constexpr int kMaxHostNesting = 64;

static bool worksOnTensors(Operation *op) {
  return !isa<tensor::ExtractOp, tensor::DimOp>(op) &&
         (llvm::any_of(op->getOperands(), isTensor) ||
          llvm::any_of(op->getResults(), isTensor) || isa<RunOp>(op));
}

static LogicalResult checkKind(Operation *op) {
  if (auto dim = dyn_cast<tensor::DimOp>(op);
      dim && uint64_t(dim.getConstantIndex().value_or(-1)) >=
                 uint64_t(dim.getSource().getType().getRank()))
    return op->emitOpError("needs one of its tensor's dimensions");
  if (op->hasTrait<OpTrait::IsTerminator>() || op->getNumRegions() != 0 ||
      isa<cf::AssertOp, RunOp>(op) || op->getParentOfType<UpdateOp>())
    return success();
  // Kernels repeat ops and drop them, so they must be pure.
  if (!isMemoryEffectFree(op) ||
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<BaseMemRefType>) ||
      isa_and_present<gpu::GPUDialect>(op->getDialect()))
    return op->emitOpError("is not supported in a tensor function; write it "
                           "with linalg, tensor and scf ops, or in a gpu.func");
  return success();
}

/// The body of a tensor op, which is for scalars.
static LogicalResult checkBody(Operation *root) {
  WalkResult walk = root->walk([&](Operation *op) -> WalkResult {
    if (op != root && worksOnTensors(op))
      return op->emitOpError(
          "is not supported on tensors in the body of another tensor op");
    return success();
  });
  return failure(walk.wasInterrupted());
}

/// Whether `op`, in the loop or branch `root`, can run on one element at a
/// time.
static bool staysElementwise(Operation *op, Operation *root) {
  if (auto extract = dyn_cast<tensor::ExtractOp>(op))
    return !root->isAncestor(
        extract.getTensor().getParentRegion()->getParentOp());
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return !structured.hasIndexSemantics() && !isReduction(op) &&
           llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
             return !isTensor(operand.get()) ||
                    structured.getMatchingIndexingMap(&operand).isIdentity();
           });
  return !worksOnTensors(op) || isControlFlow(op) ||
         op->hasTrait<OpTrait::Scalarizable>() ||
         op->hasTrait<OpTrait::IsTerminator>() ||
         isa<tensor::EmptyOp, tensor::SplatOp, tensor::CastOp, ub::PoisonOp>(
             op);
}

/// The sizes of a slice, without the dimensions that it drops.
static Shape keptSizes(Shape sizes, const llvm::SmallBitVector &dropped) {
  for (int dim = sizes.size() - 1; dim >= 0; --dim)
    if (dropped[dim])
      sizes.erase(sizes.begin() + dim);
  return sizes;
}

static SmallVector<OpFoldResult> statedSizes(Operation *op) {
  return getMixedValues(
      cast<TensorType>(op->getResultTypes()[0]).getShape(),
      isa<tensor::FromElementsOp>(op)
          ? ValueRange()
          : op->getOperands().drop_front(isa<tensor::SplatOp>(op)),
      op->getContext());
}

namespace {
class Inference {
public:
  explicit Inference(Shapes &shapes) : shapes(shapes), graph(shapes.graph) {}

  LogicalResult inferBlock(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block.without_terminator()))
      if (failed(inferOp(&op)))
        return failure();
    return success();
  }

private:
  LogicalResult atMost(Operation *op, AffineExpr left, AffineExpr right,
                       StringRef message) {
    return shapes.check(op, left, "<=", right, message);
  }
  AffineExpr plus(AffineExpr size, int64_t number) {
    return graph.add(size, graph.constant(number));
  }
  AffineExpr isPositive(AffineExpr size) {
    return graph.less(graph.constant(0), size);
  }

  void keepShapes(ValueRange results, ValueRange dests) {
    for (auto [result, dest] : llvm::zip_equal(results, dests))
      shapes.shapes[result] = shapes.of(dest);
  }

  LogicalResult inferElementwise(Operation *op) {
    std::optional<Shape> common;
    for (Value operand : llvm::make_filter_range(op->getOperands(), isTensor))
      if (!common)
        common = shapes.of(operand);
      else if (failed(shapes.unify(op, *common, shapes.of(operand))))
        return failure();
    for (Value result : op->getResults())
      if (failed(shapes.define(result, *common)))
        return failure();
    return success();
  }

  /// The one shape of all tensors in a loop or branch, if it can be part of a
  /// kernel.
  std::optional<Shape> shapeIfElementwise(Operation *root) {
    SmallVector<Value> tensors;
    int nestedFlow = 0;
    WalkResult walk = root->walk([&](Operation *op) {
      nestedFlow += op != root && isControlFlow(op) && worksOnTensors(op);
      llvm::append_range(tensors,
                         llvm::make_filter_range(op->getResults(), isTensor));
      return staysElementwise(op, root) && !isa<cf::AssertOp>(op)
                 ? WalkResult::advance()
                 : WalkResult::interrupt();
    });
    if (walk.wasInterrupted())
      return std::nullopt;

    // All that flows into the only tensor of a loop has to agree in any case.
    auto loop = dyn_cast<scf::ForOp>(root);
    bool mustAgree =
        loop && nestedFlow == 0 &&
        llvm::count_if(root->getResults(), isTensor) == 1 &&
        llvm::any_of(loop.getRegionIterArgs(), [](Value carried) {
          return isTensor(carried) &&
                 llvm::any_of(carried.getUsers(), [](Operation *user) {
                   return user->hasTrait<OpTrait::Scalarizable>();
                 });
        });
    std::optional<Shape> common;
    for (Value used : valuesUsedBy(root, /*includeOperands=*/true)) {
      if (!isTensor(used) || used.getDefiningOp<ub::PoisonOp>())
        continue;
      Shape shape = shapes.of(used);
      if (!common)
        common = shape;
      if (shape.size() != common->size())
        return std::nullopt;
      for (auto [size, other] : llvm::zip_equal(*common, shape))
        if (size != other &&
            (!mustAgree || constantOf(size) || constantOf(other) ||
             failed(shapes.unify(root, size, other))))
          return std::nullopt;
    }
    if (!common)
      return std::nullopt;

    auto agrees = [&](Value tensor) {
      ArrayRef<int64_t> stated = cast<TensorType>(tensor.getType()).getShape();
      if (stated.size() != common->size())
        return false;
      Operation *maker = tensor.getDefiningOp();
      auto operand =
          maker->getOperands().drop_front(isa<tensor::SplatOp>(maker)).begin();
      return llvm::all_of(llvm::seq(stated.size()), [&](size_t dim) {
        if (ShapedType::isStatic(stated[dim]))
          return (*common)[dim] == stated[dim];
        if (!isa<tensor::EmptyOp, tensor::SplatOp>(maker))
          return true;
        Value size = *operand++;
        auto measure = size.getDefiningOp<tensor::DimOp>();
        return shapes.sizeOf(size) == (*common)[dim] ||
               (measure && measure.getConstantIndex() == int64_t(dim) &&
                root->isAncestor(
                    measure.getSource().getParentRegion()->getParentOp()));
      });
    };
    return llvm::all_of(tensors, agrees) ? common : std::nullopt;
  }

  LogicalResult inferControlFlow(Operation *root) {
    if (!holds(root, worksOnTensors))
      return keepAssertions(root);
    std::optional<Shape> common = shapeIfElementwise(root);
    if (!common)
      return inferOnHost(root);
    WalkResult walk = root->walk([&](Operation *op) -> WalkResult {
      if (auto dim = dyn_cast<tensor::DimOp>(op))
        shapes.shapes.try_emplace(dim.getSource(), *common);
      return isa<linalg::LinalgOp>(op) ? checkBody(op) : success();
    });
    for (Value result : llvm::make_filter_range(root->getResults(), isTensor))
      shapes.shapes[result] = *common;
    return failure(walk.wasInterrupted());
  }

  LogicalResult inferOnHost(Operation *op) {
    if (depth == kMaxHostNesting)
      return op->emitOpError() << "is inside " << kMaxHostNesting
                               << " other loops and branches on tensors";
    shapes.hostOps.insert(op);
    if (auto branch = dyn_cast<scf::IfOp>(op);
        branch && failed(shapes.require(op, branch.getCondition())))
      return failure();
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      FailureOr<Shape> bounds = shapes.require(
          op, {loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
      if (failed(bounds) || failed(atMost(op, graph.constant(1), bounds->back(),
                                          "needs a positive step")))
        return failure();
      for (AffineExpr bound : *bounds)
        if (loop.getUnsignedCmp() &&
            failed(atMost(op, graph.constant(0), bound,
                          "needs bounds without their top bit set")))
          return failure();
      shapes.introduce(loop.getInductionVar());
    }
    llvm::SaveAndRestore nested(depth, depth + 1);
    for (Region &region : op->getRegions())
      for (Block &block : region) {
        for (Value argument :
             llvm::make_filter_range(block.getArguments(), isTensor))
          shapes.introduce(argument);
        auto test = dyn_cast<scf::ConditionOp>(block.getTerminator());
        if (failed(inferBlock(block)) ||
            (test && failed(shapes.require(test, test.getCondition()))))
          return failure();
      }
    for (Value result : llvm::make_filter_range(op->getResults(), isTensor))
      shapes.introduce(result);
    return success();
  }

  /// Kernels are made for results, so an assertion needs one.
  static LogicalResult keepAssertions(Operation *op) {
    if (op->getNumResults() != 0 || !holdsAssertion(op))
      return success();
    ImplicitLocOpBuilder b(op->getLoc(), op);
    auto holder = tensor::GenerateOp::create(
        b, RankedTensorType::get({}, b.getI32Type()), ValueRange());
    b.createBlock(&holder.getBody());
    op->moveBefore(
        tensor::YieldOp::create(b, arith::ConstantIntOp::create(b, 0, 32)));
    return success();
  }

  LogicalResult inferAssertion(cf::AssertOp op) {
    if (!shapes.sizeOf(op.getArg()))
      return keepAssertions(op);
    std::string message = ("fails: " + op.getMsg()).str();
    SetVector<Value> terms;
    terms.insert(op.getArg());
    for (size_t i = 0; i < terms.size(); ++i) {
      if (auto both = terms[i].getDefiningOp<arith::AndIOp>();
          both && !shapes.isReadBack(both)) {
        terms.insert_range(both.getOperands());
        continue;
      }
      // So that the error shows the two sizes, and we know them to be equal.
      auto test = terms[i].getDefiningOp<arith::CmpIOp>();
      bool isEquation = test &&
                        test.getPredicate() == arith::CmpIPredicate::eq &&
                        !shapes.isReadBack(test);
      FailureOr<Shape> sides =
          isEquation
              ? shapes.require(op, {test.getLhs(), test.getRhs()})
              : shapes.require(op, {terms[i], Builder(op).getIndexAttr(1)});
      if (failed(sides) ||
          failed(shapes.unify(op, sides->front(), sides->back(), message)))
        return failure();
    }
    return success();
  }

  /// The least and greatest values of an index over loops with these trip
  /// counts; null if it is not affine.
  std::pair<AffineExpr, AffineExpr> extentOf(AffineExpr index,
                                             ArrayRef<AffineExpr> counts) {
    if (auto dim = dyn_cast<AffineDimExpr>(index))
      return {graph.constant(0), plus(counts[dim.getPosition()], -1)};
    if (std::optional<int64_t> number = constantOf(index))
      return {graph.constant(*number), graph.constant(*number)};
    auto binary = dyn_cast<AffineBinaryOpExpr>(index);
    if (!binary)
      return {};
    auto [low, high] = extentOf(binary.getLHS(), counts);
    auto [factor, otherHigh] = extentOf(binary.getRHS(), counts);
    AffineExprKind kind = index.getKind();
    if (!low || !factor)
      return {};
    if (kind == AffineExprKind::Add)
      return {graph.add(low, factor), graph.add(high, otherHigh)};
    std::optional<int64_t> known = constantOf(binary.getRHS());
    if (!known || (*known < 1 && kind != AffineExprKind::Mul))
      return {};
    if (*known < 0)
      std::swap(low, high);
    if (kind == AffineExprKind::Mul)
      return {graph.multiply(low, factor), graph.multiply(high, factor)};
    std::pair ends{graph.divide(kind, low, factor),
                   graph.divide(kind, high, factor)};
    if (kind != AffineExprKind::Mod)
      return ends;
    // A range that passes a multiple of the modulus takes every remainder.
    AffineExpr first = graph.divide(AffineExprKind::FloorDiv, low, factor);
    AffineExpr wraps =
        graph.less(first, graph.divide(AffineExprKind::FloorDiv, high, factor));
    return {graph.choose(wraps, graph.constant(0), ends.first),
            graph.choose(wraps, plus(factor, -1), ends.second)};
  }

  LogicalResult checkIndex(linalg::LinalgOp op, AffineExpr index,
                           AffineExpr size) {
    Shape counts = shapes.loopsOf(op);
    auto [least, greatest] = extentOf(index, counts);
    if (!least)
      return op->emitOpError(
          "needs indexing maps that divide only by positive constants");
    if (graph.rangeOf(least).low >= 0 && graph.less(greatest, size) == 1)
      return success();
    // An empty loop reads nothing.
    AffineExpr runs = isPositive(graph.multiply(counts));
    return failure(
        failed(atMost(op, graph.constant(0), graph.multiply(least, runs),
                      "reads before the start of an operand")) ||
        failed(atMost(op, graph.multiply(plus(greatest, 1), runs), size,
                      "reads past the end of an operand")));
  }

  LogicalResult inferLinalg(linalg::LinalgOp op) {
    if (!op.hasPureTensorSemantics())
      return op->emitOpError("must work on tensors in a tensor function");
    Shape counts(op.getNumLoops());
    SmallVector<std::pair<AffineExpr, AffineExpr>> others;
    for (OpOperand &operand : op->getOpOperands())
      for (auto [index, size] :
           llvm::zip_equal(op.getMatchingIndexingMap(&operand).getResults(),
                           shapes.of(operand.get()))) {
        auto dim = dyn_cast<AffineDimExpr>(index);
        if (!dim)
          others.push_back({index, size});
        else if (AffineExpr &count = counts[dim.getPosition()]; !count)
          count = size;
        else if (failed(shapes.unify(op, count, size)))
          return failure();
      }
    shapes.loops[op] = counts;
    for (auto [index, size] : others)
      if (failed(checkIndex(op, index, size)))
        return failure();

    SmallVector<unsigned> parallel;
    op.getParallelDims(parallel);
    for (OpOperand &init : op.getDpsInitsMutable()) {
      Shape shape = shapes.of(init.get());
      SmallVector<unsigned> covered;
      for (auto [index, size] : llvm::zip_equal(
               op.getMatchingIndexingMap(&init).getResults(), shape)) {
        auto dim = dyn_cast<AffineDimExpr>(index);
        if (index != 0)
          covered.push_back(dim ? dim.getPosition() : -1);
        if (failed(shapes.unify(op, size,
                                dim          ? counts[dim.getPosition()]
                                : index == 0 ? graph.constant(1)
                                             : size)))
          return failure();
      }
      llvm::sort(covered);
      if (covered != parallel)
        return op->emitOpError("must index each output by exactly its parallel "
                               "loops, and by zeros");
      if (failed(shapes.define(op.getTiedOpResult(&init), shape)))
        return failure();
    }
    for (unsigned loop : llvm::reverse(parallel))
      counts.erase(counts.begin() + loop);
    return atMost(op, graph.multiply(counts), graph.constant(kMaxElements),
                  "reduces in 2^31 steps or more");
  }

  /// Makes the device assert that an offset from data keeps its slice inside,
  /// and use 0 if it does not.
  LogicalResult guardOffset(OffsetSizeAndStrideOpInterface op, Value whole,
                            unsigned dim) {
    Operation *before = op->getPrevNode();
    ImplicitLocOpBuilder b(op.getLoc(), op);
    auto valueOf = [&](OpFoldResult index) {
      return getValueOrCreateConstantIndexOp(b, op.getLoc(), index);
    };
    OpOperand &offset = op->getOpOperand(op.getIndexOfDynamicOffset(dim));
    Value one = valueOf(b.getIndexAttr(1)), zero = valueOf(b.getIndexAttr(0));
    Value last =
        arith::SubIOp::create(b, valueOf(op.getMixedSizes()[dim]), one);
    last = arith::MulIOp::create(b, last, valueOf(op.getMixedStrides()[dim]));
    Value room =
        arith::SubIOp::create(b, tensor::DimOp::create(b, whole, dim), last);
    Value tested = offset.get();
    if (Operation *cast = tested.getDefiningOp();
        isa_and_present<arith::IndexCastOp, arith::IndexCastUIOp>(cast) &&
        cast->getOperand(0).getType().isInteger(64)) {
      tested = cast->getOperand(0);
      room = arith::IndexCastOp::create(b, tested.getType(), room);
    }
    Value isInside =
        arith::CmpIOp::create(b, arith::CmpIPredicate::ult, tested, room);
    offset.set(arith::SelectOp::create(b, isInside, offset.get(), zero));
    for (Operation *added = before ? before->getNextNode()
                                   : &op->getBlock()->front();
         added != op; added = added->getNextNode())
      shapes.inferSize(added);
    return keepAssertions(
        cf::AssertOp::create(b, isInside,
                             ("the offset of '" + op->getName().getStringRef() +
                              "' takes the slice out of its tensor")
                                 .str()));
  }

  /// Returns the shape of the slice.
  template <typename Op>
  FailureOr<Shape> inferSlice(Op op, Value whole) {
    FailureOr<Shape> sizes = shapes.require(op, op.getMixedSizes());
    if (failed(sizes))
      return failure();
    FailureOr<Shape> steps = shapes.require(op, op.getMixedStrides());
    if (failed(steps))
      return failure();
    for (auto [dim, index, size, step, bound] : llvm::enumerate(
             op.getMixedOffsets(), *sizes, *steps, shapes.of(whole))) {
      bool isFromData = !shapes.sizeOf(index);
      if (isFromData && failed(guardOffset(op, whole, dim)))
        return failure();
      FailureOr<AffineExpr> offset =
          isFromData ? graph.constant(0) : shapes.require(op, index);
      if (failed(offset))
        return failure();
      // A stride of 0 repeats an element.
      AffineExpr leastStep = graph.constant(isa<tensor::InsertSliceOp>(*op));
      AffineExpr end =
          plus(graph.add(*offset, graph.multiply(plus(size, -1), step)), 1);
      // Tiling for a count of threads leaves empty slices past the end.
      if (graph.less(bound, end) != 0)
        end = graph.multiply(end, isPositive(size));
      if (failed(atMost(op, graph.constant(0), *offset,
                        "has a negative offset")) ||
          failed(atMost(op, leastStep, step, "needs a positive stride")) ||
          failed(atMost(op, end, bound, "reaches past the end of its tensor")))
        return failure();
    }
    return keptSizes(*sizes, op.getDroppedDims());
  }

  LogicalResult inferOp(Operation *op) {
    if (isControlFlow(op))
      return inferControlFlow(op);
    if (failed(checkBody(op)))
      return failure();
    if (auto assertion = dyn_cast<cf::AssertOp>(op))
      return inferAssertion(assertion);
    if (!worksOnTensors(op)) {
      shapes.inferSize(op);
      return success();
    }
    if (auto structured = dyn_cast<linalg::LinalgOp>(op))
      return inferLinalg(structured);
    if (op->hasTrait<OpTrait::Scalarizable>())
      return inferElementwise(op);

    auto define = [&](FailureOr<Shape> shape) {
      return failure(failed(shape) ||
                     failed(shapes.define(op->getResult(0), *shape)));
    };
    auto sizeOfGroup = [&](const Shape &shape,
                           const ReassociationIndices &group) {
      return graph.multiply(ArrayRef(shape).slice(group.front(), group.size()));
    };
    return llvm::TypeSwitch<Operation *, LogicalResult>(op)
        .Case<tensor::EmptyOp, tensor::GenerateOp, tensor::SplatOp,
              tensor::FromElementsOp, arith::ConstantOp>(
            [&](auto) { return define(shapes.require(op, statedSizes(op))); })
        // Structuring branches makes these, for values that one path leaves
        // unset.
        .Case([&](ub::PoisonOp op) {
          return define(llvm::map_to_vector<4>(
              cast<TensorType>(op.getType()).getShape(), [&](int64_t size) {
                return graph.constant(std::max<int64_t>(size, 0));
              }));
        })
        .Case<tensor::CastOp, tensor::BitcastOp>(
            [&](auto op) { return define(shapes.of(op.getSource())); })
        .Case([&](tensor::InsertOp op) {
          return define(shapes.of(op.getDest()));
        })
        // Assertions ahead of it have related the sizes of its operands.
        .Case([&](AttentionOp op) {
          Shape shape = shapes.of(op.getQuery());
          shape.back() = shapes.of(op.getValue()).back();
          return failure(
              failed(define(shape)) ||
              failed(shapes.define(op.getLogSums(),
                                   Shape(ArrayRef(shape).drop_back()))));
        })
        .Case([&](RunOp op) -> LogicalResult {
          keepShapes(op.getResults(), op.getDests());
          SmallVector<OpFoldResult> indices = getAsOpFoldResult(op.getGrid());
          for (Value input : op.getInputs())
            if (input.getType().isIndex())
              indices.push_back(input);
          return shapes.require(op, indices);
        })
        .Case([&](UpdateOp op) -> LogicalResult {
          keepShapes(op.getResults(), op.getDests());
          FailureOr<AffineExpr> lanes = shapes.require(op, op.getLanes());
          return failure(failed(lanes) ||
                         failed(atMost(op, *lanes, graph.constant(kMaxElements),
                                       "changes 2^31 elements or more")));
        })
        .Case([&](tensor::CollapseShapeOp op) {
          Shape shape;
          for (const ReassociationIndices &group : op.getReassociationIndices())
            shape.push_back(sizeOfGroup(shapes.of(op.getSrc()), group));
          return define(shape);
        })
        .Case([&](tensor::ExpandShapeOp op) -> LogicalResult {
          if (failed(define(shapes.require(op, op.getMixedOutputShape()))))
            return failure();
          Shape source = shapes.of(op.getSrc());
          for (auto [size, group] :
               llvm::zip(source, op.getReassociationIndices()))
            if (failed(shapes.unify(
                    op, size, sizeOfGroup(shapes.of(op), group),
                    "needs a size that its output shape multiplies to")))
              return failure();
          // A tensor of one element may have a dynamic size.
          return source.empty()
                     ? shapes.check(op, graph.multiply(shapes.of(op)),
                                    "==", graph.constant(1),
                                    "needs one element")
                     : success();
        })
        .Case([&](tensor::ExtractSliceOp op) {
          return define(inferSlice(op, op.getSource()));
        })
        .Case([&](tensor::InsertSliceOp op) -> LogicalResult {
          FailureOr<Shape> slice = inferSlice(op, op.getDest());
          return failure(
              failed(slice) ||
              failed(shapes.unify(op, *slice, shapes.of(op.getSource()))) ||
              failed(define(shapes.of(op.getDest()))));
        })
        .Default([](Operation *op) {
          return op->emitOpError("is not supported in a tensor function; write "
                                 "it with linalg.generic or tensor.generate");
        });
  }

  Shapes &shapes;
  SizeGraph &graph;
  int depth = 0;
};
} // namespace

LogicalResult inferShapes(func::FuncOp function, Shapes &shapes) {
  if (function.front()
          .walk([](Operation *op) -> WalkResult { return checkKind(op); })
          .wasInterrupted())
    return failure();
  for (Value argument : function.getArguments())
    shapes.introduce(argument);
  return Inference(shapes).inferBlock(function.front());
}

} // namespace mlir::spirv_ext
