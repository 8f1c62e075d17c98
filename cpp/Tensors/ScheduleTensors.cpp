// Decides which values of a tensor function go through memory, and makes a
// kernel for each group of them.

#include "Input/Decompose.h"
#include "Support/Limits.h"
#include "Support/Passes.h"
#include "Tensors/Dispatch.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_SCHEDULETENSORS
#include "Support/Passes.h.inc"

/// A reduction of up to this many steps is unrolled into its consumers.
constexpr int64_t kShortReduction = 64;

namespace {
class Scheduler {
public:
  Scheduler(func::FuncOp function, SymbolTable &kernels, const Target &target)
      : function(function), kernels(kernels), target(target) {}

  LogicalResult run() {
    if (failed(decomposeTensorOps(function)))
      return failure();
    for (auto op : llvm::to_vector(function.getOps<linalg::LinalgOp>()))
      if (Value partials = splitReduction(op))
        loops[partials] = op;
    FailureOr<json::Object> signature = describeSignature(function, "tensor");
    if (failed(signature) || failed(checkBodies()) ||
        failed(shapes.infer(function)))
      return failure();

    for (Value argument : function.getArguments())
      if (isa<TensorType>(argument.getType()))
        ready[argument] = addSlot(argument);
    size_t firstResult = slots.size();
    for (Value result : function.front().getTerminator()->getOperands())
      addSlot(result);
    size_t firstTemporary = slots.size();
    SmallVector<SmallVector<Value>> stages = planStages();
    SmallVector<SmallVector<size_t>> destinations;
    for (ArrayRef<Value> stage : stages)
      destinations.push_back(llvm::map_to_vector(stage, [&](Value value) {
        size_t slot = llvm::find(slots, value) - slots.begin();
        return slot < slots.size() ? slot : addSlot(value);
      }));

    for (size_t slot = firstResult; slot < slots.size(); ++slot) {
      Value value = slots[slot];
      if (storageBits(value.getType()) == 0)
        return emitError(value.getLoc())
               << "memory cannot hold " << getElementTypeOrSelf(value);
      signature->getArray(slot < firstTemporary ? "results" : "temporaries")
          ->push_back(describe(value));
    }
    for (ArrayRef<size_t> stage : destinations)
      if (failed(emitKernel(stage)))
        return failure();
    for (ArrayRef<size_t> group : groupResults(firstResult, firstTemporary))
      if (failed(emitKernel(group)))
        return failure();
    if (!firstKernel && failed(emitKernel({})))
      return failure();

    (*signature)["checks"] = std::move(shapes.checks);
    firstKernel->setAttr(
        kSignatureAttr,
        StringAttr::get(function.getContext(), toText(std::move(*signature))));
    return success();
  }

private:
  /// Bodies are copied for each lane and dropped if unused, so they must be
  /// pure; and the body of a linalg op is for scalars.
  LogicalResult checkBodies() {
    WalkResult walk = function.front().walk([&](Operation *op) -> WalkResult {
      if (op->getParentOp() == function && isa<cf::AssertOp>(op))
        return success();
      if (op->getNumResults() == 1 && isConstantTable(op->getResult(0)) &&
          storageBits(op->getResultTypes()[0]) == 0)
        return op->emitOpError() << "needs memory, which cannot hold "
                                 << getElementTypeOrSelf(op->getResult(0));
      auto isMemRef = llvm::IsaPred<BaseMemRefType>;
      if (!op->hasTrait<OpTrait::IsTerminator>() && op->getNumRegions() == 0 &&
          (!isMemoryEffectFree(op) ||
           llvm::any_of(op->getResultTypes(), isMemRef) ||
           isa_and_present<gpu::GPUDialect>(op->getDialect())))
        return op->emitOpError("is not supported in a tensor function");
      bool isInScalarBody = op->getParentOfType<linalg::LinalgOp>() ||
                            op->getParentOfType<tensor::GenerateOp>();
      auto isTensor = llvm::IsaPred<TensorType>;
      if (isInScalarBody &&
          !isa<tensor::ExtractOp, tensor::DimOp, tensor::RankOp>(op) &&
          (llvm::any_of(op->getOperandTypes(), isTensor) ||
           llvm::any_of(op->getResultTypes(), isTensor)))
        return op->emitOpError("is not supported on tensors in the body of "
                               "another tensor op");
      return success();
    });
    return failure(walk.wasInterrupted());
  }

