// The launch description of docs/calling-convention.md, and the layout of
// arrays in memory.

#ifndef SPIRV_EXT_TARGET_DESCRIPTION_H
#define SPIRV_EXT_TARGET_DESCRIPTION_H

#include "Emit/Emitter.h"

namespace mlir::spirv_ext {

namespace json = llvm::json;

constexpr int kFormatVersion = 1;
constexpr unsigned kMaxPushConstantWords = 32;
/// Every buffer is padded to a multiple of this.
constexpr unsigned kPaddingBits = 256 * 8;
/// The widest access that a device makes at once.
constexpr unsigned kWidestAccessBits = 128;

/// The kernels that come from one tensor function follow one another. The first
/// carries the function's description, and each its own workgroup count; both
/// are JSON.
constexpr StringLiteral kSignatureAttr = "spirv_ext_signature";
constexpr StringLiteral kWorkgroupsAttr = "spirv_ext_workgroups";

/// The bits that an element takes in memory; 0 if it cannot be stored.
unsigned storageBits(Type element);

/// A description with the name, kind and arguments of `function`, and every
/// other list empty. Its parameters are the words of the scalar arguments, and
/// then the dynamic sizes.
FailureOr<json::Object> describeSignature(FunctionOpInterface function,
                                          StringRef kind);
json::Object describeType(Type element);
json::Value describeConstant(DenseElementsAttr data);

std::string toText(const json::Value &value);
json::Value fromText(Attribute text);

} // namespace mlir::spirv_ext

#endif
