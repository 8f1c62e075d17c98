// Attention on matrix units, in one pass over the keys. A subgroup keeps the
// queries of its rows, their sums and their total weights in fragments.
//
// Weights are taken against an earlier peak of the row, which need not be the
// largest score. Only when a score lies far above it is the peak raised, and
// all that was summed scaled down.

#include "Analysis/Strides.h"
#include "Codegen/Schedules/AttentionTiles.h"
#include "Codegen/Schedules/Elements.h"
#include "Input/Attention/Formulas.h"
#include "Numerics/Formats/Codec.h"

#include <cfloat>

namespace mlir::spirv_ext {

using Use = FragmentUse;

/// A weight may reach 2 to this power, which f16 can hold.
constexpr double kHeadroom = 8;
constexpr int64_t kDeepestHead = 256, kMostColumns = 128, kMostSubgroups = 8;

static bool isAlongKeys(Value tensor) {
  return contiguousDim(tensor) == shapeOf(tensor).size() - 2;
}

namespace {
/// The loader's steps are the keys. Its lines are the depth of the keys, and
/// the columns of the values.
struct AttentionLayout : FragmentLayout {
  AttentionLayout(AttentionOp op, const Target &target, Units units,
                  function_ref<int64_t(int64_t, int64_t)> fitRows)
      : FragmentLayout(units, {},
                       {isAlongKeys(op.getKey()), isAlongKeys(op.getValue())}),
        fragment{units.getMSize(), units.getNSize()},
        lanes(target.limits().getSubgroupSize()),
        queries(units, {}, {!isAlongKeys(op.getQuery()), false}) {
    auto padded = [&](Value tensor, int64_t ifOpen) {
      return llvm::alignTo(constantOf(shapeOf(tensor).back()).value_or(ifOpen),
                           fragment[1]);
    };
    tile[0] = queries.depth = padded(op.getKey(), 2 * kDeepestHead);
    tile[1] = std::min<int64_t>(padded(op.getValue(), 64), kMostColumns);
    // Two fragments of rows share each load of keys, if the registers last.
    bands = tile[0] + tile[1] <= 128 ? 2 : 1;
    subgroups = threadsFor(target, kMostSubgroups / bands * lanes) / lanes;
    for (int64_t wanted = fitRows(rows(), 2 * fragment[0]); rows() > wanted;)
      (bands > 1 ? bands : subgroups) /= 2;
    int64_t room = target.limits().getMaxComputeSharedMemorySize() / 16;
    while (subgroups > 0) {
      threads = queries.threads = lanes * subgroups;
      queries.tile[0] = rows(), queries.slots = 1;
      depth = 2 * fragment[1];
      // Some words are kept for the marks of keys, and for `findKeys`.
      int64_t left = room - FragmentElements::quadsFor(units, subgroups) -
                     (2 * depth + threads) / kQuad - 1;
      fit(left, fragment[1], [&] { return quads(); });
      if (sharedQuads() <= left)
        break;
      (bands > 1 ? bands : subgroups) /= 2;
    }
  }

  int64_t rows() const { return subgroups * bands * fragment[0]; }
  /// The queries pass through the same memory first.
  int64_t sharedQuads() const {
    return std::max(slots * quads(), queries.quads());
  }

  Extent fragment;
  int64_t lanes;
  FragmentLayout queries;
  /// A band is a fragment's worth of rows.
  int64_t subgroups, bands;
};

class MatrixAttention : AttentionLayout {
public:
  MatrixAttention(AttentionTiles &tiles, Units units)
      : AttentionLayout(tiles.op, tiles.context.target, units,
                        [&](int64_t rows, int64_t least) {
                          return tiles.fitRows(rows, least);
                        }),
        tiles(tiles), op(tiles.op), e(tiles.e),
        fragments(e, units,
                  sharedQuads() + FragmentElements::quadsFor(units, subgroups)),
        elements(e, fragments, lanes, subgroups, sharedQuads()),
        firstRow(subgroupNumber(e) * (bands * fragment[0])),
        // A bias is added as it is, so that the lowest float stays finite.
        toPowerOfTwo(op.getBias() ? llvm::numbers::log2e : 1) {}

