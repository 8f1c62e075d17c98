// The results that one thread of a tile keeps in registers, row by row.
//
// A plain f32 step runs on the device's own instructions. Those are right while
// the factors are not tiny and every sum is a multiple of the least normal
// number. Otherwise the step goes a row at a time, through ops that later
// stages guard.

#ifndef SPIRV_EXT_CODEGEN_SCHEDULES_TILEACCUMULATOR_H
#define SPIRV_EXT_CODEGEN_SCHEDULES_TILEACCUMULATOR_H

#include "Codegen/Schedules/Tiles.h"

namespace mlir::spirv_ext {

class TileAccumulator {
public:
  /// The factor of each row, and that of each column.
  using Factors = std::array<Values, 2>;

  TileAccumulator(const Tiles &tiles, Extent block);

  /// A state holds the sums of the current block of the tree; if `hasBlocks`,
  /// the totals of those before; and if `isGuarded`, whether a sum is tiny.
  Values start(ValueRange initial);
  Bool isSuspect(ValueRange state) const;
  /// For a state that is not suspect, and factors that are not tiny.
  Values step(ValueRange state, const Factors &factors);
  /// For any.
  Values checkedStep(ValueRange state, const Factors &factors);
  Values endBlockIf(Bool ends, ValueRange state);
  /// Row by row.
  Values totalsOf(ValueRange state);

  /// Whether a step is so little code that it can be repeated often.
  static bool isShort(const Tiles &tiles);

  bool hasBlocks, isGuarded = false, mayHaveTinyFactors = false;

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
  const Contraction &contraction;
  Accumulation accumulation;
  Extent block;
  /// Whether a step is an `fma` of f32, or a product and a sum.
  bool isPlain;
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
