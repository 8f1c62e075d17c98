#include "Kernels/Threads.h"

#include "Dialect/Program.h"
#include "mlir/Dialect/SPIRV/Transforms/SPIRVConversion.h"

namespace mlir::spirv_ext {

using spirv::BuiltIn;

LogicalResult require(Operation *op, const Target &target,
                      spirv::Capability capability) {
  if (target.allows(capability))
    return success();
  return op->emitOpError() << "needs the " << stringifyCapability(capability)
                           << " capability, which the target lacks";
}

static std::optional<BuiltIn> builtInOf(Operation *op) {
  return llvm::TypeSwitch<Operation *, std::optional<BuiltIn>>(op)
      .Case([](gpu::ThreadIdOp) { return BuiltIn::LocalInvocationId; })
      .Case([](gpu::BlockIdOp) { return BuiltIn::WorkgroupId; })
      .Case([](gpu::GlobalIdOp) { return BuiltIn::GlobalInvocationId; })
      .Case([](gpu::GridDimOp) { return BuiltIn::NumWorkgroups; })
      .Case([](gpu::LaneIdOp) { return BuiltIn::SubgroupLocalInvocationId; })
      .Case([](gpu::SubgroupIdOp) { return BuiltIn::SubgroupId; })
      .Case([](gpu::SubgroupSizeOp) { return BuiltIn::SubgroupSize; })
      .Case([](gpu::NumSubgroupsOp) { return BuiltIn::NumSubgroups; })
      .Default(std::nullopt);
}

static void emitBarrier(Emitter &e, const Target &target, bool isGenerated) {
  using Semantics = spirv::MemorySemantics;
  // `gpu.barrier` orders buffers too, but our own kernels need not pay for
  // that.
  Semantics semantics = Semantics::WorkgroupMemory;
  if (!isGenerated)
    semantics = semantics | (target.isOpenCL() ? Semantics::CrossWorkgroupMemory
                                               : Semantics::UniformMemory);
  spirv::ControlBarrierOp::create(e, spirv::Scope::Workgroup,
                                  spirv::Scope::Workgroup,
                                  semantics | Semantics::AcquireRelease);
}

/// OpenCL's `SubgroupSize` counts only the threads of this subgroup, which may
/// be the part-filled last one. Upstream cannot declare the other built-in.
static Value fullSubgroupSize(Emitter &e, Globals &globals) {
  auto type =
      spirv::PointerType::get(e.getI32Type(), spirv::StorageClass::Input);
  NamedAttribute builtIn(
      "built_in", e.getStringAttr(stringifyBuiltIn(BuiltIn::SubgroupMaxSize)));
  return spirv::LoadOp::create(
      e,
      spirv::AddressOfOp::create(
          e, type, globals.get(type, builtIn, "__builtin__SubgroupMaxSize__")));
}

LogicalResult lowerThreadOps(gpu::GPUFuncOp kernel, const Target &target,
                             WorkgroupSize size, Globals &globals) {
  Emitter e(kernel);
  WalkResult walk = kernel.walk([&](Operation *op) -> WalkResult {
    if (!isa_and_present<gpu::GPUDialect>(op->getDialect()) ||
        isa<gpu::GPUFuncOp, gpu::ReturnOp>(op))
      return success();
    e.moveBefore(op);
    if (isa<gpu::BarrierOp>(op)) {
      emitBarrier(e, target, kernel->hasAttr(kGeneratedNote));
      e.replace(op, {});
      return success();
    }

    Int value;
    auto axis = op->getAttrOfType<gpu::DimensionAttr>("dimension");
    std::optional<BuiltIn> builtIn = builtInOf(op);
    if (auto blockSize = dyn_cast<gpu::BlockDimOp>(op)) {
      value = size[unsigned(blockSize.getDimension())];
    } else if (!builtIn) {
      return op->emitOpError("is not supported in a kernel");
    } else if (axis) {
      // OpenCL's are `size_t`.
      Value all = spirv::getBuiltinVariableValue(
          op, *builtIn, e.getIntegerType(target.isOpenCL() ? 64 : 32), e);
      value = {e, spirv::CompositeExtractOp::create(e, all,
                                                    int32_t(axis.getValue()))};
    } else {
      if (failed(require(op, target, spirv::Capability::GroupNonUniform)))
        return failure();
      value = {e, target.isOpenCL() && *builtIn == BuiltIn::SubgroupSize
                      ? fullSubgroupSize(e, globals)
                      : spirv::getBuiltinVariableValue(op, *builtIn,
                                                       e.getI32Type(), e)};
    }
    e.replace(op, fromBits(e, value, e.getIndexType()));
    return success();
  });
  return failure(walk.wasInterrupted());
}

} // namespace mlir::spirv_ext
