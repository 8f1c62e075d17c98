// Where a device's own f32 instructions are not enough, and the tests that tell
// when they are after all.

#ifndef SPIRV_EXT_NUMERICS_SUBNORMALS_H
#define SPIRV_EXT_NUMERICS_SUBNORMALS_H

#include "Emit/Emitter.h"
#include "Numerics/Options.h"
#include "Target/Target.h"

namespace mlir::spirv_ext {

/// On an `scf.if` whose condition is true. Its `else` side gives the same
/// values in less code, and runs where the `then` side would need care.
constexpr StringLiteral kSpeculativeNote = "spirv_ext.note.speculative";

/// On an `arith.scaling_extf` whose subnormal results nothing would keep.
constexpr StringLiteral kMayFlushNote = "spirv_ext.note.may_flush";

/// The exponent of the least normal f32.
constexpr int kLeastNormal = -126;
/// An f32 that is zero or at least 2 to this power is a multiple of the least
/// normal number, and so is any sum of such numbers.
constexpr int kLeastSafeTerm = kLeastNormal + 23;
/// So is the exact product of two that are zero or at least 2 to this power.
constexpr int kLeastSafeFactor = kLeastNormal / 2 + 23;

/// The greatest exponent of the scale of a native `arith.scaling_extf`. It
/// leaves room for a factor that the decoding has put off.
constexpr int kGreatestNativeScale = 100;

/// What the option `denormals` asks of an op, against what a target gives.
struct SubnormalRule {
  bool mustKeep(Operation *op) const;
  /// Whether `op` is f32 arithmetic whose instruction may lose a subnormal that
  /// must be kept.
  bool mayLose(Operation *op) const;
  /// Whether `op` is a strict f32 `fma` whose instruction may round twice.
  bool mayRoundTwice(Operation *op) const;
  bool needsCare(Operation *op) const {
    return mayLose(op) || mayRoundTwice(op);
  }

  Denormals mode;
  const Target &target;
};

/// Orders f32 values by magnitude as unsigned integers, but puts zeros last.
/// The top byte is the exponent's field, or one less.
Int nonzeroMagnitude(Emitter &emitter, Value x);
/// Whether the f32 `x` is not zero, and less than 2^`exponent` in magnitude.
Bool isBelow(Emitter &emitter, Value x, int exponent);
/// Whether Vulkan's `Fma` rounds once, to nearest. The device finds that out.
Bool fmaRoundsOnce(Emitter &emitter);

} // namespace mlir::spirv_ext

#endif
