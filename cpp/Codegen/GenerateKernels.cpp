#include "Codegen/Schedule.h"
#include "Shapes/SizeGraph.h"
#include "Support/Explain.h"
#include "Support/Limits.h"
#include "Support/Passes.h"
#include "Target/SingleDispatch.h"

#define DEBUG_TYPE "spirv-ext-generate-kernels"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_GENERATEKERNELS
#include "Support/Passes.h.inc"

static gpu::GPUFuncOp declareKernel(Location loc, StringRef name,
                                    ValueRange arguments,
                                    SymbolTable &kernels) {
  OpBuilder b(loc.getContext());
  SmallVector<Type> types;
  for (Type type : arguments.getTypes())
    types.push_back(
        isa<MemRefType>(type)
            ? MemRefType::get(ShapedType::kDynamic, getElementTypeOrSelf(type))
            : type);
  auto kernel =
      gpu::GPUFuncOp::create(b, loc, name, b.getFunctionType(types, {}));
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  kernel->setAttr(kGeneratedNote, b.getUnitAttr());
  kernel.setKnownBlockSizeAttr(b.getDenseI32ArrayAttr({1, 1, 1}));
  kernels.insert(kernel);
  for (auto [own, given] : llvm::zip_equal(kernel.getArguments(), arguments))
    if (isa<BlockArgument>(given))
      own.setLoc(given.getLoc());
  b.setInsertionPointToStart(&kernel.front());
  gpu::ReturnOp::create(b, loc);
  return kernel;
}

static FailureOr<Launch> emitOutputs(KernelContext &context, Indexer &indexer,
                                     Block &body, ArrayRef<Output> outputs,
                                     const Schedule &schedule) {
  if (schedule.kind != Schedule::Update && countOf(outputs.front().value) == 0)
    return Launch{1, context.e.getAffineConstantExpr(0)};
  switch (schedule.kind) {
  case Schedule::Update:
    return emitUpdate(context, indexer, outputs);
  case Schedule::Map:
    return emitMap(context, indexer, outputs);
  case Schedule::Transpose:
    return emitTranspose(context, indexer, outputs.front());
  case Schedule::Rows:
    return emitRows(context, indexer, body, outputs, schedule);
  case Schedule::Tiles:
  case Schedule::Matrices:
    return emitTiles(
        context, indexer,
        cast<linalg::LinalgOp>(*llvm::find_if(
            body, [](Operation &op) { return isLongReduction(&op); })),
        outputs, schedule);
  case Schedule::Attention:
  case Schedule::MatrixAttention:
    return emitAttention(context, indexer, outputs, schedule);
  }
  llvm_unreachable("unknown schedule");
}

/// Returns the count of workgroups.
static FailureOr<AffineExpr> fillKernel(gpu::GPUFuncOp kernel,
                                        func::FuncOp function,
                                        const Schedule &schedule,
                                        const SubnormalRule &rule) {
  Emitter e(kernel);
  e.setInsertionPoint(kernel.front().getTerminator());
  KernelContext context{e, rule.target, rule};
  // PoCL's compiler can fail on a loop in a branch between barriers.
  context.maySpeculate = !rule.target.isOpenCL() && !holdsAssertion(function) &&
                         !hasScalarLoop(function.front());
  ArrayRef<BlockArgument> given = kernel.getArguments();
  Values symbols;
  for (Value argument : function.getArguments()) {
    Value value = given.consume_front();
    (isTensor(argument) ? context.buffers : context.scalars)[argument] = value;
    symbols.push_back(
        argument.getType().isIndex() ? resize({e, value}, 32).value : nullptr);
  }
  SmallVector<Output> outputs;
  for (Value result : function.front().getTerminator()->getOperands())
    outputs.push_back({result, given.consume_front()});
  context.flag = given.empty() ? BlockArgument() : given.front();

  Indexer indexer(e, symbols);
  FailureOr<Launch> launch =
      emitOutputs(context, indexer, function.front(), outputs, schedule);
  if (failed(launch))
    return failure();
  if (context.work > kMaxKernelOps)
    return emitError(function.getLoc())
           << "this needs more than " << kMaxKernelOps
           << " ops in one kernel once it is fused";
  kernel.setKnownBlockSizeAttr(e.getDenseI32ArrayAttr({launch->threads, 1, 1}));
  return launch->workgroups * schedule.isChosen;
}

