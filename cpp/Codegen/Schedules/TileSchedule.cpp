// Tiles without matrix units. Each thread keeps a block of results in
// registers, and takes the steps of each in order, so tiling changes no bit.
// Workgroup memory holds a line of words for each step of a chunk.

#include "Codegen/Schedules/TileAccumulator.h"
#include "Codegen/Schedules/TileLoader.h"
#include "Codegen/Tree.h"

namespace mlir::spirv_ext {

/// A thread's block has at most this many results, and a workgroup has at least
/// this many threads if its tile is large enough.
constexpr int64_t kLargestBlock = 64, kBusyThreads = 128;
/// The elements that a thread has under way, which hide the latency of memory.
constexpr int64_t kLoadsInFlight = 16, kDeepestChunk = 128;
constexpr double kLoadCost = 16;

/// A step of much code gains nothing by sharing its loads more widely.
static int64_t largestBlock(const Tiles &tiles) {
  return TileAccumulator::isShort(tiles) ? kLargestBlock : kLargestBlock / 8;
}

namespace {
struct ScalarLayout : Chunks {
  ScalarLayout(const Tiles &tiles, Extent tile) : tile(tile) {
    const Target &target = tiles.context.target;
    int64_t area = tile[0] * tile[1];
    threads = std::clamp<int64_t>(area / largestBlock(tiles),
                                  std::min(area, kBusyThreads), 256);
    threads = threadsFor(target, threads);
    while (block[0] * block[1] < area / threads)
      block[block[1] <= block[0] && block[1] < tile[1] ? 1
            : block[0] < tile[0]                       ? 0
                                                       : 1] *= 2;
    for (auto [side, pitch] : llvm::enumerate(pitches))
      // Spare words spread the stores of one row over the memory banks.
      pitch = tile[side] + kQuad * tiles.contraction.sides[side].isAlongSteps;

    depth =
        std::clamp<int64_t>(llvm::bit_floor(uint64_t(kLoadsInFlight * threads /
                                                     (tile[0] + tile[1]))),
                            8, kDeepestChunk);
    // Narrow factors take fewer registers on their way. OpenCL on a CPU saves
    // and restores the block at every barrier.
    bool isNarrow =
        std::max(tiles.narrowestBits(0), tiles.narrowestBits(1)) < 32;
    if ((target.isGpu() ? isNarrow : target.isOpenCL()) &&
        depth < kDeepestChunk)
      depth *= 2;
    depth = llvm::bit_ceil(
        uint64_t(std::clamp<int64_t>(tiles.nest.mostSteps, 1, depth)));
    // A quad is kept for the marks of tiny factors.
    fit(target.limits().getMaxComputeSharedMemorySize() / 4 - kQuad, 1,
        [&] { return words(); });
  }

  /// Of one slot.
  int64_t words() const { return depth * (pitches[0] + pitches[1]); }

  Extent tile, block = {1, 1}, pitches;
};

class ScalarTiles : ScalarLayout {
public:
  ScalarTiles(Tiles &tiles, Extent tile)
      : ScalarLayout(tiles, tile), tiles(tiles), context(tiles.context),
        e(tiles.e), loader(tiles, *this), accumulator(tiles, block),
        memory(allocateShared(e, slots * words())),
        place(placeInGrid(threadNumber(e), tile[0] / block[0],
                          tile[1] / block[1])) {}

  Launch emit(Indexer &indexer) {
    AffineExpr workgroups = tiles.place(indexer, tile);
    for (unsigned side : {0, 1}) {
      int64_t quads = tile[side] / kQuad;
      loader.addPatches(
          indexer, side, kQuad,
          tiles.contraction.sides[side].isAlongSteps
              ? std::clamp<int64_t>(quads * depth / threads, 1, depth)
              : 1);
    }
    if (accumulator.mayHaveTinyFactors) {
      tinyMarks = allocateShared(e, 2, Type(), /*isWide=*/false);
      when(threadNumber(e) == 0, [&] {
        for (int parity : {0, 1})
          storeWords(e, tinyMarks, parity, spirv_ext::emit(e, Int(0)));
      });
      gpu::BarrierOp::create(e);
    }
    finish(indexer, sumAll(indexer));
    return {int32_t(threads), workgroups};
  }

private:
  /// A thread's rows, or columns, come in runs of neighbours. The runs of
  /// neighbouring threads are neighbours too.
  int64_t width(unsigned side) const { return std::min(block[side], kQuad); }
  Int group(unsigned side, Int run) const {
    return run * (tile[side] / block[side]) + place[side];
  }

