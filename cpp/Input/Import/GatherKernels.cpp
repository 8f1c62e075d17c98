// Reduces the user's module to self-contained functions: tensor functions at
// the top, and one gpu.module for all kernels.

#include "Dialect/Program.h"
#include "Emit/Blocks.h"
#include "Emit/ToArith.h"
#include "Input/Import/EntryPoints.h"
#include "Input/Import/GpuOps.h"
#include "Input/Import/Meaning.h"
#include "Input/Precision/CheckTypes.h"
#include "Input/Verify.h"
#include "Support/Limits.h"
#include "Support/Passes.h"
#include "Target/Layout.h"
#include "Target/Spaces.h"
#include "Target/Target.h"
#include "mlir/Conversion/ControlFlowToSCF/ControlFlowToSCF.h"
#include "mlir/Dialect/Index/IR/IndexDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_GATHERKERNELS
#include "Support/Passes.h.inc"

/// A structured switch is on `index`, which would cut a flag or a label short.
static void switchOnCaseNumber(cf::SwitchOp op) {
  if (!op.getCaseValues())
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value choice =
      arith::ConstantIntOp::create(b, op.getCaseValues()->size(), 32);
  SmallVector<int32_t> numbers;
  for (const APInt &label : op.getCaseValues()->getValues<APInt>()) {
    Value matches = arith::CmpIOp::create(
        b, arith::CmpIPredicate::eq, op.getFlag(),
        arith::ConstantOp::create(
            b, b.getIntegerAttr(op.getFlag().getType(), label)));
    numbers.push_back(numbers.size());
    choice = arith::SelectOp::create(
        b, matches, arith::ConstantIntOp::create(b, numbers.back(), 32),
        choice);
  }
  op.getFlagMutable().assign(choice);
  op.setCaseValuesAttr(b.getI32VectorAttr(numbers));
}

/// Turns the branches in `function` into `scf` ops.
static LogicalResult structureBranches(FunctionOpInterface function) {
  function->walk(switchOnCaseNumber);
  SmallVector<Region *> regions;
  function->walk([&](Region *region) {
    if (!region->empty() && !region->hasOneBlock())
      regions.push_back(region);
  });
  for (Region *region : regions) {
    // The transformation refuses blocks that nothing reaches.
    IRRewriter rewriter(function.getContext());
    (void)eraseUnreachableBlocks(rewriter, *region);
    ControlFlowToSCFTransformation transformation;
    DominanceInfo dominance;
    if (failed(transformCFGToSCF(*region, transformation, dominance)))
      return failure();
    if (!region->hasOneBlock())
      return region->getParentOp()->emitOpError("has several kinds of exit");
  }
  return regions.empty() ? success() : verifyAfterUpstream(function);
}

/// The elements of a `dense` or a `dense_resource`; null if there are none.
static DenseElementsAttr toDense(Attribute value) {
  auto resource = dyn_cast_if_present<DenseResourceElementsAttr>(value);
  if (!resource)
    return dyn_cast_if_present<DenseElementsAttr>(value);
  // How a blob packs elements of less than a byte is not defined.
  Type element = resource.getElementType();
  AsmResourceBlob *blob = resource.getRawHandle().getBlob();
  if (!blob || !element.isIntOrFloat() || bitWidth(element) % 8 != 0 ||
      int64_t(blob->getData().size()) !=
          resource.getNumElements() * bitWidth(element) / 8)
    return nullptr;
  return DenseElementsAttr::getFromRawBuffer(resource.getType(),
                                             blob->getData());
}

namespace {
class Gatherer {
public:
  explicit Gatherer(MLIRContext *context) : straySettings(context) {}

  LogicalResult makeSelfContained(FunctionOpInterface function) {
    if (failed(checkIndexWidth(function)) || failed(prepare(function, 0)))
      return failure();
    inlineCalls(function);
    // Only a tensor function has weights.
    bool isKernel = isa<gpu::GPUFuncOp>(*function);
    function->walk([&](arith::ConstantOp op) {
      if (isKernel || !isa<TensorType>(op.getType()))
        if (DenseElementsAttr data = toDense(op.getValue()))
          op.setValueAttr(data);
    });
    return checkNesting(function);
  }

