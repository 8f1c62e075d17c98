// What the arithmetic behind an index shows of its value.

#ifndef SPIRV_EXT_KERNELS_ADDRESSES_H
#define SPIRV_EXT_KERNELS_ADDRESSES_H

#include "Emit/Emitter.h"

namespace mlir::spirv_ext {

class Addresses {
public:
  /// `isGenerated` says that the compiler wrote the kernel's arithmetic.
  explicit Addresses(bool isGenerated) : isGenerated(isGenerated) {}

  /// How many low bits of `index` are certainly zero, up to 32.
  unsigned knownZeros(Int index);
  /// `index` / `divisor`, taken out of the terms of `index` where they allow,
  /// so that a driver sees an address that grows evenly with a loop's counter.
  Int divide(Int index, int64_t divisor) const;

private:
  unsigned knownZeros(Value value, int depth);
  std::optional<Int> divideTerms(Emitter &e, Value index, int64_t divisor,
                                 bool mayWrap, int depth) const;

  bool isGenerated;
  DenseMap<Value, unsigned> zeros;
};

} // namespace mlir::spirv_ext

#endif
