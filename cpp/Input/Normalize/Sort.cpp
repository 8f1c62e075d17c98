// A merge sort. A workgroup sorts a tile in its memory, and then each further
// dispatch merges pairs of runs, again a tile to a workgroup. In both, a thread
// searches for where its share of the merged run begins in the two sources.
//
// If only a few elements are wanted, each tile passes on just its first ones,
// and those are tiled again.

#include "Input/Normalize/Sort.h"

#include "Input/Normalize/Workgroups.h"

namespace mlir::spirv_ext {

/// More keys than this stay where they are, and each comparison looks them up.
constexpr size_t kMaxMovedKeys = 4;
constexpr int64_t kMaxTile = 4096;
/// From so many elements on the device is full, and a thread does better to
/// merge more of them for each search.
constexpr int64_t kManyElements = 1 << 20;

namespace {
/// What moves for an element: its keys, and its number in the unsorted tensor
/// if that is needed to fetch anything else.
using Record = Values;

/// A tile of records in workgroup memory.
class SharedRecords {
public:
  /// A gap after each 32 keeps threads with neighbouring shares in different
  /// banks.
  static int64_t padded(int64_t slots) { return slots + slots / 32; }

  SharedRecords(TensorBuilder &b, int64_t slots, ArrayRef<Type> types)
      : slots(slots) {
    for (Type type : types)
      fields.emplace_back(b, padded(slots), type);
  }

  /// A slot past the end reads some other record.
  Record load(Int slot) const {
    Int number = numberOf(slot % slots);
    return llvm::map_to_vector<4>(
        fields, [&](const SharedArray &field) { return field.load(number); });
  }
  void store(ValueRange record, Int slot) const {
    Int number = numberOf(slot);
    for (auto [field, value] : llvm::zip_equal(fields, record))
      field.store(value, number);
  }

private:
  static Int numberOf(Int slot) { return slot + slot / 32; }

  int64_t slots;
  SmallVector<SharedArray> fields;
};

/// Sorted records, at consecutive places.
struct Run {
  Int first, count;
};

class Sorter {
public:
  Sorter(TensorBuilder &b, const Sort &sort)
      : b(b), sort(sort), rowSizes(without(sort.sizes, sort.dim)),
        rows(product(rowSizes)), movesKeys(sort.keys.size() <= kMaxMovedKeys) {
    for (Value key : sort.keys) {
      keys.push_back(b.flat(key));
      if (movesKeys)
        types.push_back(getElementTypeOrSelf(key));
    }
    hasNumber = !movesKeys || !sort.others.empty();
    if (hasNumber)
      types.push_back(b.getI32Type());
    tensorTypes = types;
    if (sort.ranks)
      types.front() = b.getI32Type();
    chooseTile();
  }