static void explainSchedule(gpu::GPUFuncOp kernel, const Schedule &schedule) {
  bool hasUnits = schedule.kind == Schedule::Matrices ||
                  schedule.kind == Schedule::MatrixAttention;
  explain(
      kernel.getLoc(), "schedule",
      "kernel '" + kernel.getName() + "' has the schedule '" + schedule.name() +
          "', in workgroups of " + Twine(kernel.getKnownBlockSizeAttr()[0]) +
          " threads" +
          (schedule.isChosen == 1 ? "" : ", for some of the dynamic sizes") +
          (hasUnits                      ? "; it runs on matrix units"
           : schedule.whyNoUnits.empty() ? ""
                                         : "; no matrix units: ") +
          schedule.whyNoUnits);
}

namespace {
/// One of the kernels of a function.
struct Variant {
  gpu::GPUFuncOp kernel;
  StringRef schedule;
  AffineExpr workgroups;
};
} // namespace

/// Returns the count of kernels.
static FailureOr<int> generateKernels(ModuleOp module, Denormals denormals) {
  Target target = Target::of(module);
  gpu::GPUModuleOp kernelModule = kernelsOf(module);
  SymbolTable functions(module), kernels(kernelModule);
  DenseMap<Operation *, SmallVector<Variant, 1>> generated;
  int count = 0;
  for (auto program : module.getOps<ProgramOp>()) {
    WalkResult walk = program.walk([&](DispatchOp op) -> WalkResult {
      // A kernel of the user's.
      if (!op.getWorkgroups().empty())
        return success();
      auto function =
          functions.lookup<func::FuncOp>(op.getCallee().getRootReference());
      if (!function)
        return op.emitOpError("must come from spirv-ext-form-dispatches");
      SmallVector<Value> given(op.getArguments());
      SmallVector<Variant, 1> &variants = generated[function];
      if (variants.empty())
        for (const Schedule &schedule : chooseSchedules(function, target)) {
          gpu::GPUFuncOp kernel = declareKernel(
              function.getLoc(), function.getName(), given, kernels);
          LLVM_DEBUG(llvm::dbgs() << kernel.getName() << ": " << schedule.name()
                                  << " if " << schedule.isChosen << "\n");
          FailureOr<AffineExpr> workgroups =
              fillKernel(kernel, function, schedule, {denormals, target});
          if (failed(workgroups))
            return failure();
          explainSchedule(kernel, schedule);
          variants.push_back({kernel, schedule.name(), *workgroups});
          ++count;
        }
      ImplicitLocOpBuilder b(op.getLoc(), op);
      for (auto [kernel, schedule, workgroups] : variants)
        DispatchOp::create(
            b,
            SymbolRefAttr::get(kernelModule.getNameAttr(),
                               FlatSymbolRefAttr::get(kernel)),
            given,
            ValueRange(createSize(
                b, workgroups,
                [&](AffineExpr symbol) {
                  return given[cast<AffineSymbolExpr>(symbol).getPosition()];
                })))
            ->setAttr("schedule", b.getStringAttr(schedule));
      op.erase();
      return success();
    });
    if (walk.wasInterrupted())
      return failure();
    bindSingleDispatch(program, kernels);
  }
  for (Operation *function : llvm::make_first_range(generated))
    function->erase();
  // A binary needs an entry point, even if the host has only copies to make.
  if (kernelModule.getOps<gpu::GPUFuncOp>().empty())
    declareKernel(module.getLoc(), "idle", {}, kernels);
  return count;
}

namespace {
struct GenerateKernelsPass final
    : impl::GenerateKernelsBase<GenerateKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Denormals> mode = parseDenormals(&getContext(), denormals);
    FailureOr<int> count = failed(mode)
                               ? FailureOr<int>(failure())
                               : generateKernels(getOperation(), *mode);
    if (failed(count))
      return signalPassFailure();
    kernelCount += *count;
  }
};
} // namespace

} // namespace mlir::spirv_ext