  /// Those that the functions so far launch.
  SetVector<Operation *> launched;

private:
  void inlineCalls(Operation *function) {
    SmallVector<Operation *> pending = {function};
    while (!pending.empty()) {
      SmallVector<func::CallOp> calls;
      pending.pop_back_val()->walk(
          [&](func::CallOp call) { calls.push_back(call); });
      for (func::CallOp call : calls)
        inlineCall(call, pending);
    }
  }

  /// Returns the ops of the kernel.
  FailureOr<int64_t> embedKernel(gpu::LaunchFuncOp op, int depth) {
    auto kernel =
        symbols.lookupNearestSymbolFrom<gpu::GPUFuncOp>(op, op.getKernel());
    if (!kernel || kernel.isExternal() ||
        op->getParentOfType<gpu::GPUModuleOp>())
      return op.emitOpError(
          "must be in a host function, and launch a gpu.func that has a body");
    FailureOr<int64_t> size = prepare(kernel, depth + 1);
    if (failed(size) || failed(checkIndexWidth(kernel)))
      return failure();
    inlineCalls(kernel);
    launched.insert(kernel);
    return failed(inlineLaunch(op, kernel)) ? FailureOr<int64_t>(failure())
                                            : size;
  }

  /// Readies `function` and what it calls; returns its ops after inlining.
  FailureOr<int64_t> prepare(FunctionOpInterface function, int depth) {
    if (auto known = sizes.find(function); known != sizes.end())
      return known->second;
    sizes[function] = kInProgress;
    simplifyHostOps(function);
    if (failed(checkShapes(function)) || failed(structureBranches(function)))
      return failure();

    int64_t size = 0;
    WalkResult walk = function->walk([&](Operation *op) -> WalkResult {
      ++size;
      removeNotes(op);
      if (failed(straySettings.check(op)))
        return failure();
      if (isa<ProgramOp, ReturnOp, SizeOp, CheckOp, DataOp, FlagOp, CopyOp,
              OverwriteOp, ReadOp, DispatchOp, UpdateOp, RunOp>(op))
        return op->emitOpError(
            "is made by the pipeline, and cannot be part of its input");
      if (isa_and_present<index::IndexDialect>(op->getDialect())) {
        rewriteIndexOp(op);
        return success();
      }
      if (auto global = dyn_cast<memref::GetGlobalOp>(op))
        return embedGlobal(global);
      if (isPrint(op))
        return restatePrint(op);
      if (auto launch = dyn_cast<gpu::LaunchFuncOp>(op)) {
        FailureOr<int64_t> kernelSize = embedKernel(launch, depth);
        size += kernelSize.value_or(0);
        return success(succeeded(kernelSize));
      }
      auto call = dyn_cast<func::CallOp>(op);
      if (!call)
        return success();
      auto callee = symbols.lookupNearestSymbolFrom<func::FuncOp>(
          call, call.getCalleeAttr());
      if (callee.isExternal())
        return call.emitOpError()
               << "calls " << call.getCalleeAttr() << ", which has no body";
      if (depth > kMaxNesting)
        return call.emitOpError()
               << "is more than " << kMaxNesting << " calls deep";
      FailureOr<int64_t> calleeSize = prepare(callee, depth + 1);
      if (failed(calleeSize))
        return failure();
      if (*calleeSize == kInProgress)
        return call.emitOpError("is recursive, which SPIR-V does not allow");
      callees[call] = callee;
      size += *calleeSize;
      return success();
    });
    if (walk.wasInterrupted())
      return failure();
    if (size > kMaxKernelOps)
      return function.emitOpError() << "has more than " << kMaxKernelOps
                                    << " ops once its calls are inlined";
    return sizes[function] = size;
  }

  LogicalResult embedGlobal(memref::GetGlobalOp op) {
    auto global =
        symbols.lookupNearestSymbolFrom<memref::GlobalOp>(op, op.getNameAttr());
    if (spaceOf(op.getType()) == Space::Workgroup &&
        (global.isExternal() || global.isUninitialized()))
      return success();
    // Only the host has weights.
    bool isOnHost = !op->getParentOfType<gpu::GPUModuleOp>();
    ElementsAttr data = global.getConstantInitValue();
    if (!isOnHost || !isa_and_present<DenseResourceElementsAttr>(data))
      data = dyn_cast_if_present<ElementsAttr>(Attribute(toDense(data)));
    if (!data)
      return op.emitOpError("needs a constant global that holds its elements, "
                            "or one in workgroup memory without any");
    if (isa<SplatElementsAttr>(data) &&
        data.size() * storageBits(data.getElementType()) > 8 * kMaxSplatBytes)
      return op.emitOpError()
             << "repeats one value over more than " << (kMaxSplatBytes >> 20)
             << " MiB; use the value itself";
    ImplicitLocOpBuilder b(op.getLoc(), op);
    op->replaceAllUsesWith(DataOp::create(b, op.getType(), data));
    op.erase();
    return success();
  }

