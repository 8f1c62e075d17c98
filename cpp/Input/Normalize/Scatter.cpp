#include "Input/Normalize/Scatter.h"
#include "Input/Normalize/Sort.h"

namespace mlir::spirv_ext {

/// Up to so many entries, a loop over them costs less than further dispatches.
constexpr int64_t kMaxSerialEntries = 16;
/// The columns of a thread that combines updates, whose loads then overlap.
constexpr int64_t kColumnsPerThread = 4;

namespace {
/// Sees the updates as entries by columns, and the destination as slots by
/// columns. The columns are the window's dimensions that are not indexed, so
/// only updates in one column can collide.
class Scatterer {
public:
  Scatterer(TensorBuilder &b, const Scatter &scatter)
      : b(b), scatter(scatter), destSizes(b.sizesOf(scatter.dest)),
        updateSizes(b.sizesOf(scatter.updates)),
        batchRank(updateSizes.size() - scatter.windowDims.size()) {
    for (auto [dim, size] : llvm::enumerate(updateSizes))
      (isColumnDim(dim) ? columnSizes : entrySizes).push_back(size);
    for (int64_t dim : scatter.indexedDims)
      slotSizes.push_back(destSizes[dim]);
    entries = product(entrySizes);
    columns = product(columnSizes);
  }

  Value run() {
    if (entries.is(0) || columns.is(0) || product(destSizes).is(0))
      return scatter.dest;
    const std::optional<BinaryBody> &body = scatter.combiner;
    if (body && body->atomicKind())
      return byAtomics(*body->atomicKind());
    // The destination cannot hold a wider total between two updates.
    bool isWidened = body && body->totalType() != body->elementType();
    if ((entries <= (isWidened ? 1 : kMaxSerialEntries)).is(true))
      return inTurn();
    return body ? bySortedRuns(*body) : byLastEntry();
  }

private:
  bool isColumnDim(unsigned dim) const {
    return dim >= batchRank &&
           !llvm::is_contained(scatter.indexedDims,
                               scatter.windowDims[dim - batchRank]);
  }

  struct Place {
    Indices source, dest;
    /// Negative if the update is dropped.
    Int slot;
  };

  Indices sourceOf(Int entry, Int column) {
    Indices ofEntry = unflatten(entry, entrySizes),
            ofColumn = unflatten(column, columnSizes), source;
    for (unsigned dim = 0, e = 0, c = 0; dim < updateSizes.size(); ++dim)
      source.push_back(isColumnDim(dim) ? ofColumn[c++] : ofEntry[e++]);
    return source;
  }

  Int numberInDest(Int slot, Int column) {
    Indices dest(destSizes.size(), 0),
        ofColumn = unflatten(column, columnSizes);
    for (unsigned dim = batchRank, c = 0; dim < updateSizes.size(); ++dim)
      if (isColumnDim(dim))
        dest[scatter.windowDims[dim - batchRank]] = ofColumn[c++];
    for (auto [dim, index] :
         llvm::zip_equal(scatter.indexedDims, unflatten(slot, slotSizes)))
      dest[dim] = index;
    return flatten(dest, destSizes);
  }

  Place locate(Int entry, Int column) {
    Place place;
    place.source = sourceOf(entry, column);
    Indices room =
        llvm::map_to_vector<4>(destSizes, [](Int size) { return size - 1; });
    place.dest.assign(destSizes.size(), 0);
    for (auto [number, dim] : llvm::enumerate(scatter.windowDims)) {
      place.dest[dim] = place.source[batchRank + number];
      room[dim] = destSizes[dim] - updateSizes[batchRank + number];
    }
    Bool isInside = true;
    for (Int spare : room)
      isInside = isInside & (spare >= 0);
    Indices batch(ArrayRef(place.source).take_front(batchRank)), inSlots;
    for (auto [number, dim] : llvm::enumerate(scatter.indexedDims)) {
      Int start = scatter.start(batch, number);
      isInside = isInside & (start >= 0);
      isInside = isInside & (start <= room[dim]);
      inSlots.push_back(place.dest[dim] = place.dest[dim] + start);
    }
    place.slot = b.pick(isInside, flatten(inSlots, slotSizes), -1);
    return place;
  }

