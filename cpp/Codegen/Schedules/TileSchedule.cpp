// Tiles without matrix units. Each thread keeps a block of results in
// registers, and takes the steps of each in order, so tiling changes no bit.
// Workgroup memory holds a line of words for each step of a chunk.

#include "Codegen/Schedules/Tiles.h"
#include "Numerics/EmulateFloats.h"

namespace mlir::spirv_ext {

/// A thread's block has at most this many results, and a workgroup has at least
/// this many threads if its tile is large enough.
constexpr int64_t kLargestBlock = 64, kBusyThreads = 128;
/// The elements that a thread has under way, which hide the latency of memory.
constexpr int64_t kLoadsInFlight = 16, kDeepestChunk = 128;
constexpr double kLoadCost = 16;

namespace {
struct Layout {
  Layout(const Tiles &tiles, Extent tile) : tile(tile) {
    const Target &target = tiles.context.target;
    int64_t area = tile[0] * tile[1];
    threads = std::clamp<int64_t>(area / kLargestBlock,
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
    if (std::optional<int64_t> steps = constantOf(tiles.steps))
      depth = std::min<int64_t>(depth, llvm::bit_ceil(uint64_t(*steps)));
    int64_t room = target.limits().getMaxComputeSharedMemorySize() / 4 -
                   tiles.mayMeetSubnormals() * kQuad;
    while (depth > 1 && words() > room)
      depth /= 2;
    slots = 2 * words() <= room ? 2 : 1;
    // PoCL uses a CPU's vector registers only for vector types.
    if (target.isOpenCL() && tiles.isPlainF32() && block[1] >= kQuad)
      lanes = std::min(block[1],
                       target.allows(spirv::Capability::Vector16) ? 16 : kQuad);
  }

  /// Of one slot.
  int64_t words() const { return depth * (pitches[0] + pitches[1]); }

  Extent tile, block = {1, 1}, pitches;
  int64_t threads, depth, slots;
  /// The results that one instruction works on.
  int64_t lanes = 1;
};

class ScalarTiles : Layout {
public:
  ScalarTiles(Tiles &tiles, Extent tile)
      : Layout(tiles, tile), tiles(tiles), e(tiles.e), thread(threadNumber(e)),
        memory(allocateShared(e, slots * words())),
        place(placeInGrid(thread, tile[0] / block[0], tile[1] / block[1])) {}