  /// Adds to `pending` the copied ops that may hold further calls.
  void inlineCall(func::CallOp call, SmallVectorImpl<Operation *> &pending) {
    Block &body = callees[call].getBody().front();
    OpBuilder builder(call);
    IRMapping mapping;
    call->replaceAllUsesWith(
        cloneBlock(builder, body, call.getOperands(), mapping));
    for (Operation &op : body.without_terminator())
      if (op.getNumRegions() != 0 || isa<func::CallOp>(op))
        pending.push_back(mapping.lookup(&op));
    for (auto [original, copy] : mapping.getOperationMap())
      if (isa<func::CallOp>(copy)) {
        func::FuncOp callee = callees[original];
        callees[copy] = callee;
      }
    call.erase();
  }

  static constexpr int64_t kInProgress = -1;
  StraySettings straySettings;
  SymbolTableCollection symbols;
  DenseMap<Operation *, int64_t> sizes;
  DenseMap<Operation *, func::FuncOp> callees;
};
} // namespace

static FailureOr<Target> commonTarget(ArrayRef<FunctionOpInterface> entries) {
  std::optional<Target> common;
  for (FunctionOpInterface function : entries) {
    std::optional<Target> stated = Target::lookup(function);
    if (stated && common && stated->attr() != common->attr())
      return function.emitOpError("has another target than an earlier kernel");
    if (stated)
      common = stated;
  }
  Target target = common ? *common : Target::of(entries.front());
  using Cap = spirv::Capability;
  bool isUsable =
      target.isOpenCL()
          ? !target.allows(Cap::Shader) && target.allows(Cap::Addresses) &&
                target.allows(Cap::Int64)
          : target.allows(Cap::Shader) &&
                spirv::TargetEnv(target.attr())
                    .allows(
                        spirv::Extension::SPV_KHR_storage_buffer_storage_class);
  if (!isUsable)
    return emitError(entries.front()->getLoc())
           << "the target needs either Shader with SPIR-V 1.3 or "
              "SPV_KHR_storage_buffer_storage_class, or else Kernel, Addresses "
              "and Int64";
  return target;
}

static LogicalResult gatherKernels(ModuleOp module) {
  if (failed(checkNesting(module)))
    return failure();
  FailureOr<SmallVector<FunctionOpInterface>> entries = findEntryPoints(module);
  if (failed(entries))
    return failure();
  Gatherer gatherer(module.getContext());
  for (FunctionOpInterface function : *entries)
    if (failed(gatherer.makeSelfContained(function)))
      return failure();
  SmallVector<FunctionOpInterface> all = *entries;
  for (Operation *kernel : gatherer.launched)
    all.push_back(cast<FunctionOpInterface>(kernel));
  FailureOr<Target> target = commonTarget(all);
  if (failed(target))
    return failure();

  for (FunctionOpInterface function : *entries)
    if (failed(allocateWorkgroupMemory(function)))
      return failure();
  for (FunctionOpInterface function : *entries) {
    function->remove();
    function->removeAttr(kTargetAttr);
    function->removeAttr(spirv::getTargetEnvAttrName());
  }
  module.getBody()->clear();
  module->setDiscardableAttrs(DictionaryAttr::get(module.getContext()));
  target->attachTo(module);

  for (FunctionOpInterface function : *entries)
    if (!isa<gpu::GPUFuncOp>(*function))
      module.push_back(function);
  gpu::GPUModuleOp kernels = kernelsOf(module);
  for (FunctionOpInterface function : *entries)
    if (isa<gpu::GPUFuncOp>(*function))
      kernels.getBody()->push_back(function);
  return success();
}

namespace {
struct GatherKernelsPass final : impl::GatherKernelsBase<GatherKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(gatherKernels(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
