// The results that one thread of a tile keeps in registers, row by row.
//
// A plain f32 step runs on the device's own instructions. Those are right while
// the factors are not tiny and every sum is a multiple of the least normal
// number. Otherwise the step goes a row at a time, through ops that later
// stages guard.

#ifndef SPIRV_EXT_CODEGEN_SCHEDULES_TILEACCUMULATOR_H
#define SPIRV_EXT_CODEGEN_SCHEDULES_TILEACCUMULATOR_H

#include "Analysis/NumberRange.h"
#include "Codegen/Schedules/TileLoader.h"

namespace mlir::spirv_ext {

/// How a result of a tile takes in the product of two factors.
struct TileStep {
  static TileStep of(linalg::LinalgOp op, const Contraction &contraction,
                     int64_t mostSteps);
  /// An `fma` of f32, in the tree.
  static TileStep ofFma(Emitter &emitter, std::array<NumberRange, 2> ranges,
                        int64_t mostSteps, arith::FastMathFlags flags);

  bool isPlainF32() const;
  /// Whether it is so little code that it can be repeated often.
  bool isShort(const SubnormalRule &rule) const;

  Accumulation accumulation;
  /// From the product to the new total.
  SmallVector<Operation *> ops;
  std::array<Value, 2> factors;
  std::array<NumberRange, 2> ranges;
  int64_t mostSteps;
  /// Whether there are several blocks of the tree.
  bool hasBlocks;
  bool mayStartTiny = false;
  /// Whether a first factor of -0 adds nothing, whatever the second is.
  bool isGated = false;
  /// Holds `ops`, if no op of the function does.
  std::shared_ptr<Block> body = nullptr;
};

class TileAccumulator {
public:
  /// The factor of each row, and that of each column.
  using Factors = std::array<Values, 2>;

  TileAccumulator(KernelContext &context, TileStep model, Extent block);

  /// A state holds the sums of the current block of the tree; if `hasBlocks`,
  /// the totals of those before; and if `isGuarded`, whether a sum is tiny.
  Values start(ValueRange initial);
  /// Between two blocks, a shorter list can stand for a state.
  Values pause(ValueRange state) const { return state.drop_front(size); }
  Values resume(ValueRange paused);
  Bool isSuspect(ValueRange state) const;
  /// For a state that is not suspect, and factors that are not odd.
  Values step(ValueRange state, const Factors &factors);
  /// For any.
  Values checkedStep(ValueRange state, const Factors &factors);
  Values endBlockIf(Bool ends, ValueRange state);
  /// Row by row.
  Values totalsOf(ValueRange state);

  /// Whether the quick step would be wrong with one of these on `side`.
  Bool isAnyOdd(unsigned side, ArrayRef<Value> factors);
  bool mayHaveOddFactors() const { return mayHaveTinyFactors || model.isGated; }

  const TileStep model;
  bool isGuarded = false;

private:
  using Rows = SmallVector<Values, 3>;
  Values rowByRow(Bool runs, ArrayRef<ValueRange> lists, Bool wasSuspect,
                  function_ref<Bool(Rows &)> change);
  Bool isAnyTiny(ValueRange sums);
  Value takeStep(Value total, Value row, Value column, bool isNative);
  Value keepWhole(Value result);
  Value convert(Value value, Type type);
  Value vectorOf(ValueRange values);
  Value wrap(Value total);
  Value unwrap(Value carried);
  Values pack(ValueRange totals);
  Values unpack(ValueRange packed);
  Values neutralTotals();

  KernelContext &context;
  Emitter &e;
  const Accumulation &accumulation = model.accumulation;
  Extent block;
  /// Whether a step is an `fma` of f32, or a product and a sum.
  bool isPlain;
  bool mayHaveTinyFactors = false;
  /// Whether the sum of two totals may lose a subnormal.
  bool mayTotalsFlush;
  /// Fusing a product that is exact changes no bit.
  bool isProductExact = false;
  /// Whether the device's `fma` must be shown to round once, and the outcome.
  bool needsFusedFma = false;
  Bool isUnfused = false;
  /// The results that one instruction works on, and the instructions of a step.
  int64_t lanes = 1, size;
};

} // namespace mlir::spirv_ext

#endif
