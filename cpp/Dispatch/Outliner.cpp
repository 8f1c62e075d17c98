#include "Dispatch/Outliner.h"

#include "Analysis/Contraction.h"
#include "Dispatch/Reads.h"
#include "Shapes/ShapeNotes.h"
#include "Support/Explain.h"
#include "llvm/Support/ScopedPrinter.h"

#include <set>

namespace mlir::spirv_ext {

namespace {
/// Copies the ops of a group into a function, which gains arguments as it goes.
class Copier {
public:
  Copier(func::FuncOp function, Shapes &shapes)
      : function(function), body(function.addEntryBlock()),
        b(ImplicitLocOpBuilder::atBlockEnd(function.getLoc(), body)),
        shapes(shapes) {}

  SmallVector<Outliner::Input> copy(const Group &group) {
    for (Operation *op : llvm::reverse(group.ops))
      copy(op, group);
    func::ReturnOp::create(
        b, llvm::map_to_vector(group.outputs,
                               [&](Value output) { return read(output); }));
    noteShapes(function, llvm::map_to_vector(inputs, [](Outliner::Input input) {
                 return input.value;
               }));
    // Only now, since the notes may have added symbols as arguments.
    function.setType(b.getFunctionType(
        body->getArgumentTypes(), body->getTerminator()->getOperandTypes()));
    if (group.isInPlace)
      function->setAttr(kInPlaceNote, b.getUnitAttr());
    return inputs;
  }

private:
  Value addArgument(Outliner::Input input, Type type) {
    inputs.push_back(input);
    return body->addArgument(type, b.getLoc());
  }

  BlockArgument argumentFor(AffineExpr symbol) {
    Value &argument = symbols[symbol];
    if (!argument)
      argument = addArgument({symbol, nullptr}, b.getIndexType());
    return cast<BlockArgument>(argument);
  }

  Value size(AffineExpr size) {
    return createSize(b, size,
                      [&](AffineExpr symbol) { return argumentFor(symbol); });
  }

  Attribute note(Shape shape) {
    DenseMap<AffineExpr, AffineExpr> renamed;
    for (AffineExpr &size : shape) {
      for (AffineExpr symbol : symbolsOf(size))
        renamed[symbol] =
            b.getAffineSymbolExpr(argumentFor(symbol).getArgNumber());
      size = size.replace(renamed);
    }
    return AffineMapAttr::get(
        AffineMap::get(0, inputs.size(), shape, b.getContext()));
  }

  void noteShapes(Operation *op, ArrayRef<Value> originals) {
    if (llvm::any_of(originals, [](Value value) {
          return value && isTensor(value) &&
                 !cast<TensorType>(value.getType()).hasStaticShape();
        }))
      op->setAttr(
          kShapesNote,
          b.getArrayAttr(llvm::map_to_vector(originals, [&](Value value) {
            return note(value ? shapes.of(value) : Shape());
          })));
  }

  /// The value in the new function.
  Value read(Value value) {
    if (Value known = mapping.lookupOrNull(value))
      return known;
    Type type = value.getType();
    Value given;
    if (shapes.isFromHost(value)) {
      given = size(shapes.sizeOf(value));
      if (!type.isIndex())
        given = arith::IndexCastOp::create(b, type, given);
    } else if (isTensor(value) || isFunctionArgument(value)) {
      given = addArgument({nullptr, value}, type);
    } else {
      given = tensor::ExtractOp::create(
          b, addArgument({nullptr, value}, RankedTensorType::get({}, type)),
          ValueRange());
    }
    mapping.map(value, given);
    return given;
  }

  Value placeholder(Value value) {
    Operation *poison = ub::PoisonOp::create(b, value.getType());
    noteShapes(poison, value);
    return poison->getResult(0);
  }

  void copy(Operation *op, const Group &group) {
    b.setLoc(op->getLoc());
    IRMapping local;
    SmallVector<Value> operands;
    for (OpOperand &operand : op->getOpOperands()) {
      bool isDestination =
          group.isInPlace && op == group.ops.front() &&
          llvm::any_of(destinationsOf(op),
                       [&](OpOperand &other) { return &other == &operand; });
      operands.push_back(isSizeOperand(operand, shapes)
                             ? size(shapes.sizeOf(operand.get()))
                         : isDestination || !needsElements(operand)
                             ? placeholder(operand.get())
                             : read(operand.get()));
    }
    for (OpOperand *operand : outerOperands(op))
      if (operand->getOwner() != op && !isa<tensor::DimOp>(operand->getOwner()))
        local.map(operand->get(), read(operand->get()));
    SmallVector<std::pair<Operation *, Value>> measures;
    op->walk([&](tensor::DimOp dim) {
      measures.push_back(
          {dim, size(shapes.of(dim.getSource())[*dim.getConstantIndex()])});
    });

    Operation *copied = b.clone(*op, local);
    copied->setOperands(operands);
    for (auto [dim, measure] : measures) {
      local.lookup(dim)->replaceAllUsesWith(ValueRange(measure));
      local.lookup(dim)->erase();
    }
    mapping.map(op->getResults(), copied->getResults());
    noteShapes(copied, SmallVector<Value>(op->getResults()));
    if (auto structured = dyn_cast<linalg::LinalgOp>(op))
      copied->setAttr(kLoopsNote, note(shapes.loopsOf(structured)));
    if (group.perRow.contains(op))
      copied->setAttr(kPerRowNote, b.getUnitAttr());
    if (group.perBlock.contains(op))
      copied->setAttr(kPerBlockNote, b.getUnitAttr());
  }