  Values run() {
    Int length = sort.sizes[sort.dim];
    Int inner = product(ArrayRef(sort.sizes).drop_front(sort.dim + 1));
    // A tile that passed on more than a quarter would take too many rounds.
    Bool isShortened = sort.kept <= tile / 4;
    Int keep = b.pick(isShortened, max(sort.kept, 1), tile);
    Values runs = sortTiles(length, keep, [&](Int row, Int index) {
      Int number = (row / inner * length + index) * inner + row % inner;
      Record record = movesKeys ? loadRecord(keys, number) : Record();
      if (hasNumber)
        record.push_back(resize(number, 32).value);
      return record;
    });
    if (!isShortened.is(false))
      runs = shorten(runs, keep, isShortened);
    if (!isShortened.is(true))
      runs = mergeAll(runs);

    Indices sizes = with(sort.sizes, sort.dim, min(sort.kept, length));
    Values results;
    for (Value field : runs)
      results.push_back(inShape(field, sizes));
    Value numbers = hasNumber ? results.pop_back_val() : Value();
    for (Value tensor : llvm::concat<const Value>(
             ArrayRef(sort.keys).drop_front(results.size()), sort.others)) {
      Value source = b.flat(tensor);
      results.push_back(b.tabulate(
          sizes, getElementTypeOrSelf(tensor), [&](const Indices &at) {
            return b.extract(source, b.indexOf(b.extract(numbers, at)));
          }));
    }
    return results;
  }

private:
  void chooseTile() {
    WorkgroupLimits limits(b);
    int64_t bytes = 0;
    for (Type type : types)
      bytes += SharedArray::bytesOf(type);
    Int length = sort.sizes[sort.dim];
    bool isMany = (rows * length >= kManyElements).is(true);
    share = isMany && bytes <= 8 ? 16 : 8;
    int64_t needed = kMaxTile;
    if (!length.value) {
      int64_t span = llvm::PowerOf2Ceil(length.literal);
      share = std::min(share, span);
      // Short rows are better spread over many workgroups.
      needed = std::max(span, 128 * share);
      if (!rows.value)
        needed =
            std::min<int64_t>(needed, span * llvm::PowerOf2Ceil(rows.literal));
    }
    tile = std::min({kMaxTile, needed, limits.threads * share});
    // Two more words hold the bounds of a merge.
    while (tile > share &&
           SharedRecords::padded(tile) * bytes + 8 > limits.bytes)
      tile /= 2;
    threads = tile / share;
  }

  // Records.

  Record extractAll(ValueRange tensors, ArrayRef<Int> position) {
    return llvm::map_to_vector<4>(
        tensors, [&](Value tensor) { return b.extract(tensor, position); });
  }

  Record loadRecord(ValueRange tensors, Int number) {
    Record record = extractAll(tensors, number);
    if (sort.ranks)
      record.front() = sort.ranks->rankOf(b, record.front());
    return record;
  }

  void storeRecord(Record record, ValueRange memory, Int number) {
    if (sort.ranks)
      record.front() = sort.ranks->numberOf(b, record.front());
    for (auto [value, field] : llvm::zip_equal(record, memory))
      b.store(value, field, number);
  }

  Record choose(Bool condition, ValueRange first, ValueRange second) {
    Record record;
    for (auto [x, y] : llvm::zip_equal(first, second))
      record.push_back(b.choose(condition, x, y));
    return record;
  }

  Bool precedes(ValueRange first, ValueRange second) {
    auto keysOf = [&](ValueRange record) {
      return movesKeys ? Record(record.take_front(keys.size()))
                       : extractAll(keys, b.indexOf(record.back()));
    };
    Record earlier = keysOf(first);
    return sort.precedes(earlier, keysOf(second));
  }

  // Between dispatches each field is a tensor whose last dimension is sorted.

  Values newRuns(Int length) {
    return llvm::map_to_vector<4>(tensorTypes, [&](Type type) {
      return b.unread(inserting(rowSizes, rowSizes.size(), length), type);
    });
  }

  Int lengthOf(ValueRange runs) { return b.sizesOf(runs.front()).back(); }

  std::function<Record(Int, Int)> readerOf(ValueRange runs, Int length) {
    Values fields = llvm::map_to_vector<4>(
        runs, [&](Value field) { return b.flat(field); });
    return [this, fields, length](Int row, Int index) {
      return loadRecord(fields, row * length + index);
    };
  }

  Values castLike(Values runs, ValueRange models) {
    for (auto [field, model] : llvm::zip_equal(runs, models))
      field = b.castTo(model.getType(), field);
    return runs;
  }

  Value inShape(Value field, ArrayRef<Int> sizes) {
    size_t last = sizes.size() - 1;
    Indices wanted = inserting(rowSizes, last, sizes[sort.dim]);
    if (!llvm::equal(b.sizesOf(field), wanted, [](Int size, Int other) {
          return !other.value && size.is(other.literal);
        }))
      field = b.slice(field, Indices(sizes.size(), 0), wanted);
    if (sort.dim == last)
      return field;
    auto order = llvm::to_vector(llvm::seq<int64_t>(last));
    order.insert(order.begin() + sort.dim, last);
    return linalg::TransposeOp::create(
               b, field, b.empty(sizes, getElementTypeOrSelf(field)), order)
        ->getResult(0);
  }

