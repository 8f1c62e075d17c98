#include "Conversion/Conversion.h"
#include "Dialect/Program.h"
#include "Emit/Emitter.h"
#include "Numerics/Expansions.h"
#include "Support/Passes.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_CONVERTKERNELS
#include "Support/Passes.h.inc"

/// Reports the first op that no stage knew, in words that a user can act on.
static LogicalResult checkLeftovers(Operation *root, bool isConverted) {
  WalkResult walk = root->walk([&](Operation *op) -> WalkResult {
    StringRef dialect = op->getName().getDialectNamespace();
    bool isKnown = op == root || dialect == "spirv";
    if (!isConverted)
      isKnown |=
          llvm::is_contained({"arith", "math", "spirv_ext"}, dialect) ||
          isa<func::FuncOp, func::CallOp, func::ReturnOp, gpu::GPUModuleOp,
              gpu::GPUFuncOp, gpu::ReturnOp, scf::ForOp, scf::IfOp,
              scf::WhileOp, scf::YieldOp, scf::ConditionOp, ub::PoisonOp,
              vector::FromElementsOp, vector::ToElementsOp>(op);
    if (isKnown &&
        llvm::none_of(op->getResultTypes(), llvm::IsaPred<TensorType>))
      return success();
    if (isConverted)
      return emitError(op->getLoc(),
                       "a SPIR-V op in a kernel works only on the "
                       "types i1, i32, i64, f32 and f64");
    return op->emitOpError("is not supported in a kernel");
  });
  return failure(walk.wasInterrupted());
}

static void declareEntryPoints(spirv::ModuleOp module, const Target &target) {
  auto builder = OpBuilder::atBlockEnd(module.getBody());
  for (auto function : module.getOps<spirv::FuncOp>()) {
    auto abi = dyn_cast_if_present<spirv::EntryPointABIAttr>(
        function->removeAttr(spirv::getEntryPointABIAttrName()));
    if (!abi)
      continue;
    function->removeAttr(gpu::GPUFuncOp::getNumWorkgroupAttributionsAttrName());
    // Its interface depends on the version, which is deduced last.
    spirv::EntryPointOp::create(builder, function.getLoc(),
                                target.isOpenCL()
                                    ? spirv::ExecutionModel::Kernel
                                    : spirv::ExecutionModel::GLCompute,
                                function, /*interfaceVars=*/{});
    spirv::ExecutionModeOp::create(builder, function.getLoc(), function,
                                   spirv::ExecutionMode::LocalSize,
                                   abi.getWorkgroupSize().asArrayRef());
  }
}

static LogicalResult emulateInt64(ModuleOp module) {
  module.walk([](scf::ForOp loop) {
    if (bitWidth(loop.getStep().getType()) > 32)
      rewriteAsWhile(loop);
  });
  for (auto function : kernelsOf(module).getOps<FunctionOpInterface>())
    if (failed(splitWideIntegers(function)))
      return failure();
  return success();
}

static LogicalResult convertKernels(ModuleOp module) {
  Target target = Target::of(module);
  ConversionOptions options;
  options.isInPipeline = true;
  if (failed(checkLeftovers(module, /*isConverted=*/false)))
    return failure();
  hideSigns(module);
  if (!target.isOpenCL())
    hideZeros(module);
  if ((!target.allows(spirv::Capability::Int64) &&
       failed(emulateInt64(module))) ||
      failed(convertToSpirv(module, options)) ||
      failed(checkLeftovers(module, /*isConverted=*/true)))
    return failure();

  auto converted = *module.getOps<spirv::ModuleOp>().begin();
  converted.removeSymNameAttr();
  converted->setDiscardableAttrs(
      {NamedAttribute(kLaunchAttr, module->removeAttr(kLaunchAttr))});
  // Upstream ties the width of a pointer to that of `index`.
  if (target.isOpenCL())
    converted.setAddressingModel(spirv::AddressingModel::Physical64);
  else
    simplifyLoops(converted);
  adoptVulkanMemoryModelIfNeeded(converted);
  declareEntryPoints(converted, target);
  return success();
}

namespace {
struct ConvertKernelsPass final : impl::ConvertKernelsBase<ConvertKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(convertKernels(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