  func::FuncOp function;
  Block *body;
  ImplicitLocOpBuilder b;
  Shapes &shapes;
  SmallVector<Outliner::Input> inputs;
  IRMapping mapping;
  DenseMap<AffineExpr, Value> symbols;
};
} // namespace

/// A `linalg.generic` goes by what its body does.
static StringRef nameOf(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return op->getName().stripDialect();
  if (op->hasAttr(kTiledNote) || op->hasAttr(kFastProductNote))
    return "product";
  auto body = llvm::make_pointer_range(generic.getBody()->without_terminator());
  if (body.empty())
    return "copy";
  if (Operation *last = *std::prev(body.end()); isReduction(op))
    return isa<arith::AddFOp, arith::AddIOp>(last) ? "sum" : "reduce";
  return nameOf(*llvm::max_element(
      body, [](Operation *a, Operation *b) { return costOf(a) < costOf(b); }));
}

/// The last of the ops that do the most work.
static StringRef mainOpOf(const Group &group) {
  auto weight = [](Operation *op) {
    return std::tuple(isReduction(op) || isa<AttentionOp>(op),
                      op->getNumResults() && isTensor(op->getResult(0)),
                      !isView(op), costOf(op));
  };
  auto main = llvm::max_element(group.ops, [&](Operation *a, Operation *b) {
    return weight(a) < weight(b);
  });
  return group.ops.empty() ? "copy" : nameOf(*main);
}

func::FuncOp Outliner::share(OwningOpRef<func::FuncOp> function,
                             const Group &group) {
  using Equivalence = OperationEquivalence;
  llvm::hash_code hash = hash_value(function->getFunctionType());
  function->getBody().walk([&](Operation *op) {
    hash = llvm::hash_combine(
        hash, Equivalence::computeHash(op, Equivalence::ignoreHashValue,
                                       Equivalence::ignoreHashValue,
                                       Equivalence::IgnoreLocations));
  });
  for (func::FuncOp other : made[hash])
    if (other->getDiscardableAttrDictionary() ==
            (*function)->getDiscardableAttrDictionary() &&
        Equivalence::isRegionEquivalentTo(&other.getBody(),
                                          &function->getBody(),
                                          Equivalence::IgnoreLocations))
      return other;
  function->setName((source.getName() + "_" + mainOpOf(group)).str());
  function->setPrivate();
  symbols.insert(*function, source->getIterator());
  return made[hash].emplace_back(function.release());
}

static void explainDispatch(StringRef name, const Group &group) {
  SetVector<std::string, SmallVector<std::string, 0>, std::set<std::string>>
      fused;
  for (Operation *op : llvm::reverse(group.ops))
    if (llvm::any_of(op->getResults(), isTensor) && !isReshape(op) &&
        !isa<tensor::EmptyOp, arith::ConstantOp>(op))
      fused.insert(nameAndLine(op));
  Value first = group.outputs.front();
  explain(first.getLoc(), "dispatch",
          "dispatch '" + name + "' stores " + llvm::to_string(first.getType()) +
              ", since " +
              (group.reason.empty() ? "it is needed in memory" : group.reason) +
              (fused.empty() ? "" : "; it computes ") +
              llvm::join(fused, ", "));
}

FailureOr<Outliner::Call> Outliner::outline(const Group &group) {
  Builder b(source);
  OwningOpRef<func::FuncOp> function = func::FuncOp::create(
      group.outputs.front().getLoc(), "", b.getFunctionType({}, {}));
  SmallVector<Input> inputs = Copier(*function, shapes).copy(group);
  WalkResult walk = function->walk([&](Operation *op) -> WalkResult {
    if (isWideIndex(op))
      return op->emitOpError("does not fit the 32 bits of 'index'; use i64");
    if (auto assertion = dyn_cast<cf::AssertOp>(op))
      op->setAttr(kNumberNote, b.getI32IntegerAttr(reportNumber(
                                   messages, messageOf(assertion))));
    return success();
  });
  if (walk.wasInterrupted())
    return failure();
  Call call{share(std::move(function), group), inputs};
  if (isExplaining(b.getContext()))
    explainDispatch(call.callee.getName(), group);
  return call;
}

} // namespace mlir::spirv_ext
