// Replaces each tensor function by the steps of its host. Every buffer that is
// changed or handed on is first copied; spirv-ext-plan-buffers knows better.

#include "Analysis/Contraction.h"
#include "Analysis/Reductions.h"
#include "Dispatch/Outliner.h"
#include "Support/Passes.h"
#include "llvm/ADT/ScopedHashTable.h"

#define DEBUG_TYPE "spirv-ext-form-dispatches"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_FORMDISPATCHES
#include "Support/Passes.h.inc"

static MemRefType flatType(Value value) {
  return MemRefType::get(ShapedType::kDynamic, getElementTypeOrSelf(value));
}

namespace {
class ProgramBuilder {
public:
  ProgramBuilder(func::FuncOp function, Shapes &shapes, Plan plan,
                 SymbolTable &symbols)
      : function(function), shapes(shapes), plan(std::move(plan)),
        outliner(function, shapes, symbols), b(function.getLoc(), function) {}

  LogicalResult run() {
    auto declared = function->getAttrOfType<TypeAttr>(kDeclaredNote);
    auto type = declared ? cast<FunctionType>(declared.getValue())
                         : function.getFunctionType();
    auto note = function->getAttrOfType<DenseI32ArrayAttr>(kChangedNote);
    ArrayRef<int32_t> changed = note ? note.asArrayRef() : ArrayRef<int32_t>();
    auto program = ProgramOp::create(
        b, function.getName(),
        b.getFunctionType(type.getInputs(),
                          type.getResults().drop_back(changed.size())));
    if (note)
      program->setAttr(kChangedNote, note);
    top = b.createBlock(&program.getSteps());
    Scope scope(sizes);
    for (Value argument : function.getArguments())
      addArgument(argument);
    emitBlock(function.front());

    ValueRange given = function.front().getTerminator()->getOperands();
    SmallVector<Value> results, resultSizes;
    for (Value result : given)
      results.push_back(copyOf(result));
    for (Value result : given.drop_back(changed.size()))
      appendDynamicSizes(result, resultSizes);
    for (auto [number, content] :
         llvm::zip_equal(changed, ArrayRef(results).take_back(changed.size())))
      OverwriteOp::create(b, content, top->getArgument(number));
    ReturnOp::create(b, ArrayRef(results).drop_back(changed.size()),
                     resultSizes);
    if (flag)
      flag.setMessagesAttr(outliner.messages);
    return failure(hasFailed);
  }

private:
  using Scope = llvm::ScopedHashTableScope<AffineExpr, Value>;

  void addArgument(Value argument) {
    auto type = dyn_cast<TensorType>(argument.getType());
    Value given = top->addArgument(
        type ? MemRefType::get(type.getShape(), type.getElementType())
             : argument.getType(),
        argument.getLoc());
    (type ? buffers : scalars)[argument] = given;
    Shape leaves = shapes.leavesOf(argument);
    if (!type && !leaves.empty())
      sizes.insert(
          leaves.front(),
          given.getType().isIndex() ? given
          : given.getType().isInteger(1)
              ? Value(arith::IndexCastUIOp::create(b, b.getIndexType(), given))
              : Value(arith::IndexCastOp::create(b, b.getIndexType(), given)));
    for (int64_t dim = 0; type && dim < type.getRank(); ++dim)
      if (type.isDynamicDim(dim))
        sizes.insert(leaves[type.getDynamicDimIndex(dim)],
                     memref::DimOp::create(b, given, dim));
  }

  Value size(AffineExpr wanted) {
    // An explicit stack, since nodes may form a long chain.
    for (Shape pending = {wanted}; !pending.empty();) {
      AffineExpr next = pending.back();
      if (sizes.count(next)) {
        pending.pop_back();
        continue;
      }
      AffineExpr definition =
          isa<AffineSymbolExpr>(next) ? shapes.graph.definitionOf(next) : next;
      for (AffineExpr symbol : symbolsOf(definition))
        if (!sizes.count(symbol))
          pending.push_back(symbol);
      if (pending.back() == next)
        sizes.insert(next, createSize(b, definition, [&](AffineExpr symbol) {
                       return sizes.lookup(symbol);
                     }));
    }
    return sizes.lookup(wanted);
  }