  Launch run(Indexer &indexer) {
    AffineExpr workgroups = tiles.place(indexer, {rows(), tile[1]});
    range = tiles.findKeys(indexer, threads);
    scale = native<arith::MulFOp>(tiles.scale(indexer),
                                  llvm::numbers::log2e / toPowerOfTwo);
    if (op.getMask() || op.getCausal()) {
      marks = allocateShared(e, slots * depth, Type(), /*isWide=*/false);
      loop(e, threadNumber(e), slots * depth, threads, {},
           [&](Int key, ValueRange) {
             return storeWords(e, marks, key, emit(e, Int(-1))), Values();
           });
    }
    loadQueries(indexer);

    TileFactors factors =
        tiles.factorsOf({{{op.getKey(), true}, {op.getValue(), true}}});
    factors.tile = tile;
    factors.sides[1].tileNumber = tiles.tileNumbers[1];
    Int skipped = range.first / depth;
    Index all = indexer.evaluate(tiles.keys);
    Steps steps{indexer.multiply(indexer.fromValue(skipped), depth),
                indexer.fromValue(max(range.end - skipped * depth, 0))};
    if (all.divisor() % depth == 0)
      steps.count = indexer.multiply(
          indexer.fromValue(steps.pieces(indexer, depth)), depth);
    Int count = indexer.toInt(steps.count);
    Values start;
    for (int64_t band = 0; band < bands; ++band) {
      start.append(sumCount(), fragments.zero());
      start.append(elements.count, emit(e, Real(-FLT_MAX)));
    }
    Values end =
        Fragments::loaderFor(indexer, factors, *this)
            .run(
                indexer, steps, start,
                [&](const Patch &patch, Int chunk, Int slot,
                    MutableArrayRef<Value> values) {
                  fragments.storePatch(*this, patch, slot, values,
                                       count - chunk * depth,
                                       steps.count.divisor());
                  if (marks && patch.side == 1)
                    when(isMasked(skipped + chunk), [&] {
                      dropOddValues(patch, chunk, slot, values,
                                    count - chunk * depth);
                    });
                },
                [&](Int chunk, Int slot, ValueRange state) {
                  return branch(
                      chunk >= 0,
                      [&] {
                        return takeChunk(indexer, skipped, chunk, slot, state);
                      },
                      [&] { return Values(state); });
                });
    for (int64_t band = 0; band < bands; ++band)
      finish(indexer, band,
             ValueRange(end).slice(band * stateCount(), stateCount()));
    return {int32_t(threads), workgroups};
  }

private:
  /// The state of a band is its sums, its total weights, and then its peaks.
  int64_t sumCount() const { return tile[1] / fragment[1] + 1; }
  int64_t stateCount() const { return sumCount() + elements.count; }

  Bool isMasked(Int chunk) const {
    return !marks && constantOf(tiles.keys).value_or(1) % depth == 0
               ? Bool(false)
               : (chunk + 1) * depth > range.plainEnd;
  }

  void loadQueries(Indexer &indexer) {
    TileFactors factors =
        tiles.factorsOf({{{op.getQuery(), false}, {nullptr, false}}});
    factors.tile = queries.tile;
    Steps all{0, indexer.evaluate(tiles.depth)};
    Fragments::loaderFor(indexer, factors, queries)
        .copy(indexer, all, 0,
              [&](const Patch &patch, Int, Int, MutableArrayRef<Value> values) {
                fragments.storePatch(queries, patch, 0, values,
                                     indexer.toInt(all.count),
                                     all.count.divisor());
              });
    for (int64_t step = 0; step < queries.depth; step += fragment[1])
      for (int64_t band = 0; band < bands; ++band)
        ownQueries.push_back(fragments.loadFactor(
            Use::MatrixA, queries, 0, 0, firstRow + band * fragment[0], step,
            /*stepsAreRows=*/false));
    gpu::BarrierOp::create(e);
  }

  /// A value that is not finite would spoil the rows that exclude its key. So
  /// it becomes 0, and a mark on the key spoils the rows that include it.
  void dropOddValues(const Patch &patch, Int chunk, Int slot,
                     ArrayRef<Value> values, Int left) {
    auto isOdd = [&](Value value) {
      return (bitsOf(e, value) & kInfinityBits) == kInfinityBits;
    };
    Bool isAnyOdd = false;
    for (Value value : values)
      isAnyOdd = isAnyOdd | isOdd(value);
    when(isAnyOdd, [&] {
      Values kept;
      for (auto [number, value] : llvm::enumerate(values)) {
        Int key = patch.stepGroup * patch.steps + number / patch.lines.size();
        memref::AtomicRMWOp::create(
            e, arith::AtomicRMWKind::maxs,
            emit(e, select(isOdd(value), chunk, -1)), marks,
            fromBits(e, slot * depth + key, e.getIndexType()));
        kept.push_back(select(isOdd(value), 0.0, Real(e, value)).value);
      }
      fragments.storePatch(*this, patch, slot, kept, left, /*unit=*/1);
    });
  }