  // One thread's part of a merge.

  /// How many of the first `taken` merged records are from `left`. Each step of
  /// the search cuts its range into `ways` parts, with loads that overlap.
  Int takenFromLeft(Run left, Run right, Int taken, int64_t ways,
                    function_ref<Record(Int)> read) {
    auto narrow = [&](ValueRange range) {
      Int start(b, range[0]), low = start, high(b, range[1]);
      Int width = high - low;
      for (int64_t way = 1; way < ways; ++way) {
        Int middle = start + width * way / ways;
        Record fromRight = read(right.first + (taken - 1 - middle));
        Bool isEnough = precedes(fromRight, read(left.first + middle));
        low = select(isEnough, low, middle + 1);
        high = select(isEnough, way == 1 ? middle : min(high, middle), high);
      }
      return Values{low.value, high.value};
    };
    return {b, b.loopWhile(
                   b.valuesOf(
                       {max(taken - right.count, 0), min(taken, left.count)}),
                   [&](ValueRange range) {
                     return Int(b, range[0]) < Int(b, range[1]);
                   },
                   narrow)[0]};
  }

  /// The fields of `share` merged records from `taken` on, one after another.
  /// They mean nothing past the end of the runs, or unless `isWanted`.
  Values mergeShare(const SharedRecords &shared, Run left, Run right, Int taken,
                    Bool isWanted = true) {
    Int fromLeft =
        takenFromLeft(left, right, b.pick(isWanted, taken, 0), /*ways=*/2,
                      [&](Int slot) { return shared.load(slot); });
    return branch(
        isWanted,
        [&] {
          return mergeFrom(shared, left, right, fromLeft, taken - fromLeft);
        },
        [&] {
          Values nothing;
          for (size_t field = 0; field < share * types.size(); ++field)
            nothing.push_back(fromBits(b, 0, types[field % types.size()]));
          return nothing;
        });
  }

  Values mergeFrom(const SharedRecords &shared, Run left, Run right,
                   Int fromLeft, Int fromRight) {
    Int i = left.first + fromLeft, j = right.first + fromRight;
    Int leftEnd = left.first + left.count, rightEnd = right.first + right.count;
    Record x = shared.load(i), y = shared.load(j);
    Values merged;
    for (int64_t step = 0; step < share; ++step) {
      Bool isRight = precedes(y, x);
      isRight = isRight | (i >= leftEnd);
      isRight = isRight & (j < rightEnd);
      llvm::append_range(merged, choose(isRight, y, x));
      Int next = select(isRight, j, i) + 1;
      Record fresh = shared.load(next);
      i = select(isRight, i, next);
      j = select(isRight, next, j);
      x = choose(isRight, x, fresh);
      y = choose(isRight, fresh, y);
    }
    return merged;
  }

  void storeShare(const SharedRecords &shared, Int first, ValueRange fields,
                  Bool isWanted = true) {
    b.when(isWanted, [&] {
      for (int64_t step = 0; step < share; ++step)
        shared.store(fields.slice(step * types.size(), types.size()),
                     first + step);
    });
    barrier(b);
  }

  /// Insertion by swaps of neighbours, which is stable.
  void sortShare(const SharedRecords &shared, Int first, Int count) {
    SmallVector<Record> records;
    for (int64_t step = 0; step < share; ++step)
      records.push_back(shared.load(first + step));
    for (int64_t round = 0; round < share; ++round)
      for (int64_t i = round % 2; i + 1 < share; i += 2) {
        Record x = records[i], y = records[i + 1];
        Bool swaps = precedes(y, x);
        swaps = swaps & (count > i + 1);
        records[i] = choose(swaps, y, x);
        records[i + 1] = choose(swaps, x, y);
      }
    Values fields;
    for (const Record &record : records)
      llvm::append_range(fields, record);
    storeShare(shared, first, fields);
  }