  Value truth(AffineExpr flag) {
    return arith::IndexCastOp::create(b, b.getI1Type(), size(flag));
  }

  void appendDynamicSizes(Value value, SmallVectorImpl<Value> &list) {
    for (auto [dim, extent] : llvm::enumerate(shapes.of(value)))
      if (cast<TensorType>(value.getType()).isDynamicDim(dim))
        list.push_back(size(extent));
  }

  // Buffers.

  void checkStorable(Value value) {
    if (isStorable(value) || std::exchange(hasFailed, true))
      return;
    emitError(value.getLoc())
        << "this value needs memory, which cannot hold "
        << (isTensor(value) ? getElementTypeOrSelf(value) : value.getType());
  }

  Value allocate(Value value) {
    checkStorable(value);
    return memref::AllocOp::create(
        b, flatType(value),
        ValueRange(size(product(shapes.of(value), b.getContext()))));
  }

  ImplicitLocOpBuilder atTop() {
    return ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), top);
  }

  Value bufferOf(Value value) {
    value = skipReshapes(value);
    if (Value known = buffers.lookup(value))
      return known;
    if (!isConstantTable(value)) {
      // A scalar that the host has. Its buffer belongs to the current block.
      emitDispatch(Group{{value}});
      Value buffer = buffers.lookup(value);
      buffers.erase(value);
      return buffer;
    }
    checkStorable(value);
    auto constant = value.getDefiningOp<arith::ConstantOp>();
    if (isWideIndex(constant) && !std::exchange(hasFailed, true))
      constant.emitOpError("does not fit the 32 bits of 'index'; use i64");
    Value &data = constants[constant.getValue()];
    if (ImplicitLocOpBuilder first = atTop(); !data)
      data = DataOp::create(first, value.getLoc(), flatType(value),
                            cast<ElementsAttr>(constant.getValue()));
    return data;
  }

  Value copyOf(Value value) {
    return CopyOp::create(b, flatType(value), bufferOf(value));
  }

  void emitDispatch(const Group &group) {
    b.setLoc(group.outputs.front().getLoc());
    LLVM_DEBUG(llvm::dbgs() << b.getLoc() << ": " << group.ops.size()
                            << " ops; " << group.reason << "\n");
    SmallVector<Value> outputs, arguments;
    for (auto [number, output] : llvm::enumerate(group.outputs)) {
      Value content = group.isInPlace
                          ? destinationsOf(group.ops.front())[number].get()
                          : nullptr;
      outputs.push_back(content && !isUnread(content) ? copyOf(content)
                                                      : allocate(output));
    }
    FailureOr<Outliner::Call> call = hasFailed
                                         ? FailureOr<Outliner::Call>(failure())
                                         : outliner.outline(group);
    hasFailed = failed(call);
    if (!hasFailed) {
      for (auto [symbol, value] : call->inputs)
        arguments.push_back(symbol                    ? size(symbol)
                            : scalars.contains(value) ? scalars.at(value)
                                                      : bufferOf(value));
      llvm::append_range(arguments, outputs);
      if (holdsAssertion(call->callee)) {
        if (ImplicitLocOpBuilder first = atTop(); !flag)
          flag = FlagOp::create(
              first, MemRefType::get(ShapedType::kDynamic, b.getI32Type()),
              b.getArrayAttr({}), /*prints=*/nullptr);
        arguments.push_back(flag);
      }
      DispatchOp::create(b, SymbolRefAttr::get(call->callee), arguments,
                         /*workgroups=*/ValueRange());
    }
    for (auto [output, buffer] : llvm::zip_equal(group.outputs, outputs))
      buffers[output] = buffer;
  }

  /// The kernel has the calling convention of any `gpu.func`.
  void emitRun(RunOp op) {
    SmallVector<Value> arguments;
    for (Value dest : op.getDests())
      arguments.push_back(isUnread(dest) ? allocate(dest) : copyOf(dest));
    for (Value input : op.getInputs())
      arguments.push_back(isUnread(input)   ? allocate(input)
                          : isTensor(input) ? bufferOf(input)
                          : scalars.contains(input)
                              ? scalars.at(input)
                              : size(shapes.sizeOf(input)));
    for (auto [result, buffer] : llvm::zip(op.getResults(), arguments))
      buffers[result] = buffer;
    for (Value value : llvm::concat<Value>(op.getDests(), op.getInputs()))
      if (isTensor(value))
        appendDynamicSizes(value, arguments);
    auto grid = llvm::map_to_vector(
        op.getGrid(), [&](Value count) { return size(shapes.sizeOf(count)); });
    DispatchOp::create(b, op.getCallee(), arguments, grid)
        ->setAttr(kLaunchedNote, b.getUnitAttr());
  }

  // Blocks.

  /// Learns what becomes known at `point`, where `values` are defined.
  void arrive(Birth point, ValueRange values) {
    for (Value value : values)
      if (shapes.isReadBack(value))
        sizes.insert(shapes.leavesOf(value).front(),
                     ReadOp::create(b, b.getIndexType(), bufferOf(value)));
    for (const Shapes::Check &check : shapes.checksAt(point)) {
      b.setLoc(check.loc);
      Value left = size(check.left);
      CheckOp::create(b, left, check.relation, size(check.right),
                      check.message);
    }
  }

  void emitBlock(Block &block) {
    arrive({&block, nullptr}, block.getArguments());
    for (Operation &op : block.without_terminator()) {
      b.setLoc(op.getLoc());
      if (auto groups = plan.find(&op); groups != plan.end())
        for (const Group &group : groups->second)
          emitDispatch(group);
      if (auto run = dyn_cast<RunOp>(op))
        emitRun(run);
      if (shapes.isOnHost(&op))
        llvm::TypeSwitch<Operation *>(&op)
            .Case<scf::IfOp, scf::ForOp, scf::WhileOp>(
                [&](auto flow) { emitFlow(flow); });
      arrive({&block, &op}, op.getResults());
    }
  }

  /// A loop or a branch carries each value as a buffer and its dynamic sizes.
  SmallVector<Value> handOn(ValueRange values) {
    SmallVector<Value> carried;
    for (Value value : values) {
      carried.push_back(copyOf(value));
      appendDynamicSizes(value, carried);
    }
    return carried;
  }

  SmallVector<Type> carriedTypes(ValueRange values) {
    SmallVector<Type> types;
    for (Value value : values) {
      checkStorable(value);
      types.push_back(flatType(value));
      types.append(isTensor(value) ? shapes.leavesOf(value).size() : 0,
                   b.getIndexType());
    }
    return types;
  }

  void receive(ValueRange values, ValueRange carried) {
    auto next = carried.begin();
    for (Value value : values) {
      buffers[value] = *next++;
      for (AffineExpr leaf : isTensor(value) ? shapes.leavesOf(value) : Shape())
        sizes.insert(leaf, *next++);
    }
  }

  void fill(Region &region, TypeRange types,
            function_ref<void(ValueRange)> body) {
    OpBuilder::InsertionGuard guard(b);
    Scope scope(sizes);
    body(b.createBlock(&region, {}, types,
                       SmallVector<Location>(types.size(), b.getLoc()))
             ->getArguments());
  }

  void emitFlow(scf::IfOp op) {
    auto branch =
        scf::IfOp::create(b, carriedTypes(op.getResults()),
                          truth(shapes.sizeOf(op.getCondition())),
                          /*addThenBlock=*/false, /*addElseBlock=*/false);
    for (auto [side, steps] :
         llvm::zip_equal(op->getRegions(), branch->getRegions()))
      fill(steps, {}, [&, &side = side](ValueRange) {
        if (!side.empty())
          emitBlock(side.front());
        scf::YieldOp::create(
            b,
            handOn(side.empty() ? ValueRange()
                                : side.front().getTerminator()->getOperands()));
      });
    receive(op.getResults(), branch.getResults());
  }

  void emitFlow(scf::WhileOp op) {
    auto loop = scf::WhileOp::create(b, carriedTypes(op.getResults()),
                                     handOn(op.getInits()));
    fill(loop.getBefore(), loop.getInits().getTypes(), [&](ValueRange carried) {
      receive(op.getBeforeArguments(), carried);
      emitBlock(*op.getBeforeBody());
      Value goesOn = truth(shapes.sizeOf(op.getConditionOp().getCondition()));
      scf::ConditionOp::create(b, goesOn,
                               handOn(op.getConditionOp().getArgs()));
    });
    fill(loop.getAfter(), loop.getResultTypes(), [&](ValueRange carried) {
      receive(op.getAfterArguments(), carried);
      emitBlock(*op.getAfterBody());
      scf::YieldOp::create(b, handOn(op.getYieldOp().getResults()));
    });
    receive(op.getResults(), loop.getResults());
  }

  /// The counter is carried last.
  void emitFlow(scf::ForOp op) {
    AffineExpr counter = shapes.leavesOf(op.getInductionVar()).front();
    SmallVector<Value> inits = handOn(op.getInitArgs());
    inits.push_back(size(shapes.sizeOf(op.getLowerBound())));
    auto loop = scf::WhileOp::create(b, ValueRange(inits).getTypes(), inits);
    fill(loop.getBefore(), loop.getResultTypes(), [&](ValueRange carried) {
      sizes.insert(counter, carried.back());
      scf::ConditionOp::create(
          b,
          truth(shapes.graph.less(counter, shapes.sizeOf(op.getUpperBound()))),
          carried);
    });
    fill(loop.getAfter(), loop.getResultTypes(), [&](ValueRange carried) {
      sizes.insert(counter, carried.back());
      receive(op.getRegionIterArgs(), carried);
      emitBlock(*op.getBody());
      SmallVector<Value> next = handOn(op.getYieldedValues());
      next.push_back(size(counter + shapes.sizeOf(op.getStep())));
      scf::YieldOp::create(b, next);
    });
    receive(op.getResults(), loop.getResults());
  }

  func::FuncOp function;
  Shapes &shapes;
  Plan plan;
  Outliner outliner;
  ImplicitLocOpBuilder b;
  Block *top = nullptr;
  /// What the program has for the function's values, constants and sizes.
  DenseMap<Value, Value> buffers, scalars;
  DenseMap<Attribute, Value> constants;
  llvm::ScopedHashTable<AffineExpr, Value> sizes;
  FlagOp flag;
  bool hasFailed = false;
};

void markTiledOps(Block &block, Shapes &shapes) {
  for (Operation &op : block) {
    if (shapes.isOnHost(&op))
      for (Region &region : op.getRegions())
        for (Block &nested : region)
          markTiledOps(nested, shapes);
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    std::optional<Contraction> contraction =
        isReduction(&op)
            ? Contraction::match(structured, shapes.loopsOf(structured))
            : std::nullopt;
    if (contraction && contraction->isWorthTiling())
      op.setAttr(kTiledNote, UnitAttr::get(op.getContext()));
  }
}

struct FormDispatchesPass final : impl::FormDispatchesBase<FormDispatchesPass> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (auto function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>())) {
      if (function.isExternal())
        continue;
      Shapes shapes(&getContext());
      if (failed(inferShapes(function, shapes)))
        return signalPassFailure();
      markTiledOps(function.front(), shapes);
      FailureOr<Plan> plan = planDispatches(function, shapes);
      if (failed(plan) ||
          failed(ProgramBuilder(function, shapes, std::move(*plan), symbols)
                     .run()))
        return signalPassFailure();
      symbols.erase(function);
    }
    getOperation().walk([&](DispatchOp) { ++dispatchCount; });
  }
};
} // namespace

} // namespace mlir::spirv_ext
