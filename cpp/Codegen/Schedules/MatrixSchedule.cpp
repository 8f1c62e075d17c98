// A contraction in tiles, on matrix units. Each subgroup keeps a block of
// results in fragments.

#include "Codegen/Schedules/Fragments.h"
#include "Codegen/Schedules/Tiles.h"

namespace mlir::spirv_ext {

/// A GPU needs some subgroups to switch between, but fewer share more loads.
constexpr int64_t kLeastSubgroups = 4;
/// Of a subgroup. Where loads may go an element at a time, they take the
/// registers of half of these.
constexpr int64_t kMaxFragments = 16;
/// What a thread has under way, which hides the latency of memory.
constexpr int64_t kQuadsInFlight = 8;
constexpr double kLoadCost = 128;

static bool hasWideLoads(const Contraction &contraction, int64_t width) {
  return llvm::all_of(contraction.sides, [&](const Contraction::Side &side) {
    const Shape &along = side.isAlongSteps ? contraction.stepShape : side.shape;
    return !along.empty() && SizeProduct(along.back()).constant % width == 0;
  });
}

namespace {
struct MatrixLayout : FragmentLayout {
  MatrixLayout(linalg::LinalgOp op, const Contraction &contraction,
               const Target &target, Units units, Extent tile)
      : FragmentLayout(units, tile,
                       {contraction.sides[0].isAlongSteps,
                        contraction.sides[1].isAlongSteps}),
        fragment{units.getMSize(), units.getNSize()},
        fragmentDepth(units.getKSize()) {
    int64_t lanes = target.limits().getSubgroupSize();
    int64_t most = threadsFor(target, 2 * kLeastSubgroups * lanes) / lanes,
            mostFragments =
                kMaxFragments >> !hasWideLoads(contraction, perQuad);
    block = {tile[0] / fragment[0], tile[1] / fragment[1]};
    auto isFew = [&] { return grid[0] * grid[1] < kLeastSubgroups; };
    while (grid[0] * grid[1] < most &&
           block[0] * block[1] > (isFew() ? 1 : mostFragments)) {
      unsigned side = block[1] >= block[0];
      block[side] /= 2, grid[side] *= 2;
    }
    threads = lanes * grid[0] * grid[1];

    int64_t least = std::max(fragmentDepth, perQuad),
            steps = mostSteps(op, loopsOf(op));
    // A product that was split has few results, and so is bound by its loads.
    // It takes deeper chunks, in one slot, so that as many workgroups fit.
    bool isSplit = partStepsOf(op);
    depth = std::max<int64_t>(
        llvm::bit_floor(uint64_t((kQuadsInFlight << isSplit) * perQuad *
                                 threads / (tile[0] + tile[1]))),
        least);
    while (depth > least &&
           (depth / 2 >= steps || (steps % depth && steps < 8 * depth)))
      depth /= 2;
    int64_t room = target.limits().getMaxComputeSharedMemorySize() / 16;
    fit(room, least, [&] { return quads(); });
    if (isSplit)
      slots = 1;
    // A thinner tile would be too shallow to hide its loads.
    isPossible = most >= 1 && tile[1] <= 4 * tile[0] &&
                 block[0] * block[1] <= mostFragments &&
                 std::max(quads(), resultQuads()) <= room;
  }

  int64_t resultPitch() const { return tile[1] / kQuad + 1; }
  /// For one row of fragments of every subgroup.
  int64_t resultQuads() const { return grid[0] * fragment[0] * resultPitch(); }

  Extent fragment, block, grid = {1, 1};
  int64_t fragmentDepth;
  bool isPossible;
};

class MatrixTiles : MatrixLayout {
public:
  MatrixTiles(Tiles &tiles, Units units, Extent tile)
      : MatrixLayout(tiles.op, tiles.contraction, tiles.context.target, units,
                     tile),
        tiles(tiles), e(tiles.e), thread(threadNumber(e)),
        fragments(e, units, std::max(slots * quads(), resultQuads())) {
    Int subgroup = subgroupNumber(e);
    place = {subgroup / grid[1], subgroup % grid[1]};
  }

