// A merge sort in which each element of a merged run finds its own source.

#include "Input/Normalize/Sort.h"

namespace mlir::spirv_ext {

/// Where the element `index` comes from, when neighbouring runs of `width` are
/// merged in a row of `size`.
static Int sourceInMerge(TensorBuilder &b, Int index, Int width, Int size,
                         function_ref<Bool(Int, Int)> precedes) {
  Int taken = index & (width + width - 1), left = index - taken;
  Int leftCount = min(width, size - left), right = left + leftCount;
  Int rightCount = min(width, size - right);
  // Bisect for how many of the elements before this one are from the left run.
  Int fromLeft = repeat(
      b, {max(taken - rightCount, 0), min(taken, leftCount)},
      [](ArrayRef<Int> range) { return range[0] < range[1]; },
      [&](ArrayRef<Int> range) -> SmallVector<Int> {
        Int middle = (range[0] + range[1]) >> 1;
        Bool isEnough = precedes(right + (taken - 1 - middle), left + middle);
        return {select(isEnough, range[0], middle + 1),
                select(isEnough, middle, range[1])};
      })[0];
  Int fromRight = taken - fromLeft, last = size - 1;
  Int nextLeft = min(left + fromLeft, last),
      nextRight = min(right + fromRight, last);
  Bool isRightFirst = precedes(nextRight, nextLeft);
  isRightFirst = isRightFirst & (fromRight < rightCount);
  return select(isRightFirst | (fromLeft == leftCount), nextRight, nextLeft);
}

static Value merge(TensorBuilder &b, Value order, Int width,
                   ArrayRef<Int> sizes, unsigned dim, Precedes precedes) {
  return b.tabulate(sizes, b.getI32Type(), [&](const Indices &at) {
    auto original = [&](Int index) {
      return with(at, dim, b.indexOf(b.extract(order, with(at, dim, index))));
    };
    Int source =
        sourceInMerge(b, at[dim], width, sizes[dim], [&](Int i, Int j) {
          Indices first = original(i);
          return precedes(first, original(j));
        });
    return b.extract(order, with(at, dim, source));
  });
}

Value sortedOrder(TensorBuilder &b, ArrayRef<Int> sizes, unsigned dim,
                  Precedes precedes) {
  Value unsorted = b.tabulate(sizes, b.getI32Type(), [&](const Indices &at) {
    return resize(at[dim], 32).value;
  });
  SmallVector<Type> types = {b.getIndexType(), unsorted.getType()};
  SmallVector<Location> places(2, b.getLoc());
  auto passes =
      scf::WhileOp::create(b, types, ValueRange{b.valueOf(1), unsorted});
  OpBuilder::InsertionGuard guard(b);
  ValueRange state =
      b.createBlock(&passes.getBefore(), {}, types, places)->getArguments();
  scf::ConditionOp::create(b, emit(b, Int(b, state[0]) < sizes[dim]), state);
  state = b.createBlock(&passes.getAfter(), {}, types, places)->getArguments();
  Int width(b, state[0]);
  Value merged = merge(b, state[1], width, sizes, dim, precedes);
  scf::YieldOp::create(b, ValueRange{(width * 2).value, merged});
  return passes.getResult(1);
}

Value permute(TensorBuilder &b, Value tensor, Value order, unsigned dim) {
  return b.tabulate(
      b.sizesOf(order), getElementTypeOrSelf(tensor), [&](const Indices &at) {
        return b.extract(tensor,
                         with(at, dim, b.indexOf(b.extract(order, at))));
      });
}

} // namespace mlir::spirv_ext
