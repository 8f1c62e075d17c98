// What a device offers: a `#spirv.target_env` and our additions to it.

#ifndef SPIRV_EXT_TARGET_TARGET_H
#define SPIRV_EXT_TARGET_TARGET_H

#include "Dialect/Dialect.h"

namespace mlir::spirv_ext {

class Target {
public:
  /// Reads a preset's name or a `#spirv.target_env`; reports errors at `loc`.
  static std::optional<Target> parse(StringRef text, Location loc);
  /// The target that `op` or an op around it states.
  static std::optional<Target> lookup(Operation *op);
  /// The same, or else the default preset.
  static Target of(Operation *op);
  /// Gives `root` the target that a pass option names, if it names one.
  static LogicalResult applyOption(StringRef text, Operation *root);

  void attachTo(Operation *op) const;

  spirv::TargetEnvAttr attr() const { return env.getAttr(); }
  spirv::ResourceLimitsAttr limits() const { return env.getResourceLimits(); }
  /// Whether it has the capability, and the version and extension that go with
  /// it.
  bool allows(spirv::Capability capability) const;
  /// The same, for a capability that the SPIR-V dialect does not know.
  bool allows(Capability capability) const;
  bool has(Fact fact) const;
  bool isOpenCL() const { return allows(spirv::Capability::Kernel); }
  /// f32 arithmetic can be made to round to nearest even and to keep NaN,
  /// infinity and -0.
  bool hasIeeeArithmetic() const;
  /// They are kept by `+`, `-`, `*` and `/`, but not by GLSL.std.450 or
  /// subgroup instructions, which only float_controls2 reaches.
  bool keepsSpecialsOnlyInBasicOps() const {
    return !isOpenCL() && allows(spirv::Capability::SignedZeroInfNanPreserve) &&
           !allows(Capability::FloatControls2);
  }
  /// f16 arithmetic can be made exact, subnormals included.
  bool hasExactHalves() const {
    return !isOpenCL() && hasIeeeArithmetic() &&
           allows(spirv::Capability::Float16) &&
           allows(spirv::Capability::DenormPreserve);
  }
  /// Whether f32 `fma` keeps subnormals. OpenCL has no mode for that, so there
  /// the capability stands for the device's own report.
  bool keepsSubnormalsInFma() const {
    return isOpenCL() ? allows(spirv::Capability::DenormPreserve)
                      : has(Fact::DenormPreserveF32);
  }
  /// Whether f32 `+`, `-` and `*` do.
  bool keepsSubnormalsInBasicOps() const {
    return keepsSubnormalsInFma() || has(Fact::BasicOpsKeepSubnormals);
  }
  /// Whether it is known to be one, as opposed to a driver for CPUs.
  bool isGpu() const { return limits().getMaxSubgroupSize().value_or(0) >= 32; }
  bool hasMatrixUnits() const {
    return allows(spirv::Capability::CooperativeMatrixKHR) &&
           allows(spirv::Capability::VulkanMemoryModel);
  }
  /// Whether a store of `bits` bits to a buffer leaves its neighbours alone.
  bool hasNarrowStores(unsigned bits) const;

private:
  Target(spirv::TargetEnvAttr attr, ArrayAttr additions)
      : env(attr), additions(additions) {}

  spirv::TargetEnv env;
  /// Capabilities, extensions and facts of `spirv_ext`; null if there are none.
  ArrayAttr additions;
};

/// Remembers `Target::of` across the ops of one function.
class TargetCache {
public:
  const Target &of(Operation *op);

private:
  Operation *scope = nullptr;
  std::optional<Target> target;
};

} // namespace mlir::spirv_ext

#endif