  Int address(unsigned side, Int slot, Int step) const {
    return slot * words() + step * pitches[side] + side * depth * pitches[0];
  }

  Values initialValues(Indexer &indexer) {
    std::array<SmallVector<Index>, 2> mine;
    for (unsigned side : {0, 1})
      for (int64_t run = 0; run < block[side] / width(side); ++run)
        llvm::append_range(
            mine[side],
            tiles.lines(indexer, side, group(side, run), width(side)));
    return tiles.initialValues(indexer, mine[0], mine[1]);
  }

  Values sumAll(Indexer &outer) {
    Steps all = tiles.steps(outer);
    if (!accumulator.hasBlocks || tiles.nest.mostSteps <= kGroupTerms)
      return sum(outer, all, initialValues(outer));

    // The upper levels of the tree would not fit the registers. So each has a
    // place in private memory, and a level's value here is that place; 0 stands
    // for a level that has no sum yet.
    Accumulation total = *Accumulation::of(tiles.op, 0);
    int64_t size = block[0] * block[1];
    Value levels = memref::AllocaOp::create(
        e, MemRefType::get(kMostLevels * size, total.total.getType()));
    auto at = [&](Int place) { return fromBits(e, place, e.getIndexType()); };
    auto load = [&](Int place) -> Value {
      return memref::LoadOp::create(e, levels, at(place));
    };
    Value zero = spirv_ext::emit(e, Int(0));
    auto addLevel = [&](ValueRange before, ValueRange child) {
      Int from(e, child.front()), to = from + size;
      Bool isFirst = Int(e, before.front()) == 0;
      loop(e, 0, size + hiddenZero(e), 1, {}, [&](Int i, ValueRange) {
        Value sum = load(from + i);
        Values next = branch(
            isFirst, [&] { return Values{sum}; },
            [&] { return Values{total.combine(e, load(to + i), sum)}; });
        memref::StoreOp::create(e, next.front(), levels, at(to + i));
        return Values();
      });
      return Values{to.value};
    };
    auto sumGroup = [&](Int group) {
      Indexer indexer = outer;
      Values start = initialValues(indexer);
      for (Value &value : start)
        value = selectValue(group == 0, value, total.identity(e));
      Steps steps = all.piece(indexer, indexer.fromValue(group), kGroupTerms);
      for (auto [i, value] : llvm::enumerate(sum(indexer, steps, start)))
        memref::StoreOp::create(e, value, levels, at(i));
      return Values{zero};
    };
    Int root(e, sumGroups(e, max(all.pieces(outer, kGroupTerms), 1),
                          llvm::divideCeil(tiles.nest.mostSteps, kGroupTerms),
                          zero, addLevel, sumGroup)
                    .front());
    return llvm::map_to_vector<4>(llvm::seq(size),
                                  [&](int64_t i) { return load(root + i); });
  }

  Values sum(Indexer &indexer, Steps steps, ValueRange initial) {
    Int count = indexer.toInt(steps.count);
    // A chunk with a tiny factor leaves this number, which only ever grows.
    Int firstMark = indexer.toInt(steps.first) / depth + 1;
    return accumulator.totalsOf(loader.run(
        indexer, steps, accumulator.start(initial),
        [&](const Patch &patch, Int chunk, Int slot, ArrayRef<Value> values) {
          if (tinyMarks)
            markIfTiny(values, chunk % 2, firstMark + chunk);
          store(patch, slot, values);
        },
        [&](Int chunk, Int slot, ValueRange state) {
          Bool hasTiny = false;
          if (tinyMarks)
            hasTiny = Int(e, loadWords(e, tinyMarks, chunk % 2, 1,
                                       e.getI32Type())[0]) >= firstMark + chunk;
          return multiply(count, steps.count.divisor(), chunk, slot, hasTiny,
                          state);
        }));
  }

  void markIfTiny(ArrayRef<Value> factors, Int parity, Int mark) {
    Bool isAnyTiny = false;
    for (Value factor : SetVector<Value>(factors.begin(), factors.end()))
      isAnyTiny = isAnyTiny | isBelow(e, factor, kLeastSafeFactor);
    when(isAnyTiny, [&] {
      memref::AtomicRMWOp::create(e, arith::AtomicRMWKind::maxu,
                                  spirv_ext::emit(e, mark), tinyMarks,
                                  fromBits(e, parity, e.getIndexType()));
    });
  }

