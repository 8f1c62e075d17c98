#include "Codegen/Schedules/ScalarProduct.h"

namespace mlir::spirv_ext {

/// The elements that a thread has under way, which hide the latency of memory.
constexpr int64_t kLoadsInFlight = 16, kDeepestChunk = 128;

ScalarLayout::ScalarLayout(const TileFactors &factors, int64_t mostSteps,
                           Extent tile, int64_t threadCount, int64_t room,
                           Role role)
    : tile(tile), isResident(role == Second) {
  const Target &target = factors.context.target;
  // Longer code lets a GPU load ahead, while it fits the cache. A CPU's driver
  // takes long to compile it.
  unrolled = !target.isGpu() ? 1 : role == Alone ? 16 : 8;
  threads = threadCount;
  while (block[0] * block[1] < tile[0] * tile[1] / threads)
    block[block[1] <= block[0] && block[1] < tile[1] ? 1
          : block[0] < tile[0]                       ? 0
                                                     : 1] *= 2;
  for (auto [side, pitch] : llvm::enumerate(pitches))
    // Spare words spread the stores of one row over the memory banks.
    pitch = tile[side] + kQuad * factors.sides[side].isAlongSteps;

  depth = std::clamp<int64_t>(
      llvm::bit_floor(uint64_t(kLoadsInFlight * threads /
                               (tile[0] * !isResident + tile[1]))),
      8, kDeepestChunk);
  // Narrow factors take fewer registers on their way, and the short sums of a
  // pair have little else to hide their barriers. OpenCL on a CPU saves and
  // restores the block at every barrier.
  bool isNarrow = std::max(factors.sides[0].narrowestBits,
                           factors.sides[1].narrowestBits) < 32;
  if ((target.isGpu() ? isNarrow || role != Alone : target.isOpenCL()) &&
      depth < kDeepestChunk)
    depth *= 2;
  depth = llvm::bit_ceil(uint64_t(std::clamp<int64_t>(mostSteps, 1, depth)));
  // A quad is kept for the marks.
  fit(room - kQuad, 1, [&] { return words(); });
}

ScalarProduct::ScalarProduct(const TileFactors &factors,
                             const ScalarLayout &layout, const TileStep &step,
                             Value memory, int64_t first)
    : ScalarLayout(layout), accumulator(factors.context, step, block),
      factors(factors), context(factors.context), e(factors.e), memory(memory),
      first(first), place(placeInGrid(threadNumber(e), tile[0] / block[0],
                                      tile[1] / block[1])) {
  if (!accumulator.mayHaveOddFactors())
    return;
  marks = allocateShared(e, 2, Type(), /*isWide=*/false);
  when(threadNumber(e) == 0, [&] {
    for (int parity : {0, 1})
      storeWords(e, marks, parity, emit(e, Int(0)));
  });
  gpu::BarrierOp::create(e);
}

/// A thread's rows, or columns, come in runs of neighbours. The runs of
/// neighbouring threads are neighbours too.
Int ScalarProduct::group(unsigned side, Int run) const {
  return run * (tile[side] / block[side]) + place[side];
}

SmallVector<Index> ScalarProduct::ownLines(Indexer &indexer,
                                           unsigned side) const {
  SmallVector<Index> mine;
  for (int64_t run = 0; run < block[side] / width(side); ++run)
    mine.append(factors.lines(indexer, side, group(side, run), width(side)));
  return mine;
}

Int ScalarProduct::address(unsigned side, Int chunk, Int slot, Int step) const {
  if (isResident && side == 0)
    return (chunk * depth + step) * pitches[0];
  return slot * words() + step * pitches[side] +
         (first + side * !isResident * depth * pitches[0]);
}

Values ScalarProduct::sum(Indexer &indexer, Steps steps, ValueRange state,
                          Int chunksBefore) {
  TileLoader loader(factors, *this);
  for (unsigned side = isResident; side < 2; ++side)
    loader.addPatches(indexer, side, kQuad,
                      factors.sides[side].isAlongSteps
                          ? std::clamp<int64_t>(
                                tile[side] / kQuad * depth / threads, 1, depth)
                          : 1);
  Int count = indexer.toInt(steps.count), firstMark = chunksBefore + 1;
  auto store = [&](const Patch &patch, Int chunk, Int slot,
                   ArrayRef<Value> values) {
    when(accumulator.isAnyOdd(patch.side, values), [&] {
      memref::AtomicRMWOp::create(e, arith::AtomicRMWKind::maxu,
                                  emit(e, firstMark + chunk), marks,
                                  fromBits(e, chunk % 2, e.getIndexType()));
    });
    when(patch.isNeeded, [&] {
      for (int64_t step = 0; step < patch.steps; ++step)
        storeWords(e, memory,
                   address(patch.side, chunk, slot,
                           patch.stepGroup * patch.steps + step) +
                       patch.lineGroup * kQuad,
                   values.slice(step * kQuad, kQuad));
    });
  };
  return loader.run(indexer, steps, state, store,
                    [&](Int chunk, Int slot, ValueRange before) {
                      Bool hasOdd = false;
                      if (marks)
                        hasOdd = Int(e, loadWords(e, marks, chunk % 2, 1,
                                                  e.getI32Type())[0]) >=
                                 firstMark + chunk;
                      return multiply(count, steps.count.divisor(), chunk, slot,
                                      hasOdd, before);
                    });
}

TileAccumulator::Factors ScalarProduct::loadFactors(Int chunk, Int slot,
                                                    Int step) {
  TileAccumulator::Factors loaded;
  for (unsigned side : {0, 1})
    for (int64_t run = 0; run < block[side] / width(side); ++run)
      loaded[side].append(loadWords(
          e, memory,
          address(side, chunk, slot, step) + group(side, run) * width(side),
          width(side), accumulator.model.factors[side].getType()));
  return loaded;
}

/// Takes chunk `chunk` of `count` steps, a multiple of `unit`, in stretches
/// that lie within one block of the tree.
Values ScalarProduct::multiply(Int count, int64_t unit, Int chunk, Int slot,
                               Bool hasOdd, ValueRange start) {
  bool hasBlocks = accumulator.model.hasBlocks,
       isShort = accumulator.model.isShort(context.subnormals);
  int64_t stretch = hasBlocks ? std::min(depth, kBlockTerms) : depth;
  int64_t width = isShort ? std::min(stretch, unrolled) : 1;
  auto takeQuickly = [&](Int step, ValueRange before) {
    Values state(before);
    for (int64_t each = 0; each < width; ++each)
      state = accumulator.step(state, loadFactors(chunk, slot, step + each));
    return state;
  };
  auto takeChecked = [&](Int step, ValueRange state) {
    return accumulator.checkedStep(state, loadFactors(chunk, slot, step));
  };
  return loop(e, 0, depth, stretch, start, [&](Int first, ValueRange before) {
    Int done = chunk * depth + first;
    Int left = select(chunk < 0, 0, count - done);
    Bool isQuick =
        (left >= stretch) & !(hasOdd | accumulator.isSuspect(before)) & isShort;
    Values state = loopIf(context, isQuick, first, first + stretch, width,
                          before, takeQuickly);
    if (accumulator.isGuarded || !isShort || unit % stretch != 0)
      state = loop(e, first, first + select(isQuick, 0, min(left, stretch)), 1,
                   state, takeChecked);
    if (!hasBlocks)
      return state;
    return accumulator.endBlockIf(
        (left > 0) &
            ((left <= stretch) | ((done + stretch) % kBlockTerms == 0)),
        state);
  });
}

/// A loop over the rows keeps the code of `use` short. Registers cannot be
/// indexed, so each trip moves the later rows up.
void ScalarProduct::forEachRun(ValueRange results,
                               function_ref<void(Int, Int, ValueRange)> use) {
  loop(e, 0, block[0], 1, results, [&](Int row, ValueRange left) {
    Int inTile = group(0, row / width(0)) * width(0) + row % width(0);
    for (int64_t run = 0; run < block[1] / width(1); ++run)
      use(inTile, group(1, run), left.slice(run * width(1), width(1)));
    Values next(left.drop_front(block[1]));
    llvm::append_range(next, left.take_back(block[1]));
    return next;
  });
}

void ScalarProduct::keep(ValueRange results, int64_t pitch) {
  for (int64_t column = 0; column < block[1]; ++column)
    for (int64_t run = 0; run < block[0] / kQuad; ++run) {
      Values quad;
      for (int64_t row = run * kQuad; row < (run + 1) * kQuad; ++row)
        quad.push_back(results[row * block[1] + column]);
      Int step = group(1, column / width(1)) * width(1) + column % width(1);
      storeWords(e, memory, step * pitch + group(0, run) * kQuad, quad);
    }
}

} // namespace mlir::spirv_ext
