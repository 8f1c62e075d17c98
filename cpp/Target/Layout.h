// How arrays lie in memory, as docs/calling-convention.md says.

#ifndef SPIRV_EXT_TARGET_LAYOUT_H
#define SPIRV_EXT_TARGET_LAYOUT_H

#include "Emit/Emitter.h"

namespace mlir::spirv_ext {

constexpr unsigned kMaxPushConstantWords = 32;
/// Every buffer is padded to a multiple of this.
constexpr unsigned kPaddingBits = 256 * 8;
/// The widest access that a device makes at once.
constexpr unsigned kWidestAccessBits = 128;

/// The bits that an element takes in memory; 0 if it cannot be stored.
unsigned storageBits(Type element);

/// The bytes of a `dense_resource` blob of this type. An element of less than a
/// byte has one to itself.
int64_t blobBytes(ShapedType type);
/// The content of a buffer that holds `data`: dense, or a resource with a blob.
std::string bytesOf(ElementsAttr data);

} // namespace mlir::spirv_ext

#endif
