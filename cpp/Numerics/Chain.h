// A device that flushes subnormals is still right wherever none can arise. This
// follows lower bounds on magnitudes through some f32 ops, and so finds the few
// values that must be tested for all of the ops to be right.

#ifndef SPIRV_EXT_NUMERICS_CHAIN_H
#define SPIRV_EXT_NUMERICS_CHAIN_H

#include "Numerics/Subnormals.h"

namespace mlir::spirv_ext {

class Chain {
public:
  /// Within `loop`, it may also ask that an invariant addend be far from zero.
  explicit Chain(const SubnormalRule &rule, scf::ForOp loop = nullptr);

  /// Takes the ops in order.
  void add(Operation *op);
  /// Whether no trip of the loop needs a test of its own. If so, the tests now
  /// cover the loop's initial values.
  bool holdsForEveryTrip();

  bool needsTest() const {
    return !tests.empty() || !leastScales.empty() || needsFusedFma;
  }
  /// Whether the device's instructions may have gone wrong.
  Bool emitSuspicion(Emitter &emitter) const;

  /// The ops that may use the device's instructions where there is no
  /// suspicion.
  SmallVector<Operation *> natives;

private:
  /// A finite value is a multiple of 2^`quantum`, and is zero or at least
  /// 2^`least` in magnitude.
  struct Floor {
    int least = kLeastNormal - 23, quantum = kLeastNormal - 23;
    bool isNonzero = false;
  };

  Floor floorOf(Value value) const;
  void require(Value value, int least, bool isNonzero = false);
  void requireProduct(Value a, Value b, int least);
  bool absorbs(Value addend);
  Floor addSum(Operation *op);
  Floor addProduct(Operation *op);
  Floor addFma(math::FmaOp op);
  std::optional<Floor> addScaling(arith::ScalingExtFOp op);
  bool isSafe(arith::CmpFOp op) const;

  const SubnormalRule &rule;
  scf::ForOp loop;
  DenseMap<Value, Floor> floors;
  llvm::MapVector<Value, Floor> tests;
  /// The least exponent that each scale of a native scaling may have.
  llvm::MapVector<Value, int> leastScales;
  bool needsFusedFma = false;
};

} // namespace mlir::spirv_ext

#endif
