// Attention without matrix units, in two passes over the keys: the first finds
// each row's largest score, and the second sums. Nothing is rescaled, so tiling
// changes no bit.
//
// The products of a chunk of keys go to workgroup memory. Threads turn them
// into weights there, where they are the first factor of the product with the
// values.

#include "Codegen/Schedules/AttentionTiles.h"
#include "Codegen/Schedules/ScalarProduct.h"
#include "Codegen/Tree.h"
#include "Input/Attention/Formulas.h"

namespace mlir::spirv_ext {

using namespace attention;

constexpr int64_t kMostRows = 128, kMostColumns = 128, kLeastTile = 16;

namespace {
struct AttentionLayout {
  /// Of the scores: a line of rows for each key.
  int64_t pitch() const { return rows + kQuad; }
  int64_t scoreWords() const { return keys * pitch(); }
  /// A quad of peaks for each thread; or the totals, and what `findKeys` needs.
  int64_t smallWords() const { return (kQuad + 1) * (threads + kQuad); }

  int64_t threads, rows, keys, columns;
};

class ScalarAttention : AttentionLayout {
public:
  ScalarAttention(AttentionTiles &tiles, AttentionLayout layout,
                  Indexer &indexer)
      : AttentionLayout(layout), tiles(tiles), op(tiles.op), e(tiles.e),
        workgroups(tiles.place(indexer, {rows, columns})),
        byKeys(
            tiles.factorsOf({{{op.getQuery(), false}, {op.getKey(), false}}})),
        byValues(tiles.factorsOf({{{nullptr, false}, {op.getValue(), true}}})),
        room(tiles.context.target.limits().getMaxComputeSharedMemorySize() / 4 -
             smallWords()),
        first(byKeys, constantOf(tiles.depth).value_or(kGroupTerms),
              {rows, keys}, threads, room, ScalarLayout::First),
        second(byValues, kBlockTerms, {rows, columns}, threads,
               room - scoreWords(), ScalarLayout::Second),
        thread(threadNumber(e)), rowQuad(thread % (rows / kQuad)),
        share(thread / (rows / kQuad)), shares(threads / (rows / kQuad)) {
    byKeys.tile = first.tile, byValues.tile = second.tile;
    byValues.sides[1].tileNumber = tiles.tileNumbers[1];
    memory = allocateShared(
        e, std::max(first.slots * first.words(),
                    scoreWords() + second.slots * second.words()));
    exchange = allocateShared(e, kQuad * threads, Type(), /*isWide=*/false);
  }

  Launch run(Indexer &indexer) {
    range = tiles.findKeys(indexer, threads);
    scale = tiles.scale(indexer);
    ownRows = tiles.ownRows(indexer, rowQuad, kQuad);
    findPeaks(indexer);
    Values peaks;
    for (int64_t lane = 0; lane < kQuad; ++lane)
      peaks.push_back(peakOf(rowQuad * kQuad + lane).value);
    Real ownPeak = tiles.needsLogSums() ? peakOf(thread % rows) : 0.0;

    // A weight is an f32 from the least weight up to 1.
    TileStep step = stepOf({/*digits=*/24, kLeastWeight - 23, /*greatest=*/1},
                           NumberRange::of(op.getValue()), INT64_MAX);
    step.isGated = op.getMask() || op.getCausal();
    ScalarProduct weighting(byValues, second, step, memory, scoreWords());
    ScalarProduct scoring = makeScoring();
    int64_t mostKeys = constantOf(tiles.keys).value_or(INT64_MAX);
    Values sums = sumGroupsInMemory(
        e, (range.end + (kGroupTerms - 1)) / kGroupTerms,
        llvm::divideCeil(mostKeys, kGroupTerms),
        second.block[0] * second.block[1] + 1, step.accumulation,
        [&](Int group) {
          return sumGroup(indexer, scoring, weighting, group, peaks);
        });

    Real total(e, sums.pop_back_val());
    tiles.storeLogSum(indexer, thread,
                      [&] { return logSumOf(ownPeak, total); });
    gpu::BarrierOp::create(e);
    storeWords(e, exchange, thread, total.value);
    gpu::BarrierOp::create(e);
    weighting.forEachRun(sums, [&](Int row, Int group, ValueRange run) {
      Real divisor(e, loadWords(e, exchange, row, 1, e.getF32Type()).front());
      tiles.storeOutput(
          indexer, row, group, llvm::map_to_vector(run, [&](Value sum) {
            return averageOf({e, sum}, divisor,
                             op.getOutput().getType().getElementType());
          }));
    });
    return {int32_t(threads), workgroups};
  }

private:
  TileStep stepOf(NumberRange left, NumberRange right, int64_t mostSteps) {
    using Flags = arith::FastMathFlags;
    return TileStep::ofFma(e, {left, right}, mostSteps,
                           op->hasAttr(kFastProductNote)
                               ? Flags::reassoc | Flags::contract
                               : Flags::none);
  }

  ScalarProduct makeScoring() {
    return {byKeys, first,
            stepOf(NumberRange::of(op.getQuery()), NumberRange::of(op.getKey()),
                   constantOf(tiles.depth).value_or(kGroupTerms)),
            memory};
  }