  void store(const Patch &patch, Int slot, ArrayRef<Value> values) {
    when(patch.isNeeded, [&] {
      for (int64_t step = 0; step < patch.steps; ++step)
        storeWords(
            e, memory,
            address(patch.side, slot, patch.stepGroup * patch.steps + step) +
                patch.lineGroup * kQuad,
            values.slice(step * kQuad, kQuad));
    });
  }

  TileAccumulator::Factors loadFactors(Int slot, Int step) {
    TileAccumulator::Factors factors;
    for (unsigned side : {0, 1})
      for (int64_t run = 0; run < block[side] / width(side); ++run)
        factors[side].append(loadWords(
            e, memory,
            address(side, slot, step) + group(side, run) * width(side),
            width(side), tiles.contraction.sides[side].factor.value.getType()));
    return factors;
  }

  /// Takes chunk `chunk` of `count` steps, a multiple of `unit`, in stretches
  /// that lie within one block of the tree.
  Values multiply(Int count, int64_t unit, Int chunk, Int slot, Bool hasTiny,
                  ValueRange start) {
    int64_t stretch =
        accumulator.hasBlocks ? std::min(depth, kBlockTerms) : depth;
    bool isShort = TileAccumulator::isShort(tiles);
    // Longer code lets a GPU load ahead, but takes a CPU driver long to
    // compile.
    int64_t unrolled =
        context.target.isGpu() && isShort ? std::min<int64_t>(stretch, 16) : 1;
    auto takeQuickly = [&](Int step, ValueRange before) {
      Values state(before);
      for (int64_t each = 0; each < unrolled; ++each)
        state = accumulator.step(state, loadFactors(slot, step + each));
      return state;
    };
    auto takeChecked = [&](Int step, ValueRange state) {
      return accumulator.checkedStep(state, loadFactors(slot, step));
    };
    return loop(e, 0, depth, stretch, start, [&](Int first, ValueRange before) {
      Int done = chunk * depth + first;
      Int left = select(chunk < 0, 0, count - done);
      Bool isQuick = (left >= stretch) &
                     !(hasTiny | accumulator.isSuspect(before)) & isShort;
      Values state = loopIf(context, isQuick, first, first + stretch, unrolled,
                            before, takeQuickly);
      if (accumulator.isGuarded || !isShort || unit % stretch != 0)
        state = loop(e, first, first + select(isQuick, 0, min(left, stretch)),
                     1, state, takeChecked);
      if (!accumulator.hasBlocks)
        return state;
      return accumulator.endBlockIf(
          (left > 0) &
              ((left <= stretch) | ((done + stretch) % kBlockTerms == 0)),
          state);
    });
  }

  /// A loop over the rows keeps the code of the consumers short. Registers
  /// cannot be indexed, so each trip moves the later rows up.
  void finish(Indexer &indexer, ValueRange totals) {
    loop(e, 0, block[0], 1, totals, [&](Int row, ValueRange left) {
      Int inTile = group(0, row / width(0)) * width(0) + row % width(0);
      for (int64_t run = 0; run < block[1] / width(1); ++run)
        tiles.finish(indexer, inTile, group(1, run),
                     left.slice(run * width(1), width(1)),
                     /*addsInitial=*/false);
      Values next(left.drop_front(block[1]));
      llvm::append_range(next, left.take_back(block[1]));
      return next;
    });
  }

  Tiles &tiles;
  KernelContext &context;
  Emitter &e;
  TileLoader loader;
  TileAccumulator accumulator;
  Value memory;
  /// For the even chunks and for the odd ones, if tiny factors matter.
  Value tinyMarks;
  std::array<Int, 2> place;
};
} // namespace

Launch emitScalarTiles(Tiles &tiles, Indexer &indexer) {
  Extent tile = tiles.chooseTile({kQuad, kQuad}, kLoadCost, [&](Extent tile) {
    Extent block = ScalarLayout(tiles, tile).block;
    return block[0] * block[1] <= largestBlock(tiles);
  });
  return ScalarTiles(tiles, tile).emit(indexer);
}

} // namespace mlir::spirv_ext