  // A workgroup's part. Neighbouring threads load and store neighbours.

  void loadTile(const SharedRecords &shared, Int thread,
                function_ref<Record(Int slot)> read) {
    SmallVector<Record> records;
    for (int64_t step = 0; step < share; ++step)
      records.push_back(read(thread + step * threads));
    for (auto [step, record] : llvm::enumerate(records))
      shared.store(record, thread + step * threads);
    barrier(b);
  }

  /// Stores the first `keep` records of each span, in rows of `length`.
  void storeTile(const SharedRecords &shared, const RowTiles &tiles,
                 Int workgroup, Int thread, Int keep, Int length,
                 ValueRange memory) {
    for (int64_t step = 0; step < share; ++step) {
      if (tiles.rowsPerTile.is(1) && (keep <= step * threads).is(true))
        break;
      Int slot = thread + step * threads;
      RowTiles::Place place = tiles.placeOf(workgroup, slot);
      Record record = shared.load(slot);
      Bool isKept = keep.is(tile) ? Bool(true) : place.inSpan < keep;
      b.when(place.exists & isKept, [&] {
        storeRecord(record, memory,
                    place.row * length + place.tile * keep + place.inSpan);
      });
    }
  }

  /// Sorts each tile of rows of `length`, and keeps its first `keep` records.
  Values sortTiles(Int length, Int keep, function_ref<Record(Int, Int)> read) {
    RowTiles tiles(b, rows, length, tile, share);
    Int whole = length / tile;
    Int kept = keep.is(tile)
                   ? length
                   : whole * keep + max(min(length - whole * tile, keep), 0);
    auto sortTile = [&](Int workgroup, Int thread, ValueRange memory) {
      SharedRecords shared(b, tile, types);
      loadTile(shared, thread, [&](Int slot) {
        RowTiles::Place place = tiles.placeOf(workgroup, slot);
        return read(place.row, place.index);
      });
      bool isFull = !length.value && tiles.spanBits.value == nullptr &&
                    length.literal % (1 << tiles.spanBits.literal) == 0;
      auto countFrom = [&](Int slot) {
        return isFull ? Int(tile)
                      : length - tiles.placeOf(workgroup, slot).index;
      };
      Int first = thread * share;
      sortShare(shared, first, countFrom(first));
      Int keptBits = doublingsTo(b, max(keep, share), llvm::Log2_64(tile));
      b.loop(
          llvm::Log2_64(share), tiles.spanBits, {}, [&](Int bits, ValueRange) {
            // Only the front of each pair is made, and by the first threads, so
            // that whole subgroups rest.
            Int frontBits = keep.is(tile) ? bits + 1 : min(bits + 1, keptBits);
            Int pair = first >> frontBits, taken = first - (pair << frontBits);
            Int width = Int(1) << bits, start = pair << (bits + 1);
            Bool isWanted = keep.is(tile) ? Bool(true) : start < tile;
            Int count = countFrom(start), most = min(width, keep);
            Values merged =
                mergeShare(shared, {start, max(min(count, most), 0)},
                           {start + width, max(min(count - width, most), 0)},
                           taken, isWanted);
            barrier(b);
            storeShare(shared, start + taken, merged, isWanted);
            return Values();
          });
      storeTile(shared, tiles, workgroup, thread, keep, kept, memory);
    };
    return updateInWorkgroups(b, tiles.workgroups, threads, newRuns(kept),
                              sortTile);
  }