  /// A loop over the chunks of keys from `begin` to `end` that any row has.
  Values overChunks(Int begin, Int end, ValueRange start,
                    function_ref<Values(Int, ValueRange)> body) {
    return loop(e, max(begin, range.first) / keys,
                (min(end, range.end) + (keys - 1)) / keys, 1, start, body);
  }

  /// Leaves the products of the rows and a chunk of keys in workgroup memory.
  void multiplyKeys(Indexer &outer, ScalarProduct &scoring, Int chunk) {
    byKeys.sides[1].tileNumber = chunk;
    TileAccumulator &accumulator = scoring.accumulator;
    const TileStep &step = accumulator.model;
    int64_t size = first.block[0] * first.block[1];
    Steps all{0, outer.evaluate(tiles.depth)};
    Int chunksBefore = chunk * all.pieces(outer, first.depth);
    int64_t mostGroups = llvm::divideCeil(step.mostSteps, kGroupTerms);
    Values products = sumGroupsInMemory(
        e, all.pieces(outer, kGroupTerms), mostGroups, size, step.accumulation,
        [&](Int group) {
          Indexer indexer = outer;
          Steps steps =
              all.piece(indexer, indexer.fromValue(group), kGroupTerms);
          return accumulator.totalsOf(scoring.sum(
              indexer, steps,
              accumulator.start(Values(size, step.accumulation.identity(e))),
              chunksBefore + group * (kGroupTerms / first.depth)));
        });
    scoring.keep(products, pitch());
    gpu::BarrierOp::create(e);
  }

  /// Gives `use` the thread's scores in a chunk, for its quad of rows and one
  /// key at a time, with their place and whether each is included.
  Values overScores(Indexer &outer, Int chunk, ValueRange start,
                    function_ref<Values(Int place, ArrayRef<Real>,
                                        ArrayRef<Bool>, ValueRange)>
                        use) {
    // A mask lies along the keys, so it is best read for several at once.
    int64_t width = tiles.context.target.isGpu()
                        ? std::clamp<int64_t>(keys / shares, 1, kQuad)
                        : 1;
    return loop(
        e, share, keys / width, shares, start, [&](Int run, ValueRange before) {
          Indexer indexer = outer;
          Int number = chunk * (keys / width) + run;
          Index count = indexer.evaluate(tiles.keys);
          SmallVector<AttentionTiles::Pair> pairs;
          for (Index key : neighbours(indexer, number, width, count))
            for (Index row : ownRows)
              pairs.push_back({row, key});
          Values biases = tiles.biasesAt(indexer, pairs), state(before);
          SmallVector<Bool> included = tiles.areIncluded(indexer, pairs);
          for (int64_t lane = 0; lane < width; ++lane) {
            Int place = (run * width + lane) * pitch() + rowQuad * kQuad;
            Bool exists = count.divisor() % keys == 0
                              ? Bool(true)
                              : number * width + lane < indexer.toInt(count);
            auto counts = MutableArrayRef(included).slice(lane * kQuad, kQuad);
            SmallVector<Real> scores;
            for (auto [row, product] : llvm::enumerate(
                     loadWords(e, memory, place, kQuad, e.getF32Type()))) {
              counts[row] = counts[row] & exists;
              scores.push_back(scoreOf({e, product}, scale,
                                       biases[lane * kQuad + row],
                                       counts[row]));
            }
            state = use(place, scores, counts, state);
          }
          return state;
        });
  }

  /// Only a log sum shows whether a peak is tiny or zero, and a NaN reaches the
  /// results through its own weight. So the device's comparison will often do.
  Real raise(Real peak, Real score) const {
    return tiles.needsLogSums()
               ? larger(peak, score)
               : select(compare(arith::CmpFPredicate::OGT, score, peak), score,
                        peak);
  }

  /// Leaves in `exchange` the largest scores that each thread saw.
  void findPeaks(Indexer &outer) {
    ScalarProduct scoring = makeScoring();
    Values peaks = overChunks(
        0, range.end, Values(kQuad, emit(e, Real(-INFINITY))),
        [&](Int chunk, ValueRange before) {
          Indexer indexer = outer;
          multiplyKeys(indexer, scoring, chunk);
          Values next = overScores(
              indexer, chunk, before,
              [&](Int, ArrayRef<Real> scores, ArrayRef<Bool>, ValueRange old) {
                Values raised;
                for (auto [peak, score] : llvm::zip_equal(old, scores))
                  raised.push_back(raise({e, peak}, score).value);
                return raised;
              });
          gpu::BarrierOp::create(e);
          return next;
        });
    for (auto [lane, peak] : llvm::enumerate(peaks))
      storeWords(e, exchange, thread * kQuad + lane, peak);
    gpu::BarrierOp::create(e);
  }

  Real peakOf(Int row) {
    return {e, loop(e, 0, shares, 1, emit(e, Real(-INFINITY)),
                    [&](Int other, ValueRange peak) {
                      Value seen = loadWords(e, exchange, other * rows + row, 1,
                                             e.getF32Type())[0];
                      return Values{larger({e, peak.front()}, {e, seen}).value};
                    })
                   .front()};
  }