  /// For each band, those of each fragment of keys.
  SmallVector<Reals> scoresOf(Indexer &outer, Int skipped, Int chunk,
                              Int slot) {
    int64_t across = depth / fragment[1];
    Values products(bands * across, fragments.zero());
    for (int64_t step = 0; step < tile[0] / fragment[1]; ++step)
      for (int64_t own = 0; own < across; ++own) {
        Value keys = fragments.loadFactor(Use::MatrixB, *this, 0, slot,
                                          step * fragment[1], own * fragment[1],
                                          /*stepsAreRows=*/false);
        for (int64_t band = 0; band < bands; ++band)
          products[band * across + own] =
              fragments.multiplyAdd(ownQueries[step * bands + band], keys,
                                    products[band * across + own]);
      }
    Values scores;
    for (Value product : products)
      for (Real element : elements.of(product))
        scores.push_back(native<arith::MulFOp>(element, scale).value);

    Int firstKey = (skipped + chunk) * depth;
    auto amend = [&](bool isMasking) {
      Indexer indexer = outer;
      Int lastRow = indexer.toInt(indexer.evaluate(tiles.rows)) - 1,
          lastKey = indexer.toInt(indexer.evaluate(tiles.keys)) - 1;
      SmallVector<std::array<Int, 2>> places = elements.places();
      SmallVector<AttentionTiles::Pair> pairs;
      SmallVector<Int> inChunk;
      for (int64_t band = 0; band < bands; ++band) {
        auto ownRows =
            llvm::map_to_vector(places, [&](std::array<Int, 2> place) {
              return indexer.fromValue(min(tiles.tileNumbers[0] * rows() +
                                               firstRow + band * fragment[0] +
                                               place[0],
                                           lastRow));
            });
        for (int64_t own = 0; own < across; ++own)
          for (auto [row, place] : llvm::zip_equal(ownRows, places)) {
            inChunk.push_back(place[1] + own * fragment[1]);
            pairs.push_back({row, indexer.fromValue(min(
                                      firstKey + inChunk.back(), lastKey))});
          }
      }
      Values amended = scores;
      if (!isMasking) {
        for (auto [score, bias] :
             llvm::zip_equal(amended, tiles.biasesAt(indexer, pairs)))
          score =
              native<arith::AddFOp>(Real(e, score), attention::widen(e, bias))
                  .value;
        return amended;
      }
      for (auto [score, key, isIncluded] : llvm::zip_equal(
               amended, inChunk, tiles.areIncluded(indexer, pairs))) {
        Bool isSpoilt = marks ? Int(e, loadWords(e, marks, slot * depth + key,
                                                 1, e.getI32Type())[0]) == chunk
                              : Bool(false);
        score = real(select(isIncluded & (firstKey + key <= lastKey),
                            select(isSpoilt, kNaNBits, bitsOf(e, score)),
                            bits(-INFINITY)))
                    .value;
      }
      return amended;
    };
    if (op.getBias())
      scores = amend(/*isMasking=*/false);
    Values masked = branch(
        isMasked(skipped + chunk), [&] { return amend(/*isMasking=*/true); },
        [&] { return scores; });
    SmallVector<Reals> grouped(bands * across);
    for (auto [number, score] : llvm::enumerate(masked))
      grouped[number / elements.count].push_back({e, score});
    return grouped;
  }

  Real weightOf(Real score, Real peak) {
    Real power = native<arith::SubFOp>(score, peak);
    if (op.getBias())
      power = native<arith::MulFOp>(power, toPowerOfTwo);
    return native<math::Exp2Op>(power);
  }

  /// Returns the state with peaks that no score is far above.
  Values raisePeaks(ArrayRef<Reals> scores, ValueRange before) {
    int64_t across = scores.size() / bands;
    SmallVector<Reals> largest;
    Bool isAnyFar = false;
    for (int64_t band = 0; band < bands; ++band) {
      largest.push_back(scores[band * across]);
      for (auto [i, top] : llvm::enumerate(largest.back())) {
        for (const Reals &other : scores.slice(band * across + 1, across - 1))
          top = quickMax(top, other[i]);
        Real peak(e, before[band * stateCount() + sumCount() + i]);
        isAnyFar = isAnyFar | compare(arith::CmpFPredicate::OGT,
                                      native<arith::SubFOp>(top, peak),
                                      kHeadroom / toPowerOfTwo);
      }
    }
    auto raise = [&] {
      Values state(before);
      for (auto [band, own] : llvm::enumerate(largest)) {
        auto mine =
            MutableArrayRef(state).slice(band * stateCount(), stateCount());
        Reals factors;
        for (auto [peak, top] : llvm::zip_equal(mine.drop_front(sumCount()),
                                                elements.rowMaxima(own))) {
          Real raised = quickMax(Real(e, peak), top);
          factors.push_back(
              weightOf({e, std::exchange(peak, raised.value)}, raised));
        }
        for (Value &sum : mine.take_front(sumCount())) {
          Reals scaled = elements.of(sum);
          for (auto [element, factor] : llvm::zip_equal(scaled, factors))
            element = native<arith::MulFOp>(element, factor);
          sum = elements.join(scaled);
        }
      }
      return state;
    };
    return branch(elements.holdsForAny(isAnyFar), raise,
                  [&] { return Values(before); });
  }

