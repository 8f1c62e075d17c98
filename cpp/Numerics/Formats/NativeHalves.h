#ifndef SPIRV_EXT_NUMERICS_FORMATS_NATIVEHALVES_H
#define SPIRV_EXT_NUMERICS_FORMATS_NATIVEHALVES_H

#include "Numerics/Formats/SmallArithmetic.h"

namespace mlir::spirv_ext {

/// A word with the device's own 16-bit float `half` in both of its halves.
Int inBothHalves(Emitter &emitter, Value half);
/// The low half of `word`, as the device's own 16-bit float of `type`.
Value lowHalfOf(Int word, Type type);

/// f16 on the device's own instructions, as SPIR-V. It is exact on a target
/// that `hasExactHalves`. Between ops an f16 still lives in a word.
class NativeHalves {
public:
  explicit NativeHalves(Emitter &emitter) : e(emitter) {}

  Value compute(Operator op, Value a, Value b, const Policy &policy);
  Real widen(Value value);
  Value narrow(Real value);

private:
  Value toDevice(Value value);

  Emitter &e;
  /// The device's value for each of ours that an instruction made.
  DenseMap<Value, Value> made;
};

} // namespace mlir::spirv_ext

#endif