  Launch emit(Indexer &indexer) {
    AffineExpr workgroups = tiles.place(indexer, tile);
    planCopies(indexer);
    std::array<SmallVector<Index>, 2> mine;
    for (unsigned side : {0, 1})
      for (int64_t run = 0; run < block[side] / width(side); ++run)
        llvm::append_range(
            mine[side],
            tiles.lines(indexer, side, group(side, run), width(side)));
    Values start = tiles.initialValues(indexer, mine[0], mine[1]);
    if (tiles.mayMeetSubnormals()) {
      tinyFlag = allocateShared(e, 1, Type(), /*isWide=*/false);
      when(thread == 0,
           [&] { storeWords(e, tinyFlag, 0, spirv_ext::emit(e, Int(0))); });
      gpu::BarrierOp::create(e);
      raiseAlarmIfTiny(start);
      gpu::BarrierOp::create(e);
    }
    Values totals = tiles.accumulate(
        indexer, depth, slots, pack(start),
        [&](auto &&...arguments) { copy(arguments...); },
        [&](Int chunk, Int slot, ValueRange totals) {
          return multiply(indexer, chunk, slot, totals);
        });
    finish(indexer, unpack(totals));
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

  Value vectorOf(ValueRange values) {
    if (lanes == 1)
      return values.front();
    return vector::FromElementsOp::create(
        e, VectorType::get(lanes, e.getF32Type()), values.take_front(lanes));
  }

  /// Loops carry a vector inside a tuple, which `unroll-vectors` does not split
  /// into lanes.
  Value convert(Value value, Type type) {
    auto cast = UnrealizedConversionCastOp::create(e, type, value);
    cast->setAttr(kWholeNote, e.getUnitAttr());
    return cast.getResult(0);
  }
  Value wrap(Value total) {
    if (lanes == 1)
      return total;
    return convert(total, e.getTupleType(total.getType()));
  }
  Value unwrap(Value carried) {
    if (lanes == 1)
      return carried;
    return convert(carried, cast<TupleType>(carried.getType()).getType(0));
  }

  Values pack(ValueRange totals) {
    Values carried;
    for (; !totals.empty(); totals = totals.drop_front(lanes))
      carried.push_back(wrap(vectorOf(totals)));
    return carried;
  }
  Values unpack(ValueRange carried) {
    if (lanes == 1)
      return carried;
    Values totals;
    for (Value each : carried)
      llvm::append_range(
          totals, vector::ToElementsOp::create(e, unwrap(each)).getResults());
    return totals;
  }

  /// Four lines at `length` neighbouring steps, which one thread copies.
  struct Patch {
    unsigned side;
    Int quad, group;
    int64_t length;
    Bool isNeeded;
    SmallVector<Index> lines;
  };

  void planCopies(Indexer &indexer) {
    for (unsigned side : {0, 1}) {
      bool isAlongSteps = tiles.contraction.sides[side].isAlongSteps;
      int64_t quads = tile[side] / kQuad;
      int64_t length =
          isAlongSteps ? std::clamp<int64_t>(quads * depth / threads, 1, depth)
                       : 1;
      int64_t groups = depth / length, count = quads * groups;
      for (int64_t first = 0; first < count; first += threads) {
        Int number = (thread + first) % count;
        Int quad = isAlongSteps ? number / groups : number % quads;
        patches.push_back(
            {side, quad, isAlongSteps ? number % groups : number / quads,
             length, count < threads ? thread < count : Bool(true),
             tiles.lines(indexer, side, quad, kQuad)});
      }
    }
  }

  void raiseAlarmIfTiny(ValueRange operands) {
    Bool isAnyTiny = false;
    for (Value operand : SetVector<Value>(operands.begin(), operands.end()))
      isAnyTiny = isAnyTiny | isTiny(e, operand);
    when(isAnyTiny, [&] {
      memref::AtomicRMWOp::create(e, arith::AtomicRMWKind::ori,
                                  spirv_ext::emit(e, Int(1)), tinyFlag,
                                  fromBits(e, 0, e.getIndexType()));
    });
  }

  /// Makes a run of results again if the tile has met a tiny operand.
  Values redoIfTiny(const Indexer &outer, Int row, Int group,
                    ValueRange results) {
    auto again = [&] {
      return loop(e, 0, results.size(), 1, results,
                  [&](Int lane, ValueRange done) {
                    Indexer indexer = outer;
                    Values next(done.drop_front());
                    next.push_back(tiles.computeAlone(
                        indexer, row, group * results.size() + lane));
                    return next;
                  });
    };
    return branch(
        tinyFlag ? Int(e, loadWords(e, tinyFlag, 0, 1, e.getI32Type())[0]) != 0
                 : Bool(false),
        again, [&] { return Values(results); });
  }

  void copy(Indexer &indexer, Int chunk, Int slot,
            function_ref<void()> whileLoading) {
    SmallVector<Need> needs;
    for (const Patch &patch : patches)
      for (Index step :
           neighbours(indexer, chunk * (depth / patch.length) + patch.group,
                      patch.length, indexer.evaluate(tiles.steps)))
        for (Index line : patch.lines)
          needs.push_back({patch.side, line, step});
    Values values = tiles.evaluateFactors(indexer, needs, whileLoading);
    if (tinyFlag)
      raiseAlarmIfTiny(values);
    ArrayRef<Value> rest = values;
    for (const Patch &patch : patches)
      when(patch.isNeeded, [&] {
        for (int64_t step = 0; step < patch.length; ++step) {
          storeWords(
              e, memory,
              address(patch.side, slot, patch.group * patch.length + step) +
                  patch.quad * kQuad,
              rest.take_front(kQuad));
          rest = rest.drop_front(kQuad);
        }
      });
  }

  /// Longer code lets a GPU load ahead, but takes a CPU driver long to compile.
  int64_t unrolledSteps() const {
    bool isEmulated =
        llvm::any_of(tiles.contraction.step, computesWithSmallFloat);
    return tiles.context.target.isGpu() && !isEmulated ? 16 : 1;
  }

  Values multiply(const Indexer &outer, Int chunk, Int slot, ValueRange start) {
    auto takeStep = [&](Int step, ValueRange before) {
      std::array<Values, 2> factors;
      for (unsigned side : {0, 1})
        for (int64_t run = 0; run < block[side] / width(side); ++run)
          factors[side].append(loadWords(
              e, memory,
              address(side, slot, step) + group(side, run) * width(side),
              width(side),
              tiles.contraction.sides[side].factor.value.getType()));
      Values columns, totals;
      for (int64_t first = 0; first < block[1]; first += lanes)
        columns.push_back(vectorOf(ValueRange(factors[1]).drop_front(first)));
      for (Value factor : factors[0]) {
        Value row = vectorOf(Values(lanes, factor));
        for (Value column : columns)
          totals.push_back(wrap(tiles.runStep(unwrap(before[totals.size()]),
                                              row, column, /*isSafe=*/true)));
      }
      return totals;
    };
    auto whole = [&] {
      int64_t unrolled = std::min(depth, unrolledSteps());
      return loop(e, 0, depth, unrolled, start,
                  [&](Int step, ValueRange before) {
                    Values totals(before);
                    for (int64_t each = 0; each < unrolled; ++each)
                      totals = takeStep(step + each, totals);
                    return totals;
                  });
    };
    Indexer indexer = outer;
    Index steps = indexer.evaluate(tiles.steps);
    Int left = select(chunk < 0, 0, indexer.toInt(steps) - chunk * depth);
    auto some = [&](Int count) {
      return loop(e, 0, count, 1, start, takeStep);
    };
    // PoCL's compiler can fail on a loop in a branch between barriers.
    if (tiles.context.target.isOpenCL())
      return some(min(left, depth));
    // A driver unrolls only the loop whose length it knows.
    return branch(left >= depth, whole, [&] {
      return steps.divisor() % depth == 0 ? Values(start) : some(left);
    });
  }

  /// A loop over the rows keeps the code of the consumers short. Registers
  /// cannot be indexed, so each trip moves the later rows up.
  void finish(Indexer &indexer, ValueRange totals) {
    loop(e, 0, block[0], 1, totals, [&](Int row, ValueRange left) {
      Int inTile = group(0, row / width(0)) * width(0) + row % width(0);
      for (int64_t run = 0; run < block[1] / width(1); ++run)
        tiles.finish(indexer, inTile, group(1, run),
                     redoIfTiny(indexer, inTile, group(1, run),
                                left.slice(run * width(1), width(1))),
                     /*addsInitial=*/false);
      Values next(left.drop_front(block[1]));
      llvm::append_range(next, left.take_back(block[1]));
      return next;
    });
  }

  Tiles &tiles;
  Emitter &e;
  Int thread;
  Value memory;
  /// A word that is set once an operand is tiny, if that matters.
  Value tinyFlag;
  std::array<Int, 2> place;
  SmallVector<Patch> patches;
};
} // namespace

Launch emitScalarTiles(Tiles &tiles, Indexer &indexer) {
  Extent tile = tiles.chooseTile({kQuad, kQuad}, kLoadCost, [&](Extent tile) {
    Extent block = Layout(tiles, tile).block;
    return block[0] * block[1] <= kLargestBlock;
  });
  return ScalarTiles(tiles, tile).emit(indexer);
}

} // namespace mlir::spirv_ext
