#include "Input/Import/EntryPoints.h"

#include "Dialect/Program.h"
#include "Support/Holds.h"

namespace mlir::spirv_ext {

/// On a kernel that only its launches may run.
constexpr StringLiteral kHiddenNote = "spirv_ext.note.hidden";

static DenseSet<Attribute> calledNames(ModuleOp module) {
  DenseSet<Attribute> called;
  module.walk([&](func::CallOp call) {
    called.insert(call.getCalleeAttr().getAttr());
  });
  return called;
}

static bool isOffered(func::FuncOp function) {
  return !function.isExternal() && function.isPublic() &&
         isa<ModuleOp>(function->getParentOp());
}

template <typename... Types>
static bool hasInSignature(FunctionOpInterface function) {
  return llvm::any_of(llvm::concat<const Type>(function.getArgumentTypes(),
                                               function.getResultTypes()),
                      llvm::IsaPred<Types...>);
}

SmallVector<FunctionOpInterface> optionalFunctions(ModuleOp module) {
  DenseSet<Attribute> called = calledNames(module);
  SmallVector<FunctionOpInterface> optional;
  module.walk([&](func::FuncOp function) {
    bool hasBuffers =
        hasInSignature<BaseMemRefType>(function) ||
        holds<memref::AllocOp, memref::AllocaOp, gpu::AllocOp>(function);
    if (isOffered(function) &&
        (holds<gpu::LaunchFuncOp>(function) ||
         (hasBuffers && (called.contains(function.getNameAttr()) ||
                         holds<func::CallOp>(function)))))
      optional.push_back(function);
  });
  return optional;
}

using Launches = llvm::MapVector<Operation *, SmallVector<gpu::LaunchFuncOp>>;

static Launches launchesByKernel(ModuleOp module) {
  SymbolTableCollection symbols;
  Launches launches;
  module.walk([&](gpu::LaunchFuncOp launch) {
    if (auto kernel = symbols.lookupNearestSymbolFrom<gpu::GPUFuncOp>(
            launch, launch.getKernel()))
      launches[kernel].push_back(launch);
  });
  return launches;
}

/// Whether a launched kernel can also run without its launch.
static bool standsAlone(gpu::GPUFuncOp kernel) {
  return (kernel.getKnownBlockSizeAttr() ||
          spirv::lookupLocalWorkGroupSize(kernel)) &&
         !hasInSignature<VectorType>(kernel) &&
         !holds<gpu::DynamicSharedMemoryOp>(kernel);
}

SmallVector<FunctionOpInterface> optionalKernels(ModuleOp module) {
  SmallVector<FunctionOpInterface> optional;
  for (auto &[kernel, launches] : launchesByKernel(module))
    if (standsAlone(cast<gpu::GPUFuncOp>(kernel)))
      optional.push_back(cast<FunctionOpInterface>(kernel));
  return optional;
}

void hideEntryPoint(FunctionOpInterface function) {
  if (isa<gpu::GPUFuncOp>(*function))
    function->setAttr(kHiddenNote, UnitAttr::get(function.getContext()));
  else
    function.setPrivate();
}

static LogicalResult checkName(FunctionOpInterface function) {
  StringRef name = function.getName();
  if (name.empty() || name.size() > 1024 || name.contains('\0') ||
      !llvm::json::isUTF8(name))
    return function.emitOpError(
        "needs a name of 1 to 1024 bytes of UTF-8, without a NUL");
  if (name.starts_with("__builtin__"))
    return function.emitOpError(
        "has a name that is kept for SPIR-V's built-ins");
  return success();
}

FailureOr<SmallVector<FunctionOpInterface>> findEntryPoints(ModuleOp module) {
  DenseSet<Attribute> called = calledNames(module);
  Launches launches = launchesByKernel(module);

  SmallVector<FunctionOpInterface> entries;
  DenseMap<Attribute, Operation *> byName;
  WalkResult walk = module.walk([&](FunctionOpInterface function)
                                    -> WalkResult {
    auto kernel = dyn_cast<gpu::GPUFuncOp>(*function);
    bool isLaunched = launches.contains(function);
    if (kernel ? !kernel.isKernel() || kernel.isExternal() ||
                     kernel->hasAttr(kHiddenNote) ||
                     (isLaunched && !standsAlone(kernel))
               : !isa<func::FuncOp>(*function) ||
                     !isOffered(cast<func::FuncOp>(*function)))
      return success();
    if (!kernel && hasInSignature<VectorType>(function)) {
      if (called.contains(function.getNameAttr()))
        return success();
      return function.emitOpError(
          "is public, so it must take and return tensors, memrefs and scalars");
    }
    if (isLaunched && byName.contains(function.getNameAttr())) {
      StringAttr name = SymbolTable::getSymbolName(function->getParentOp());
      if (byName.contains(name) ||
          SymbolTable::lookupSymbolIn(function->getParentOp(), name))
        return success();
      function.setName(name);
      for (gpu::LaunchFuncOp launch : launches[function])
        launch.setKernelAttr(
            SymbolRefAttr::get(name, FlatSymbolRefAttr::get(name)));
    }
    auto [earlier, isNew] =
        byName.try_emplace(function.getNameAttr(), function);
    if (!isNew) {
      InFlightDiagnostic error =
          function.emitOpError("has the name of another kernel");
      error.attachNote(earlier->second->getLoc()) << "the other is here";
      return failure();
    }
    entries.push_back(function);
    return checkName(function);
  });
  if (walk.wasInterrupted())
    return failure();
  if (entries.empty())
    return module.emitError("no kernel: expected a public func.func, or a "
                            "gpu.func marked 'kernel'");
  return entries;
}

} // namespace mlir::spirv_ext
