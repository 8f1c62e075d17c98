#include "Conversion/Requirements.h"

#include "Dialect/FloatControls.h"
#include "Kernels/Threads.h"
#include "Support/Passes.h"
#include "mlir/Dialect/SPIRV/Transforms/Passes.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_UPDATEVCE
#include "Support/Passes.h.inc"

Target targetOf(spirv::ModuleOp module) {
  if (!Target::lookup(module) &&
      module.getMemoryModel() == spirv::MemoryModel::OpenCL)
    return *Target::parse("opencl", module.getLoc());
  return Target::of(module);
}

static Operation *findUseOfFloatControls2(spirv::ModuleOp module) {
  Operation *use = nullptr;
  module.walk([&](Operation *op) {
    use = needsFloatControls2(op) ? op : nullptr;
    return use ? WalkResult::interrupt() : WalkResult::advance();
  });
  return use;
}

static void raiseVersion(spirv::ModuleOp module, spirv::Version least) {
  spirv::VerCapExtAttr triple = module.getVceTripleAttr();
  if (triple && triple.getVersion() < least)
    module.setVceTripleAttr(spirv::VerCapExtAttr::get(
        Builder(module).getI32IntegerAttr(uint32_t(least)),
        triple.getCapabilitiesAttr(), triple.getExtensionsAttr()));
}

void deduceFloatControls2(spirv::ModuleOp module) {
  if (!findUseOfFloatControls2(module))
    return;
  module->setAttr(kRequiresAttr, floatControls2(module.getContext()));
  raiseVersion(module, spirv::Version::V_1_2);
}

void declare(spirv::ModuleOp module, spirv::Capability capability,
             ArrayRef<spirv::Extension> extensions) {
  spirv::VerCapExtAttr triple = module.getVceTripleAttr();
  if (!triple)
    return;
  SetVector<spirv::Capability> capabilities(llvm::from_range,
                                            triple.getCapabilities());
  SetVector<spirv::Extension> all(llvm::from_range, triple.getExtensions());
  capabilities.insert(capability);
  all.insert_range(extensions);
  module.setVceTripleAttr(
      spirv::VerCapExtAttr::get(triple.getVersion(), capabilities.getArrayRef(),
                                all.getArrayRef(), module.getContext()));
}

/// Upstream's pass does not look at built-in variables.
static void deduceSubgroups(spirv::ModuleOp module) {
  if (llvm::is_contained(module.getVceTripleAttr().getCapabilities(),
                         spirv::Capability::Kernel) ||
      llvm::none_of(
          module.getOps<spirv::GlobalVariableOp>(), [](auto variable) {
            return variable.getBuiltIn().value_or("").contains("Subgroup");
          }))
    return;
  declare(module, spirv::Capability::GroupNonUniform);
  raiseVersion(module, spirv::Version::V_1_3);
}

/// Nor does it know what these ops need for their types.
static LogicalResult deduceFromResults(spirv::ModuleOp module,
                                       const Target &target) {
  WalkResult walk = module.walk([&](Operation *op) -> WalkResult {
    if (op->getNumResults() == 0)
      return success();
    Type type = op->getResult(0).getType();
    auto matrix = dyn_cast<spirv::CooperativeMatrixType>(type);
    bool isWideAtomic =
        type.isInteger(64) &&
        op->getName().getStringRef().starts_with("spirv.Atomic");
    if (!isWideAtomic && !(matrix && matrix.getElementType().isBF16()))
      return success();
    auto needed = matrix ? spirv::Capability::BFloat16CooperativeMatrixKHR
                         : spirv::Capability::Int64Atomics;
    declare(module, needed);
    return require(op, target, needed);
  });
  return failure(walk.wasInterrupted());
}

/// Whether `module` has workgroup memory and several entry points.
static bool sharesWorkgroupMemory(spirv::ModuleOp module) {
  return llvm::hasNItemsOrMore(module.getOps<spirv::EntryPointOp>(), 2) &&
         llvm::any_of(module.getOps<spirv::GlobalVariableOp>(),
                      [](spirv::GlobalVariableOp variable) {
                        return variable.storageClass() ==
                               spirv::StorageClass::Workgroup;
                      });
}

/// From SPIR-V 1.4 on an entry point lists every global that it uses; before
/// that, only its inputs and outputs.
static void fitInterfaces(spirv::ModuleOp module) {
  bool listsAll =
      module.getVceTripleAttr().getVersion() >= spirv::Version::V_1_4;
  DenseSet<Attribute> unlisted;
  for (auto variable : module.getOps<spirv::GlobalVariableOp>())
    if (!listsAll && variable.storageClass() != spirv::StorageClass::Input &&
        variable.storageClass() != spirv::StorageClass::Output)
      unlisted.insert(FlatSymbolRefAttr::get(variable));

  CallTree tree(module);
  for (auto entry : module.getOps<spirv::EntryPointOp>()) {
    SetVector<Attribute> interface(llvm::from_range, entry.getInterface());
    tree.walk(tree.lookup(entry.getFn()), [&](Operation *op) {
      if (auto address = dyn_cast<spirv::AddressOfOp>(op))
        interface.insert(address.getVariableAttr());
    });
    interface.remove_if(
        [&](Attribute name) { return unlisted.contains(name); });
    entry.setInterfaceAttr(
        ArrayAttr::get(entry.getContext(), interface.getArrayRef()));
  }
}

static LogicalResult updateRequirements(spirv::ModuleOp module) {
  Target target = targetOf(module);
  if (!Target::lookup(module))
    target.attachTo(module);
  module->removeAttr(kRequiresAttr);
  // The module is invalid until our part is deduced too, so it must not be
  // verified in between, as a nested pipeline would.
  PassManager upstream(module.getContext(),
                       spirv::ModuleOp::getOperationName());
  upstream.enableVerifier(false);
  upstream.addPass(spirv::createSPIRVUpdateVCEPass());
  if (failed(upstream.run(module)) || failed(deduceFromResults(module, target)))
    return failure();
  if (Operation *use = target.allows(Capability::FloatControls2)
                           ? nullptr
                           : findUseOfFloatControls2(module))
    return use->emitOpError(
        "needs the FloatControls2 capability, which the target lacks");
  deduceFloatControls2(module);
  deduceSubgroups(module);
  // Without full interfaces, NVIDIA's driver gives every kernel the workgroup
  // memory of all.
  if (!target.isOpenCL() &&
      target.attr().getVersion() >= spirv::Version::V_1_4 &&
      sharesWorkgroupMemory(module))
    raiseVersion(module, spirv::Version::V_1_4);
  fitInterfaces(module);
  return success();
}

namespace {
struct UpdateVcePass final : impl::UpdateVceBase<UpdateVcePass> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(Target::applyOption(target, getOperation())))
      return signalPassFailure();
    getOperation()->walk<WalkOrder::PreOrder>([&](spirv::ModuleOp module) {
      if (failed(updateRequirements(module)))
        signalPassFailure();
      return WalkResult::skip();
    });
  }
};
} // namespace

} // namespace mlir::spirv_ext
