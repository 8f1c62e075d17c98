// The elements of a fragment of scores that one thread holds. Which those are
// is the device's secret, so the thread finds out: it loads a fragment in which
// each element is the number of its own place.

#ifndef SPIRV_EXT_CODEGEN_SCHEDULES_ELEMENTS_H
#define SPIRV_EXT_CODEGEN_SCHEDULES_ELEMENTS_H

#include "Codegen/Schedules/Fragments.h"

namespace mlir::spirv_ext {

using Reals = SmallVector<Real, 8>;

/// The device's own instruction, which may give anything for a NaN.
Real quickMax(Real a, Real b);

class FragmentElements {
public:
  /// The quads that it needs in the memory of `Fragments`.
  static int64_t quadsFor(Units units, int64_t subgroups);
  /// It takes them from `first` on.
  FragmentElements(Emitter &emitter, Fragments &fragments, int64_t lanes,
                   int64_t subgroups, int64_t first);

  Reals of(Value fragment);
  Value join(ArrayRef<Real> elements);
  /// The row and the column of each element.
  SmallVector<std::array<Int, 2>> places();
  /// For each element, the largest of its row.
  Reals rowMaxima(ArrayRef<Real> elements);
  /// Rounds them to the units' type, as the first factor of a product. None may
  /// be negative.
  Values asFactors(ArrayRef<Reals> each);
  /// A second factor whose every element is 1.
  Value ones();
  /// Gives some threads each a quad of `fragment`, with its row and its number
  /// in the row.
  void forEachQuad(Value fragment,
                   function_ref<void(Int row, Int quad, ValueRange)> use);
  Bool holdsForAny(Bool condition);

  /// Of each thread.
  int64_t count;
  /// False on a device whose threads hold more.
  Bool isCountRight;

private:
  void meet();
  Value roundPair(Real low, Real high);
  Value halfOf(Value word, int32_t half);
  Value lengthOf(FragmentUse use);
  int64_t pitch() const { return columns / kQuad; }

  Emitter &e;
  Fragments &fragments;
  int64_t rows, columns, lanes, numbering;
  Int lane;
  /// The subgroup's own quads: a fragment of f32, and then one of the units'
  /// type.
  Int scratch;
  /// Whether a thread holds the same places of a first factor.
  Bool isFactorAlike;
};

} // namespace mlir::spirv_ext

#endif