  /// An excluded key gets the weight -0.
  void weigh(Indexer &indexer, Int chunk, ValueRange peaks) {
    overScores(indexer, chunk, {},
               [&](Int place, ArrayRef<Real> scores, ArrayRef<Bool> counts,
                   ValueRange) {
                 Values weights;
                 for (auto [score, peak, isIncluded] :
                      llvm::zip_equal(scores, peaks, counts))
                   weights.push_back(
                       select(isIncluded,
                              weightOf(score, {e, peak}, /*isExpanded=*/true),
                              -0.0)
                           .value);
                 storeWords(e, memory, place, weights);
                 return Values();
               });
    gpu::BarrierOp::create(e);
  }

  /// Adds the weights of the thread's row in a chunk. None of them is tiny.
  Value addWeights(Value total) {
    int64_t width = tiles.context.target.isGpu() ? kBlockTerms : 1;
    return loop(e, 0, keys, kBlockTerms, total,
                [&](Int block, ValueRange before) {
                  Values sum =
                      loop(e, block, block + kBlockTerms, width,
                           emit(e, Real(0.0)), [&](Int key, ValueRange start) {
                             Real running(e, start.front());
                             for (int64_t each = 0; each < width; ++each)
                               running = native<arith::AddFOp>(
                                   running,
                                   Real(e, loadWords(e, memory,
                                                     (key + each) * pitch() +
                                                         thread % rows,
                                                     1, e.getF32Type())[0]));
                             return Values{running.value};
                           });
                  return Values{
                      native<arith::AddFOp>(Real(e, before[0]), Real(e, sum[0]))
                          .value};
                })
        .front();
  }

  /// For one group of the tree: the thread's weighted sums, and then the total
  /// weight of its row.
  Values sumGroup(Indexer &outer, ScalarProduct &scoring,
                  ScalarProduct &weighting, Int group, ValueRange peaks) {
    TileAccumulator &accumulator = weighting.accumulator;
    Value zero = accumulator.model.accumulation.identity(e);
    Values start = accumulator.pause(
        accumulator.start(Values(second.block[0] * second.block[1], zero)));
    start.push_back(zero);
    Values end =
        overChunks(group * kGroupTerms, (group + 1) * kGroupTerms, start,
                   [&](Int chunk, ValueRange before) {
                     Indexer indexer = outer;
                     multiplyKeys(indexer, scoring, chunk);
                     weigh(indexer, chunk, peaks);
                     Value total = addWeights(before.back());
                     Steps steps = Steps{0, indexer.evaluate(tiles.keys)}.piece(
                         indexer, indexer.fromValue(chunk), keys);
                     Values next = accumulator.pause(weighting.sum(
                         indexer, steps, accumulator.resume(before.drop_back()),
                         chunk * (keys / second.depth)));
                     next.push_back(total);
                     return next;
                   });
    Values sums =
        accumulator.totalsOf(accumulator.resume(ValueRange(end).drop_back()));
    sums.push_back(end.back());
    return sums;
  }

  AttentionTiles &tiles;
  AttentionOp op;
  Emitter &e;
  AffineExpr workgroups;
  TileFactors byKeys, byValues;
  int64_t room;
  ScalarLayout first, second;
  /// Threads that have the same quad of rows share the keys of a chunk.
  Int thread, rowQuad, share;
  int64_t shares;
  Value memory, exchange;
  KeyRange range;
  Real scale;
  SmallVector<Index> ownRows;
};
} // namespace

FailureOr<Launch> emitScalarAttention(AttentionTiles &tiles, Indexer &indexer) {
  const Target &target = tiles.context.target;
  AttentionLayout layout;
  layout.columns = std::clamp<int64_t>(
      llvm::bit_ceil(uint64_t(constantOf(tiles.columns).value_or(64))),
      kLeastTile, kMostColumns);
  layout.threads = threadsFor(target, kMostRows);
  layout.keys = 2 * kBlockTerms;
  layout.rows = tiles.fitRows(
      std::min(layout.threads, layout.threads * kLargestBlock / layout.columns),
      kLeastTile);
  int64_t room = target.limits().getMaxComputeSharedMemorySize() / 4;
  // The values need room for some steps, and a thread's block a quad of rows.
  auto fits = [&] {
    layout.threads =
        std::min(layout.threads, layout.rows * layout.keys / (kQuad * kQuad));
    return layout.scoreWords() + layout.smallWords() +
               8 * (layout.columns + kQuad) <=
           room;
  };
  while (!fits() && layout.rows >= kQuad) {
    if (layout.keys > kBlockTerms && layout.keys >= layout.rows)
      layout.keys /= 2;
    else
      (layout.columns > 4 * layout.rows ? layout.columns : layout.rows) /= 2;
  }
  if (layout.rows < kQuad)
    return tiles.op.emitOpError("needs at least 4 threads in a workgroup, and "
                                "2 KiB of workgroup memory");
  return ScalarAttention(tiles, layout, indexer).run(indexer);
}

} // namespace mlir::spirv_ext
