#ifndef SPIRV_EXT_NUMERICS_FORMATS_PAIRDECODER_H
#define SPIRV_EXT_NUMERICS_FORMATS_PAIRDECODER_H

#include "Numerics/Formats/Codec.h"

namespace mlir::spirv_ext {

/// The algorithm of `decode`, on two lanes of a loaded word at once, in packed
/// f16. It takes half the instructions, which matters where a loop does little
/// but decode. It emits SPIR-V, and needs Float16 and IEEE arithmetic.
class PairDecoder {
public:
  explicit PairDecoder(Emitter &emitter) : e(emitter) {}

  /// Nothing unless `value` is a lane of a word, in a format whose values are
  /// all normal in f16. If `isShrunk`, the fields move into those of an f16 as
  /// they are, which gives the value times 2^-`shrinkage`; that needs a target
  /// that `hasExactHalves`.
  std::optional<Real> decode(Value value, const Policy &policy,
                             bool isShrunk = false);
  static int shrinkage(const Format &format);
  /// Packs two decoded halves as they are, and not by way of f32.
  static void skipConversions(spirv::GLPackHalf2x16Op op);

private:
  Value decodePair(const Format &format, Int word, int position,
                   const Policy &policy, bool isShrunk);

  Emitter &e;
  DenseMap<std::tuple<Block *, Value, Type, int, unsigned, int>, Value> pairs;
};

} // namespace mlir::spirv_ext

#endif
