#ifndef SPIRV_EXT_INPUT_NORMALIZE_FLOATRANKS_H
#define SPIRV_EXT_INPUT_NORMALIZE_FLOATRANKS_H

#include "Emit/Emitter.h"
#include "Numerics/Formats/Format.h"

namespace mlir::spirv_ext {

/// Numbers the codes of a float type from -inf up to +inf, and then the NaNs.
/// An i32 compares faster than a small float, or an f32 that may be subnormal.
class FloatRanks {
public:
  /// Only for a type of at most 32 bits that has infinities.
  static std::optional<FloatRanks> of(Type type) {
    const Format *format = Format::of(type);
    if (!format || !format->hasInfinity() || format->width() > 32)
      return std::nullopt;
    return FloatRanks(type, *format);
  }

  Value rankOf(Emitter &e, Value number) const {
    Int bits = bitsOf(e, number) << spare;
    return ((bits ^ (shiftRightSigned(bits, 31) | INT32_MIN)) - lowest()).value;
  }

  Value numberOf(Emitter &e, Value rank) const {
    Int rising = Int(e, rank) + lowest();
    Int bits = rising ^ (shiftRightSigned(~rising, 31) | INT32_MIN);
    return fromBits(e, bits >> spare, type);
  }

  /// The two zeros tie, and so do all NaNs.
  Bool isBelow(Int low, Int high) const {
    Bool isNumber = unsignedLess(low, 2 * infinity + 2);
    Bool isNotZero = low != infinity;
    isNotZero = isNotZero | (high != infinity + 1);
    return unsignedLess(low, high) & isNumber & isNotZero;
  }

private:
  FloatRanks(Type type, const Format &format)
      : type(type), spare(32 - format.width()),
        infinity((format.maxCode() + 1) << spare) {}

  /// What the bits of -inf are once they are flipped to rise with the number.
  int64_t lowest() const { return INT32_MAX - infinity; }

  Type type;
  /// A code stands in the high bits of a word, above so many others.
  int64_t spare, infinity;
};

} // namespace mlir::spirv_ext

#endif