  void apply(const Place &place, Value memory) {
    Int number = flatten(place.dest, destSizes);
    Value element = b.extract(scatter.updates, place.source);
    if (const std::optional<BinaryBody> &body = scatter.combiner) {
      Value update = body->toTotal(b, element);
      Value old = body->toTotal(b, b.load(memory, number));
      element = body->toElement(b, body->combine(b, update, old));
    }
    b.store(element, memory, number);
  }

  /// Each column takes all entries in order.
  Value inTurn() {
    return b.update(columns, scatter.dest, [&](Int column, ValueRange memory) {
      b.loop(0, entries, {}, [&](Int entry, ValueRange) {
        Place place = locate(entry, column);
        b.when(place.slot >= 0, [&] { apply(place, memory[0]); });
        return Values();
      });
    })[0];
  }

  /// Only the last entry that names a slot writes it. The other slots are never
  /// touched, so a small update of a large cache stays cheap.
  Value byLastEntry() {
    auto atSlots = [&](Value table, function_ref<void(Int, Value, Int)> act) {
      return b.update(entries, table, [&](Int entry, ValueRange memory) {
        Int slot = locate(entry, 0).slot;
        b.when(slot >= 0, [&] { act(entry, memory[0], slot); });
      })[0];
    };
    Value winners = atSlots(b.unread(product(slotSizes), b.getI32Type()),
                            [&](Int, Value memory, Int slot) {
                              b.store(emit(b, Int(0)), memory, slot);
                            });
    winners = atSlots(winners, [&](Int entry, Value memory, Int slot) {
      memref::AtomicRMWOp::create(b, arith::AtomicRMWKind::maxs,
                                  resize(entry, 32).value, memory,
                                  b.valueOf(slot));
    });
    return b.update(
        entries * columns, scatter.dest, [&](Int lane, ValueRange memory) {
          Indices at = unflatten(lane, {entries, columns});
          Place place = locate(at[0], at[1]);
          b.when(place.slot >= 0, [&] {
            b.when(b.indexOf(b.extract(winners, place.slot)) == at[0],
                   [&] { apply(place, memory[0]); });
          });
        })[0];
  }

  /// For integers whose order cannot matter.
  Value byAtomics(arith::AtomicRMWKind kind) {
    return b.update(entries * columns, scatter.dest,
                    [&](Int lane, ValueRange memory) {
                      Indices at = unflatten(lane, {entries, columns});
                      Place place = locate(at[0], at[1]);
                      Value update = b.extract(scatter.updates, place.source);
                      b.when(place.slot >= 0, [&] {
                        memref::AtomicRMWOp::create(
                            b, kind, update, memory[0],
                            b.valueOf(flatten(place.dest, destSizes)));
                      });
                    })[0];
  }

  /// The slots in order, and beside each its entry. If there is only one
  /// column, the update itself stands there, which saves a dependent load.
  Values sortBySlot() {
    Value slots = b.tabulate(entries, b.getI32Type(), [&](const Indices &at) {
      return emit(b, resize(locate(at[0], 0).slot, 32, /*isSigned=*/true));
    });
    Type type =
        columns.is(1) ? getElementTypeOrSelf(scatter.dest) : b.getI32Type();
    Value beside = b.tabulate(entries, type, [&](const Indices &at) {
      return columns.is(1) ? b.extract(scatter.updates, sourceOf(at[0], 0))
                           : resize(at[0], 32).value;
    });
    auto precedes = [&](ValueRange first, ValueRange second) {
      return Int(b, first[0]) < Int(b, second[0]);
    };
    return emitSort(b, {{entries}, 0, entries, precedes, {slots, beside}});
  }