  size_t addSlot(Value value) {
    slots.push_back(value);
    return slots.size() - 1;
  }

  json::Object describe(Value value) const {
    json::Object description = describeType(value.getType());
    if (isa<TensorType>(value.getType()))
      description["shape"] =
          json::Array(llvm::map_range(shapes.of(value), [&](AffineExpr size) {
            return shapes.describe(size);
          }));
    return description;
  }

  static bool isReduction(Operation *op) {
    auto structured = dyn_cast_if_present<linalg::LinalgOp>(op);
    return structured && structured.getNumReductionLoops() != 0;
  }

  /// The values that must be in memory, in groups that one kernel makes: long
  /// reductions, and tensors that are indexed freely.
  SmallVector<SmallVector<Value>> planStages() {
    DenseSet<Value> live, indexed, holdsReduction;
    for (Operation &op : llvm::reverse(function.front())) {
      if (!op.hasTrait<OpTrait::IsTerminator>() &&
          llvm::none_of(op.getResults(),
                        [&](Value v) { return live.contains(v); }))
        continue;
      // Partial results stand for the reduction that makes them.
      Operation *maker =
          op.getNumResults() ? loops.lookup_or(op.getResult(0), &op) : &op;
      live.insert_range(valuesUsedBy(maker, /*includeOperands=*/true));
      maker->walk([&](tensor::ExtractOp extract) {
        live.insert(extract.getTensor());
        indexed.insert(extract.getTensor());
      });
    }

    SmallVector<SmallVector<Value>> stages;
    for (Operation &op : function.front().without_terminator()) {
      auto results =
          llvm::filter_to_vector(ValueRange(op.getResults()),
                                 [&](Value v) { return live.contains(v); });
      bool isAfterReduction =
          llvm::any_of(valuesUsedBy(&op, /*includeOperands=*/true),
                       [&](Value v) { return holdsReduction.contains(v); });
      if (isReduction(&op) && !results.empty()) {
        auto steps = dyn_cast<AffineConstantExpr>(shapes.product(
            LoopNest(cast<linalg::LinalgOp>(op), shapes).reductionShape));
        // Unrolling one reduction inside another would multiply their lengths.
        if (!steps || steps.getValue() > kShortReduction || isAfterReduction) {
          for (Value result : results)
            loops[result] = &op;
          planLoop(cast<linalg::LinalgOp>(op), results, stages);
          continue;
        }
      }
      for (Value result : results)
        if (loops.contains(result) ||
            (indexed.contains(result) && !isConstantTable(result)))
          stages.push_back({result});
        else if (isAfterReduction || isReduction(&op))
          holdsReduction.insert(result);
    }
    return stages;
  }

  /// One loop makes all results that have the layout of the first.
  static void planLoop(linalg::LinalgOp op, ArrayRef<Value> results,
                       SmallVector<SmallVector<Value>> &stages) {
    llvm::MapVector<AffineMap, SmallVector<Value>> byLayout;
    for (Value result : results)
      byLayout[op.getIndexingMapMatchingResult(cast<OpResult>(result))]
          .push_back(result);
    llvm::append_range(stages, llvm::make_second_range(byLayout));
  }

  Cone coneOf(Value value) const {
    return Cone(value, shapes, [&](Value v) { return ready.contains(v); });
  }

  /// Results share a kernel if they have as many elements, or if one is the
  /// block-wise reduction that the other needs.
  SmallVector<SmallVector<size_t>> groupResults(size_t first,
                                                size_t last) const {
    SmallVector<SmallVector<size_t>> groups;
    for (size_t slot = first; slot < last; ++slot) {
      Value value = slots[slot];
      if (auto made = ready.find(value);
          made != ready.end() && made->second == slot)
        continue;
      auto fitsWith = [&](size_t other) {
        Value larger = value, smaller = slots[other];
        if (countRatio(shapes, larger, smaller) == 0)
          std::swap(larger, smaller);
        int64_t ratio = countRatio(shapes, larger, smaller);
        if (ratio <= 1)
          return ratio == 1;
        Cone cone = coneOf(larger);
        return llvm::isPowerOf2_64(ratio) &&
               2 * ratio * storageBits(larger.getType()) <= kPaddingBits &&
               llvm::any_of(coneOf(smaller).reductions, [&](Value v) {
                 return cone.reductions.contains(v);
               });
      };
      auto *group = llvm::find_if(groups, [&](ArrayRef<size_t> members) {
        return llvm::all_of(members, fitsWith);
      });
      (group == groups.end() ? groups.emplace_back() : *group).push_back(slot);
    }
    return groups;
  }

