// Cooperative matrices need Vulkan's memory model, which holds for a whole
// module. There a barrier orders only the accesses that ask for it.

#include "Conversion/Conversion.h"
#include "Support/Holds.h"

namespace mlir::spirv_ext {

using Semantics = spirv::MemorySemantics;

static bool isSharedAmongThreads(Value pointer,
                                 const DenseSet<Attribute> &coherent) {
  if (cast<spirv::PointerType>(pointer.getType()).getStorageClass() ==
      spirv::StorageClass::Workgroup)
    return true;
  while (auto chain = pointer.getDefiningOp<spirv::AccessChainOp>())
    pointer = chain.getBasePtr();
  auto address = pointer.getDefiningOp<spirv::AddressOfOp>();
  return address && coherent.contains(address.getVariableAttr());
}

void adoptVulkanMemoryModelIfNeeded(spirv::ModuleOp module) {
  if (!holds(module, [](Operation *op) {
        return llvm::any_of(op->getResultTypes(),
                            llvm::IsaPred<spirv::CooperativeMatrixType>);
      }))
    return;
  module.setMemoryModel(spirv::MemoryModel::Vulkan);
  DenseSet<Attribute> coherent;
  for (auto variable : module.getOps<spirv::GlobalVariableOp>())
    if (variable->removeAttr("coherent"))
      coherent.insert(FlatSymbolRefAttr::get(variable));

  constexpr auto kShared = spirv::MemoryAccess::NonPrivatePointer;
  module.walk([&](Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case<spirv::LoadOp, spirv::StoreOp>([&](auto access) {
          if (isSharedAmongThreads(access.getPtr(), coherent))
            access.setMemoryAccess(kShared);
        })
        .Case<spirv::KHRCooperativeMatrixLoadOp,
              spirv::KHRCooperativeMatrixStoreOp>([&](auto access) {
          if (isSharedAmongThreads(access.getPointer(), coherent))
            access.setMemoryOperand(kShared);
        })
        .Case<spirv::ControlBarrierOp, spirv::MemoryBarrierOp>(
            [](auto barrier) {
              if (bitEnumContainsAll(barrier.getMemorySemantics(),
                                     Semantics::AcquireRelease))
                barrier.setMemorySemantics(barrier.getMemorySemantics() |
                                           Semantics::MakeAvailable |
                                           Semantics::MakeVisible);
            });
    // This scope covers a dispatch too, and needs no further feature.
    if (auto scope = op->getAttrOfType<spirv::ScopeAttr>("memory_scope");
        scope && scope.getValue() == spirv::Scope::Device)
      op->setAttr(
          "memory_scope",
          spirv::ScopeAttr::get(op->getContext(), spirv::Scope::QueueFamily));
  });
}

} // namespace mlir::spirv_ext
