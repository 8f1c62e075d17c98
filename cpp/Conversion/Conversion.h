#ifndef SPIRV_EXT_CONVERSION_CONVERSION_H
#define SPIRV_EXT_CONVERSION_CONVERSION_H

#include "Target/Target.h"
#include "mlir/Dialect/SPIRV/Transforms/SPIRVConversion.h"

namespace mlir::spirv_ext {

struct ConversionOptions {
  /// Empty means all.
  ArrayRef<std::string> dialects = {};
  bool emulateFloats = true;
  bool emulateNarrowTypes = true;
  /// Whether the stages of the pipeline have prepared the input. Then Int8,
  /// Int16 and Float16 are not used even where the target has them, since
  /// devices compute in 32-bit registers anyway.
  bool isInPipeline = false;
};

LogicalResult convertToSpirv(Operation *root, const ConversionOptions &options);

/// Upstream's converter, but a small float is the integer of its width, and a
/// type that the target lacks is never narrowed.
class StorageTypeConverter : public SPIRVTypeConverter {
public:
  StorageTypeConverter(const Target &target, const ConversionOptions &options);

  bool isNativeInteger(unsigned width) const;
  /// Whether `type`, or its element, is a small float that we hold as bits.
  bool isStoredAsInteger(Type type) const;

private:
  bool useNarrowTypes;
};

/// Upstream's pattern for `scf.for` leaves the results of a loop with no trips
/// undefined, and compares the bounds as signed registers whatever their type.
void rewriteAsWhile(scf::ForOp loop);

/// Gives each converted loop an empty continue block, and no Boolean phi.
/// NVIDIA's driver crashes on some branches in a continue block, and on some
/// phis that are given one Boolean twice.
void simplifyLoops(spirv::ModuleOp module);

/// Keeps a driver from proving the sign of a float whose bits are read.
void hideSigns(ModuleOp module);
/// Keeps a Vulkan driver from finding a zero among the terms of a sum.
void hideZeros(ModuleOp module);

/// Turns each `cf.switch`, which upstream cannot convert, into branches.
void rewriteSwitches(Operation *root);
/// Converting a function converts the arguments of its blocks, which the
/// branches that stay must then match.
void castBranchOperands(Operation *root);

/// Rewrites the `math` ops on native f16 that have no instruction, on bits or
/// in f32.
void expandHalves(Operation *root, bool isOpenCL);

void adoptVulkanMemoryModelIfNeeded(spirv::ModuleOp module);

/// Our patterns, which take precedence over upstream's for their dialect.
void populatePatterns(StringRef dialect, const StorageTypeConverter &converter,
                      RewritePatternSet &patterns);

} // namespace mlir::spirv_ext

#endif