  /// Every kernel takes all buffers, the scalar arguments, and then the dynamic
  /// sizes: the order of the description's parameters.
  gpu::GPUFuncOp declareKernel() {
    OpBuilder builder(function.getContext());
    SmallVector<Type> types;
    for (Value value : slots)
      types.push_back(
          MemRefType::get(ShapedType::kDynamic, getElementTypeOrSelf(value)));
    for (Type type : function.getArgumentTypes())
      if (!isa<TensorType>(type))
        types.push_back(type);
    for (Shapes::Symbol symbol : shapes.symbols())
      if (symbol.dim)
        types.push_back(builder.getI32Type());
    auto kernel =
        gpu::GPUFuncOp::create(builder, function.getLoc(), function.getName(),
                               builder.getFunctionType(types, {}));
    kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(),
                    builder.getUnitAttr());
    kernels.insert(kernel);
    firstKernel = firstKernel ? firstKernel : kernel;
    return kernel;
  }

  LogicalResult emitKernel(ArrayRef<size_t> destinations) {
    gpu::GPUFuncOp kernel = declareKernel();
    Emitter e(kernel);
    e.setInsertionPointToStart(&kernel.front());
    e.setInsertionPoint(gpu::ReturnOp::create(e));
    KernelContext context{e, shapes};
    for (auto [value, slot] : ready)
      context.buffers[value] = kernel.getArgument(slot);
    ArrayRef<BlockArgument> rest =
        kernel.getArguments().drop_front(slots.size());
    for (Value argument : function.getArguments())
      if (!isa<TensorType>(argument.getType()))
        context.scalars.map(argument, rest.consume_front());
    Values symbols;
    for (auto [argument, dim] : shapes.symbols())
      symbols.push_back(dim ? Value(rest.consume_front())
                            : resize({e, context.scalars.lookup(
                                             function.getArgument(argument))},
                                     32, /*isSigned=*/true)
                                  .value);
    Indexer indexer(e, shapes, symbols);

    SmallVector<Output> outputs;
    for (size_t slot : destinations)
      outputs.push_back({slots[slot], kernel.getArgument(slot)});
    Launch launch{1, getAffineConstantExpr(0, e.getContext())};
    if (!outputs.empty() && shapes.product(shapes.of(outputs[0].value)) != 0) {
      Value value = outputs[0].value;
      Operation *op = loops.lookup(value);
      launch = op && !ready.contains(value)
                   ? emitReduction(context, indexer, target,
                                   cast<linalg::LinalgOp>(op), outputs)
                   : emitMap(context, indexer, target, outputs);
    }
    if (context.work > kMaxKernelOps)
      return function.emitOpError() << "needs more than " << kMaxKernelOps
                                    << " ops in one kernel once it is fused";
    for (size_t slot : destinations)
      ready.try_emplace(slots[slot], slot);
    kernel.setKnownBlockSizeAttr(
        e.getDenseI32ArrayAttr({launch.threads, 1, 1}));
    kernel->setAttr(kWorkgroupsAttr, e.getStringAttr(toText(
                                         shapes.describe(launch.workgroups))));
    return success();
  }

  func::FuncOp function;
  SymbolTable &kernels;
  const Target &target;
  Shapes shapes;
  /// The value in each buffer: arguments, results, temporaries.
  SmallVector<Value> slots;
  /// The values that are in memory so far, and their slots.
  DenseMap<Value, size_t> ready;
  /// The values that a loop makes, and the reduction that it runs.
  DenseMap<Value, Operation *> loops;
  gpu::GPUFuncOp firstKernel;
};
} // namespace

static LogicalResult scheduleTensors(ModuleOp module) {
  Target target = Target::of(module);
  SymbolTable kernels(*module.getOps<gpu::GPUModuleOp>().begin());
  for (auto function :
       llvm::make_early_inc_range(module.getOps<func::FuncOp>())) {
    if (failed(Scheduler(function, kernels, target).run()))
      return failure();
    function.erase();
  }
  return success();
}

namespace {
struct ScheduleTensorsPass final
    : impl::ScheduleTensorsBase<ScheduleTensorsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(scheduleTensors(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