  /// Takes the updates of a slot, which begin at the rank `first` in `sorted`,
  /// into the totals of the columns `own`.
  Values combineRun(const BinaryBody &body, ValueRange sorted, Int first,
                    Int slot, ArrayRef<Int> own, Values totals) {
    auto isInRun = [&](Int rank) {
      Bool isSame = b.indexOf(b.extract(sorted[0], rank)) == slot;
      return emit(b, isSame & (rank < entries));
    };
    // All loads of a batch come first, so that they overlap.
    auto takeBatch = [&](Int rank, int64_t batch, Values next) {
      Values updates;
      for (int64_t step = 0; step < batch; ++step) {
        Value beside = b.extract(sorted[1], rank + step);
        for (Int column : own)
          updates.push_back(
              columns.is(1) ? beside
                            : b.extract(scatter.updates,
                                        sourceOf(b.indexOf(beside), column)));
      }
      for (auto [number, update] : llvm::enumerate(updates)) {
        Value &total = next[number % own.size()];
        total = body.combine(b, body.toTotal(b, update), total);
      }
      return next;
    };
    Int rank = first + 1;
    auto takeWholeBatches = [&](int64_t batch, Value isWhole) {
      Values start = {isWhole, b.valueOf(rank)};
      start.append(totals);
      Values end = b.loopWhile(
          start, [&](ValueRange state) { return Bool(b, state[0]); },
          [&](ValueRange state) {
            Int at(b, state[1]);
            Values next = {isInRun(at + (2 * batch - 1)), (at + batch).value};
            next.append(takeBatch(at, batch, state.drop_front(2)));
            return next;
          });
      rank = {b, end[1]};
      totals.assign(end.begin() + 2, end.end());
    };
    int64_t batch = body.copiesAllowed() / own.size();
    Value isLong = isInRun(first + batch);
    totals = takeBatch(first, 1, totals);
    if (batch > 1)
      takeWholeBatches(batch, isLong);
    takeWholeBatches(1, isInRun(rank));
    return totals;
  }

  /// The entries are sorted by slot, and the first of each slot takes them all.
  Value bySortedRuns(const BinaryBody &body) {
    Values sorted = sortBySlot();
    int64_t width = (columns < 32 * kColumnsPerThread).is(true)
                        ? 1
                        : std::min(body.copiesAllowed(), kColumnsPerThread);
    Int stride = divideUp(columns, width);
    auto runLane = [&](Int lane, ValueRange memory) {
      Indices at = unflatten(lane, {entries, stride});
      Int slot = b.indexOf(b.extract(sorted[0], at[0]));
      Bool isFirst = b.indexOf(b.extract(sorted[0], at[0] - 1)) != slot;
      isFirst = isFirst | (at[0] == 0);
      // A column past the end repeats the thread's first.
      Indices own = {at[1]};
      for (int64_t part = 1; part < width; ++part) {
        Int column = at[1] + stride * part;
        own.push_back(b.pick(column < columns, column, at[1]));
      }
      b.when(isFirst & (slot >= 0), [&] {
        Values totals = llvm::map_to_vector<4>(own, [&](Int column) {
          return body.toTotal(b, b.load(memory[0], numberInDest(slot, column)));
        });
        totals = combineRun(body, sorted, at[0], slot, own, totals);
        for (auto [column, total] : llvm::zip_equal(own, totals))
          b.store(body.toElement(b, total), memory[0],
                  numberInDest(slot, column));
      });
    };
    return b.update(entries * stride, scatter.dest, runLane)[0];
  }

  TensorBuilder &b;
  const Scatter &scatter;
  Indices destSizes, updateSizes, entrySizes, columnSizes, slotSizes;
  unsigned batchRank;
  Int entries, columns;
};
} // namespace

Value emitScatter(TensorBuilder &b, const Scatter &scatter) {
  return Scatterer(b, scatter).run();
}

} // namespace mlir::spirv_ext
