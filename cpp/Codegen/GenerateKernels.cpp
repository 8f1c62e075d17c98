#include "Codegen/Schedule.h"
#include "Shapes/SizeGraph.h"
#include "Support/Limits.h"
#include "Support/Passes.h"
#include "Target/SingleDispatch.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_GENERATEKERNELS
#include "Support/Passes.h.inc"

static gpu::GPUFuncOp declareKernel(Location loc, StringRef name,
                                    TypeRange arguments, SymbolTable &kernels) {
  OpBuilder b(loc.getContext());
  SmallVector<Type> types;
  for (Type type : arguments)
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
  b.setInsertionPointToStart(&kernel.front());
  gpu::ReturnOp::create(b, loc);
  return kernel;
}

static Launch emitOutputs(KernelContext &context, Indexer &indexer, Block &body,
                          ArrayRef<Output> outputs) {
  SmallVector<linalg::LinalgOp> loops;
  for (auto op : body.getOps<linalg::LinalgOp>())
    if (isLongReduction(op, loopsOf(op)))
      loops.push_back(op);
  std::optional<Launch> launch;
  if (loops.empty())
    launch = emitTranspose(context, indexer, outputs);
  else if (loops.size() == 1 && loops.front()->hasAttr(kTiledNote))
    launch = emitTiles(context, indexer, loops.front(), outputs);
  return launch          ? *launch
         : loops.empty() ? emitMap(context, indexer, outputs)
                         : emitRows(context, indexer, body, outputs);
}

/// `given` are the kernel's values for the arguments of a dispatch of
/// `function`. Returns the count of workgroups.
static FailureOr<AffineExpr>
fillKernel(gpu::GPUFuncOp kernel, func::FuncOp function, ArrayRef<Value> given,
           const Target &target, bool keepsSubnormals) {
  Emitter e(kernel);
  e.setInsertionPoint(kernel.front().getTerminator());
  KernelContext context{e, target};
  context.keepsSubnormals = keepsSubnormals;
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
  context.flag = given.empty() ? nullptr : given.front();

  Indexer indexer(e, symbols);
  Launch launch{1, e.getAffineConstantExpr(0)};
  if (function->hasAttr(kInPlaceNote))
    launch = emitUpdate(context, indexer, outputs);
  else if (countOf(outputs.front().value) != 0)
    launch = emitOutputs(context, indexer, function.front(), outputs);
  if (context.work > kMaxKernelOps)
    return emitError(function.getLoc())
           << "this needs more than " << kMaxKernelOps
           << " ops in one kernel once it is fused";
  kernel.setKnownBlockSizeAttr(e.getDenseI32ArrayAttr({launch.threads, 1, 1}));
  return launch.workgroups;
}

static LogicalResult generateKernels(ModuleOp module, bool keepsSubnormals) {
  Target target = Target::of(module);
  gpu::GPUModuleOp kernelModule = kernelsOf(module);
  SymbolTable functions(module), kernels(kernelModule);
  DenseMap<Operation *, std::pair<gpu::GPUFuncOp, AffineExpr>> generated;
  for (auto program : module.getOps<ProgramOp>()) {
    WalkResult walk = program.walk([&](DispatchOp op) -> WalkResult {
      auto function =
          functions.lookup<func::FuncOp>(op.getCallee().getRootReference());
      if (!function)
        return op.emitOpError("must come from spirv-ext-form-dispatches");
      SmallVector<Value> given(op.getArguments());
      auto &[kernel, workgroups] = generated[function];
      if (!kernel) {
        kernel = declareKernel(function.getLoc(), function.getName(),
                               ValueRange(given).getTypes(), kernels);
        SmallVector<Value> own(kernel.getArguments());
        FailureOr<AffineExpr> count =
            fillKernel(kernel, function, own, target, keepsSubnormals);
        if (failed(count))
          return failure();
        workgroups = *count;
      }
      ImplicitLocOpBuilder b(op.getLoc(), op);
      op.getWorkgroupsMutable().assign(
          createSize(b, workgroups, [&](AffineExpr symbol) {
            return given[cast<AffineSymbolExpr>(symbol).getPosition()];
          }));
      op.setCalleeAttr(SymbolRefAttr::get(kernelModule.getNameAttr(),
                                          FlatSymbolRefAttr::get(kernel)));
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
  return success();
}

namespace {
struct GenerateKernelsPass final
    : impl::GenerateKernelsBase<GenerateKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(generateKernels(getOperation(), denormals == "exact")))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
