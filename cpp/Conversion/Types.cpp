#include "Conversion/Conversion.h"
#include "Numerics/Formats/Format.h"
#include "mlir/Conversion/GPUToSPIRV/GPUToSPIRV.h"

namespace mlir::spirv_ext {

using Cap = spirv::Capability;

static SPIRVConversionOptions stockOptions(const ConversionOptions &options) {
  SPIRVConversionOptions stock;
  stock.emulateUnsupportedFloatTypes = false;
  stock.emulateLT32BitScalarTypes = options.emulateNarrowTypes;
  return stock;
}

/// Upstream's converter asks for 8-bit storage on every target, but only a
/// shader needs it.
static spirv::TargetEnvAttr storageEnvironment(const Target &target) {
  spirv::TargetEnvAttr env = target.attr();
  if (target.allows(Cap::Shader) || !target.allows(Cap::Int8))
    return env;
  SmallVector<Cap> capabilities(env.getCapabilities());
  SmallVector<spirv::Extension> extensions(env.getExtensions());
  capabilities.push_back(Cap::StorageBuffer8BitAccess);
  extensions.push_back(spirv::Extension::SPV_KHR_8bit_storage);
  return spirv::TargetEnvAttr::get(
      spirv::VerCapExtAttr::get(env.getVersion(), capabilities, extensions,
                                env.getContext()),
      env.getResourceLimits(), env.getClientAPI(), env.getVendorID(),
      env.getDeviceType(), env.getDeviceID());
}

bool StorageTypeConverter::isNativeInteger(unsigned width) const {
  if (width == 8 || width == 16)
    return useNarrowTypes && allows(width == 8 ? Cap::Int8 : Cap::Int16);
  return width == 1 || width == 32 || (width == 64 && allows(Cap::Int64));
}

bool StorageTypeConverter::isStoredAsInteger(Type type) const {
  if (isa<spirv::CooperativeMatrixType>(type))
    return false;
  type = getElementTypeOrSelf(getElementTypeOrSelf(type));
  return Format::ofSmall(type) &&
         !(type.isF16() && useNarrowTypes && allows(Cap::Float16));
}

StorageTypeConverter::StorageTypeConverter(const Target &target,
                                           const ConversionOptions &options)
    : SPIRVTypeConverter(storageEnvironment(target), stockOptions(options)),
      useNarrowTypes(!options.isInPipeline) {
  populateMMAToSPIRVCoopMatrixTypeConversion(*this);
  // Returning nothing passes a type on to upstream's rules.
  addConversion([this](Type type) -> std::optional<Type> {
    if (isa<spirv::CooperativeMatrixType>(type))
      return type;
    MLIRContext *context = type.getContext();
    Type element = getElementTypeOrSelf(getElementTypeOrSelf(type));
    if (!element.isIntOrFloat())
      return std::nullopt;
    unsigned width = element.getIntOrFloatBitWidth();
    auto withElement = [&](Type replacement) {
      return convertType(type.replace([&](Type nested) {
        return nested == element ? std::optional(replacement) : std::nullopt;
      }));
    };
    if (isStoredAsInteger(element))
      return withElement(IntegerType::get(
          context, isa<MemRefType>(type) ? llvm::bit_ceil(width) : width));
    if (width > 32 &&
        (width > 64 || !allows(element.isF64() ? Cap::Float64 : Cap::Int64)))
      return Type();
    if (isa<FloatType>(element))
      return Format::of(element) ? std::nullopt : std::optional(Type());
    // Upstream wants a size in bytes, which a value does not need.
    if (auto tensor = dyn_cast<RankedTensorType>(type);
        tensor && width == 1 && tensor.hasStaticShape() &&
        tensor.getNumElements() > 0 &&
        llvm::isUInt<32>(tensor.getNumElements()))
      return tensor.getNumElements() == 1
                 ? element
                 : spirv::ArrayType::get(element, tensor.getNumElements());
    if (isa<BaseMemRefType>(type) || isNativeInteger(width))
      return std::nullopt;
    if (!getOptions().emulateLT32BitScalarTypes)
      return Type();
    return withElement(IntegerType::get(context, width <= 32 ? 32 : 64));
  });
}

} // namespace mlir::spirv_ext