  Launch emit(Indexer &outer) {
    AffineExpr workgroups = tiles.place(outer, tile);
    SetVector<AffineExpr> sizes;
    for (auto [side, isAlong] :
         llvm::zip(tiles.contraction.sides, isAlongSteps))
      sizes.insert((isAlong ? tiles.contraction.stepShape : side.shape).back());
    specialize(outer, true, sizes.getArrayRef(), 2 * perQuad,
               [&](Indexer &indexer, bool) { return run(indexer), Values(); });
    return {int32_t(threads), workgroups};
  }

private:
  void run(Indexer &indexer) {
    TileLoader loader = Fragments::loaderFor(indexer, tiles, *this);
    Steps steps = tiles.steps(indexer);
    Int count = indexer.toInt(steps.count);
    finish(indexer,
           loader.run(
               indexer, steps, Values(block[0] * block[1], fragments.zero()),
               [&](const Patch &patch, Int chunk, Int slot,
                   MutableArrayRef<Value> values) {
                 fragments.storePatch(*this, patch, slot, values,
                                      count - chunk * depth,
                                      steps.count.divisor());
               },
               [&](Int chunk, Int slot, ValueRange totals) {
                 return branch(
                     chunk >= 0, [&] { return multiply(slot, totals); },
                     [&] { return Values(totals); });
               }));
  }

  Values multiply(Int slot, ValueRange before) {
    return loop(e, 0, depth / fragmentDepth, 1, before,
                [&](Int number, ValueRange start) {
                  Values totals(start);
                  std::array<Values, 2> factors;
                  for (unsigned side : {0, 1})
                    for (int64_t own = 0; own < block[side]; ++own)
                      factors[side].push_back(fragments.loadFactor(
                          side ? FragmentUse::MatrixB : FragmentUse::MatrixA,
                          *this, side, slot,
                          (place[side] * block[side] + own) * fragment[side],
                          number * fragmentDepth,
                          /*stepsAreRows=*/side));
                  for (auto [i, value] : llvm::enumerate(totals))
                    value =
                        fragments.multiplyAdd(factors[0][i / block[1]],
                                              factors[1][i % block[1]], value);
                  return totals;
                });
  }

  /// No thread knows which elements of a fragment it holds, so the results pass
  /// through workgroup memory, a row of fragments at a time.
  void finish(Indexer &indexer, ValueRange totals) {
    loop(e, 0, block[0], 1, {}, [&](Int pass, ValueRange) {
      for (int64_t row = 0; row < block[0]; ++row)
        when(pass == row, [&] {
          for (int64_t column = 0; column < block[1]; ++column)
            fragments.store(totals[row * block[1] + column],
                            place[0] * (fragment[0] * resultPitch()) +
                                (place[1] * block[1] + column) *
                                    (fragment[1] / kQuad),
                            resultPitch());
        });
      gpu::BarrierOp::create(e);
      int64_t groups = tile[1] / kQuad;
      loop(e, thread, grid[0] * fragment[0] * groups, threads, {},
           [&](Int number, ValueRange) {
             Int line = number / groups, group = number % groups;
             Int row = (line / fragment[0] * block[0] + pass) * fragment[0] +
                       line % fragment[0];
             tiles.finish(indexer, row, group,
                          loadWords(e, fragments.words,
                                    (line * resultPitch() + group) * kQuad,
                                    kQuad, fragments.total),
                          /*addsInitial=*/true);
             return Values();
           });
      gpu::BarrierOp::create(e);
      return Values();
    });
  }

  Tiles &tiles;
  Emitter &e;
  Int thread;
  Fragments fragments;
  std::array<Int, 2> place;
};
} // namespace

static Extent leastTile(Units units) {
  return {std::max(units.getMSize(), 16u), std::max(units.getNSize(), 16u)};
}

StringRef whyNoMatrixUnits(linalg::LinalgOp op, const Target &target) {
  Contraction contraction = *Contraction::match(op, loopsOf(op));
  auto [units, whyNot] = UnitChoice::of(op, contraction, target);
  return !units ||
                 MatrixLayout(op, contraction, target, units, leastTile(units))
                     .isPossible
             ? whyNot
             : "a workgroup has too few threads or too little memory";
}

Launch emitMatrixTiles(Tiles &tiles, Indexer &indexer) {
  const Target &target = tiles.context.target;
  Units units = UnitChoice::of(tiles.op, tiles.contraction, target).units;
  Extent tile = tiles.chooseTile(leastTile(units), kLoadCost, [&](Extent tile) {
    return MatrixLayout(tiles.op, tiles.contraction, target, units, tile)
        .isPossible;
  });
  return MatrixTiles(tiles, units, tile).emit(indexer);
}

} // namespace mlir::spirv_ext