  /// Merges pairs of runs of 2^`pass` tiles.
  Values mergeRuns(ValueRange runs, Int length, Int pass) {
    RowTiles tiles(b, rows, length, tile, tile);
    auto read = readerOf(runs, length);
    auto mergeTile = [&](Int workgroup, Int thread, ValueRange memory) {
      RowTiles::Place place = tiles.placeOf(workgroup, 0);
      auto inRow = [&](Int index) { return read(place.row, index); };
      Int width = Int(tile) << pass, taken = place.index & (width * 2 - 1);
      Int start = place.index - taken;
      Run left = {start, min(width, length - start)};
      Run right = {start + left.count, min(width, length - start - left.count)};
      Int count = min(length - place.index, tile);

      // One thread searches for the start of the tile, and one for its end.
      SharedArray bounds(b, 2, b.getIndexType());
      for (int64_t turn = 0; turn < 2; turn += threads) {
        Int side = thread + turn;
        Int bound = takenFromLeft(left, right,
                                  b.pick(side < 2, taken + side * count, 0),
                                  /*ways=*/4, inRow);
        b.when(side < 2, [&] { bounds.store(bound.value, side); });
      }
      barrier(b);
      Int before(b, bounds.load(0));
      Int fromLeft = Int(b, bounds.load(1)) - before;
      Int leftFirst = left.first + before;
      Int rightFirst = right.first + (taken - before) - fromLeft;

      SharedRecords shared(b, tile, types);
      loadTile(shared, thread, [&](Int slot) {
        return inRow(select(slot < fromLeft, leftFirst, rightFirst) + slot);
      });
      Values merged = mergeShare(shared, {0, fromLeft},
                                 {fromLeft, count - fromLeft}, thread * share);
      barrier(b);
      storeShare(shared, thread * share, merged);
      storeTile(shared, tiles, workgroup, thread, tile, length, memory);
    };
    return updateInWorkgroups(b, tiles.workgroups, threads, newRuns(length),
                              mergeTile);
  }

  // The host's part. It knows all sizes, and so reads nothing back.

  /// Sorts tiles of what was kept, until each row is one run.
  Values shorten(Values runs, Int keep, Bool isShortened) {
    auto goesOn = [&](ValueRange runs) {
      return isShortened & (lengthOf(runs) > keep);
    };
    auto again = [&](ValueRange runs) {
      Int length = lengthOf(runs);
      return sortTiles(length, keep, readerOf(runs, length));
    };
    while (goesOn(runs).is(true))
      runs = again(runs);
    if (goesOn(runs).is(false))
      return runs;
    return b.loopWhile(runs, goesOn, [&](ValueRange runs) {
      return castLike(again(runs), runs);
    });
  }

  Values mergeAll(Values runs) {
    Int length = lengthOf(runs);
    Int passes =
        doublingsTo(b, divideUp(length, tile), 31 - llvm::Log2_64(tile));
    // What a loop yields would have to be copied into a result.
    bool peelsLast = (passes > 0).is(true);
    runs = b.loop(0, passes - int(peelsLast), runs,
                  [&](Int pass, ValueRange runs) {
                    return castLike(mergeRuns(runs, length, pass), runs);
                  });
    return peelsLast ? mergeRuns(runs, length, passes - 1) : runs;
  }

  TensorBuilder &b;
  const Sort &sort;
  Indices rowSizes;
  Int rows;
  bool movesKeys, hasNumber;
  /// The keys as flat tensors.
  Values keys;
  /// Of a record's fields, in a workgroup and between dispatches.
  SmallVector<Type> types, tensorTypes;
  /// The records of a workgroup, and of one of its threads.
  int64_t tile, share, threads;
};
} // namespace

Values emitSort(TensorBuilder &b, const Sort &sort) {
  Values all(sort.keys);
  all.append(sort.others);
  if (all.empty() || product(sort.sizes).is(0) || sort.sizes[sort.dim].is(1))
    return all;
  return Sorter(b, sort).run();
}

} // namespace mlir::spirv_ext