  Values takeChunk(Indexer &indexer, Int skipped, Int chunk, Int slot,
                   ValueRange before) {
    SmallVector<Reals> scores = scoresOf(indexer, skipped, chunk, slot);
    Values state = raisePeaks(scores, before);
    int64_t across = scores.size() / bands;
    for (auto [number, own] : llvm::enumerate(scores))
      for (auto [i, score] : llvm::enumerate(own))
        score = weightOf(
            score, {e, state[number / across * stateCount() + sumCount() + i]});
    Values weights = elements.asFactors(scores);
    for (int64_t own = 0; own < across; ++own)
      for (int64_t column = 0; column < sumCount(); ++column) {
        // A product with ones sums the weights as they were rounded.
        Value values =
            column + 1 == sumCount()
                ? elements.ones()
                : fragments.loadFactor(Use::MatrixB, *this, 1, slot,
                                       column * fragment[1], own * fragment[1],
                                       /*stepsAreRows=*/true);
        for (int64_t band = 0; band < bands; ++band) {
          Value &sum = state[band * stateCount() + column];
          sum =
              fragments.multiplyAdd(weights[band * across + own], values, sum);
        }
      }
    return state;
  }

  void finish(Indexer &indexer, int64_t band, ValueRange state) {
    Int first = firstRow + band * fragment[0];
    Reals totals = elements.of(state[sumCount() - 1]), factors, logSums;
    for (auto [total, peak] :
         llvm::zip_equal(totals, state.drop_front(sumCount()))) {
      // Elements that no thread has looked at must not pass for results.
      factors.push_back(select(elements.isCountRight,
                               select(bits(total) << 1 == 0, 0.0,
                                      native<arith::DivFOp>(Real(1.0), total)),
                               NAN));
      logSums.push_back(native<arith::AddFOp>(
          native<arith::MulFOp>(Real(e, peak),
                                toPowerOfTwo * llvm::numbers::ln2),
          native<arith::MulFOp>(native<math::Log2Op>(total),
                                llvm::numbers::ln2)));
    }
    if (tiles.needsLogSums())
      elements.forEachQuad(
          elements.join(logSums), [&](Int row, Int quad, ValueRange values) {
            when(quad == 0, [&] {
              tiles.storeLogSum(indexer, first + row,
                                [&] { return Real(e, values.front()); });
            });
          });

    // Registers cannot be indexed, so each trip moves the later fragments up.
    Type element = op.getOutput().getType().getElementType();
    loop(
        e, 0, sumCount() - 1, 1, state.take_front(sumCount() - 1),
        [&](Int column, ValueRange left) {
          Reals averages = elements.of(left.front());
          for (auto [average, factor] : llvm::zip_equal(averages, factors))
            average = native<arith::MulFOp>(average, factor);
          elements.forEachQuad(elements.join(averages), [&](Int row, Int quad,
                                                            ValueRange values) {
            tiles.storeOutput(
                indexer, first + row, column * (fragment[1] / kQuad) + quad,
                llvm::map_to_vector(values, [&](Value value) -> Value {
                  return element.isF32()
                             ? value
                             : arith::TruncFOp::create(e, element, value);
                }));
          });
          Values next(left.drop_front());
          next.push_back(left.back());
          return next;
        });
  }

  AttentionTiles &tiles;
  AttentionOp op;
  Emitter &e;
  Fragments fragments;
  FragmentElements elements;
  /// Of the subgroup, in the tile.
  Int firstRow;
  /// What a difference of scores is multiplied by.
  double toPowerOfTwo;
  KeyRange range;
  Real scale;
  /// For each fragment of the depth, those of each band.
  Values ownQueries;
  /// For each key of a slot, the last chunk in which its value was not finite.
  Value marks;
};
} // namespace

StringRef whyNoMatrixUnits(AttentionOp op, const Target &target) {
  auto [units, whyNot] = UnitChoice::of(op, target);
  if (!units)
    return whyNot;
  if (constantOf(shapeOf(op.getKey()).back()).value_or(INT64_MAX) >
      kDeepestHead)
    return "the depth of a head must be static, and at most 256";
  auto keepRows = [](int64_t rows, int64_t) { return rows; };
  return AttentionLayout(op, target, units, keepRows).subgroups
             ? ""
             : "a workgroup has too few threads or too little memory";
}

Launch emitMatrixAttention(AttentionTiles &tiles, Indexer &indexer) {
  return MatrixAttention(tiles,
                         UnitChoice::of(tiles.op, tiles.context.target).units)
      .run(indexer);
}

} // namespace mlir::spirv_ext
