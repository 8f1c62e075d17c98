// Limits on the input, far above real use, so that a runaway program is refused
// before it exhausts the stack or the memory. docs/usage.md lists them.

#ifndef SPIRV_EXT_SUPPORT_LIMITS_H
#define SPIRV_EXT_SUPPORT_LIMITS_H

#include <cstdint>

namespace mlir::spirv_ext {

constexpr int64_t kMaxSourceBytes = int64_t(1) << 31;
constexpr int64_t kMaxNesting = 256;
constexpr int64_t kMaxVectorLength = 4096;
/// A global whose elements are all alike, since its source is so much shorter.
constexpr int64_t kMaxSplatBytes = int64_t(1) << 26;
/// Ops in one kernel once calls are inlined and lanes unrolled.
constexpr int64_t kMaxKernelOps = 500'000;
/// `index` has 32 bits on every target.
constexpr int64_t kMaxElements = (int64_t(1) << 31) - 1;

} // namespace mlir::spirv_ext

#endif
