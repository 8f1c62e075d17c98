#include "Target/Target.h"

#include "Dialect/FloatControls.h"
#include "mlir/AsmParser/AsmParser.h"

namespace mlir::spirv_ext {

using Cap = spirv::Capability;

constexpr StringLiteral kDefaultPreset = "vulkan1.2";

/// The text of a preset; empty for any other name.
static std::string presetText(StringRef name) {
  // What Vulkan guarantees. OpenCL guarantees one thread, but has as many in
  // practice.
  StringRef threads = name == "vulkan1.4" ? "256" : "128";
  auto text = [&](StringRef version, Twine capabilities, Twine extensions,
                  StringRef api) {
    return ("#spirv.target_env<#spirv.vce<" + version + ", [" + capabilities +
            "], [" + extensions + "]>, api=" + api +
            ", #spirv.resource_limits<"
            "max_compute_workgroup_invocations = " +
            threads + ", max_compute_workgroup_size = [" + threads + ", " +
            threads + ", 64]>>")
        .str();
  };
  StringRef capabilities =
      "Shader, Int8, Int16, Int64, Float16, Float64, StorageBuffer8BitAccess, "
      "StorageBuffer16BitAccess, GroupNonUniform, GroupNonUniformArithmetic, "
      "GroupNonUniformShuffle, SignedZeroInfNanPreserve, RoundingModeRTE";
  StringRef extensions =
      "SPV_KHR_storage_buffer_storage_class, SPV_KHR_8bit_storage, "
      "SPV_KHR_16bit_storage, SPV_KHR_float_controls";
  if (name == "vulkan1.1")
    return text("v1.3", "Shader, GroupNonUniform",
                "SPV_KHR_storage_buffer_storage_class", "Vulkan");
  if (name == "vulkan1.2")
    return text("v1.5", capabilities, extensions, "Vulkan");
  if (name == "vulkan1.4")
    return text("v1.6", capabilities + ", FloatControls2",
                extensions + ", SPV_KHR_float_controls2", "Vulkan");
  if (name == "opencl")
    return text("v1.2",
                "Kernel, Addresses, Int8, Int16, Int64, Float64, Vector16", "",
                "OpenCL");
  return "";
}

/// MLIR's parser refuses the capabilities and extensions that only `spirv_ext`
/// knows. This moves them from the bracketed lists of `text` to `additions`.
static std::string takeAdditions(StringRef text, MLIRContext *context,
                                 SetVector<Attribute> &additions) {
  std::string stock;
  while (text.contains('[') && text.split('[').second.contains(']')) {
    auto [before, rest] = text.split('[');
    auto [list, after] = rest.split(']');
    SmallVector<StringRef> kept;
    for (StringRef name : llvm::split(list, ','))
      if (std::optional<Capability> capability =
              symbolizeCapability(name.trim()))
        additions.insert(CapabilityAttr::get(context, *capability));
      else if (std::optional<Extension> extension =
                   symbolizeExtension(name.trim()))
        additions.insert(ExtensionAttr::get(context, *extension));
      else if (std::optional<Fact> fact = symbolizeFact(name.trim()))
        additions.insert(FactAttr::get(context, *fact));
      else
        kept.push_back(name);
    stock += (before + "[" + llvm::join(kept, ",") + "]").str();
    text = after;
  }
  return stock + text.str();
}

std::optional<Target> Target::parse(StringRef name, Location loc) {
  std::string text = presetText(name);
  if (text.empty() && !name.ltrim().starts_with("#spirv.target_env")) {
    emitError(loc) << "unknown target '" << name
                   << "'; expected vulkan1.1, vulkan1.2, vulkan1.4, opencl or "
                      "a #spirv.target_env";
    return std::nullopt;
  }
  if (text.empty())
    text = name.trim().str();
  SetVector<Attribute> additions;
  text = takeAdditions(text, loc.getContext(), additions);

  std::string problem;
  spirv::TargetEnvAttr attr;
  {
    ScopedDiagnosticHandler capture(loc.getContext(), [&](Diagnostic &error) {
      problem = problem.empty() ? error.str() : problem;
    });
    attr = dyn_cast_if_present<spirv::TargetEnvAttr>(
        parseAttribute(text, loc.getContext()));
  }
  if (attr && problem.empty())
    problem =
        problemWithAdditions(additions.getArrayRef(), attr.getTripleAttr());
  if (attr && problem.empty())
    return Target(
        attr, additions.empty()
                  ? nullptr
                  : ArrayAttr::get(loc.getContext(), additions.getArrayRef()));
  emitError(loc) << "invalid target '" << name << "': " << problem;
  return std::nullopt;
}

std::optional<Target> Target::lookup(Operation *op) {
  for (; op; op = op->getParentOp()) {
    if (auto attr = op->getAttrOfType<spirv::TargetEnvAttr>(
            spirv::getTargetEnvAttrName()))
      return Target(attr, op->getAttrOfType<ArrayAttr>(kTargetAttr));
    auto module = dyn_cast<gpu::GPUModuleOp>(op);
    if (module && module.getTargetsAttr())
      for (Attribute target : module.getTargetsAttr())
        if (auto attr = dyn_cast<spirv::TargetEnvAttr>(target))
          return Target(attr, /*additions=*/nullptr);
  }
  return std::nullopt;
}

Target Target::of(Operation *op) {
  std::optional<Target> stated = lookup(op);
  return stated ? *stated : *parse(kDefaultPreset, op->getLoc());
}

LogicalResult Target::applyOption(StringRef text, Operation *root) {
  if (text.empty())
    return success();
  std::optional<Target> target =
      parse(text, UnknownLoc::get(root->getContext()));
  if (!target)
    return failure();
  root->walk([&](Operation *op) {
    if (op == root || op->hasAttr(spirv::getTargetEnvAttrName()) ||
        isa<gpu::GPUModuleOp>(op))
      target->attachTo(op);
  });
  return success();
}

void Target::attachTo(Operation *op) const {
  op->setAttr(spirv::getTargetEnvAttrName(), attr());
  op->removeAttr(kTargetAttr);
  if (additions)
    op->setAttr(kTargetAttr, additions);
}

bool Target::allows(Cap capability) const {
  std::optional<ArrayRef<spirv::Extension>> extensions =
      getExtensions(capability);
  return env.allows(capability) && (!extensions || env.allows(*extensions)) &&
         env.getVersion() >=
             getMinVersion(capability).value_or(spirv::Version::V_1_0);
}

bool Target::allows(Capability capability) const {
  return additions &&
         llvm::is_contained(additions, CapabilityAttr::get(
                                           additions.getContext(), capability));
}

bool Target::has(Fact fact) const {
  // The mode can be stated only with its capability.
  if (fact == Fact::DenormPreserveF32 && !allows(Cap::DenormPreserve))
    return false;
  return additions &&
         llvm::is_contained(additions,
                            FactAttr::get(additions.getContext(), fact));
}

bool Target::hasIeeeArithmetic() const {
  return isOpenCL() || (allows(Cap::SignedZeroInfNanPreserve) &&
                        allows(Cap::RoundingModeRTE));
}

bool Target::hasNarrowStores(unsigned bits) const {
  if (bits == 8)
    return allows(Cap::Int8) &&
           (isOpenCL() || allows(Cap::StorageBuffer8BitAccess));
  return bits == 16 && allows(Cap::Int16) &&
         (isOpenCL() || allows(Cap::StorageBuffer16BitAccess));
}

const Target &TargetCache::of(Operation *op) {
  Operation *current = op->getParentWithTrait<OpTrait::IsIsolatedFromAbove>();
  if (!target || current != scope)
    target = Target::of(op);
  scope = current;
  return *target;
}

} // namespace mlir::spirv_ext
