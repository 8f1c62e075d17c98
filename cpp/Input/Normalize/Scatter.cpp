#include "Input/Normalize/Scatter.h"
#include "Input/Normalize/Sort.h"

namespace mlir::spirv_ext {

/// Up to so many entries, a loop over them costs less than further dispatches.
constexpr int64_t kMaxSerialEntries = 256;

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
    if ((entries <= kMaxSerialEntries).is(true))
      return inTurn();
    return scatter.combiner ? bySortedRuns() : byLastEntry();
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

  Place locate(Int entry, Int column) {
    Indices ofEntry = unflatten(entry, entrySizes),
            ofColumn = unflatten(column, columnSizes);
    Place place;
    for (unsigned dim = 0, e = 0, c = 0; dim < updateSizes.size(); ++dim)
      place.source.push_back(isColumnDim(dim) ? ofColumn[c++] : ofEntry[e++]);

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
    place.slot =
        select(isInside, Int(b, b.valueOf(flatten(inSlots, slotSizes))), -1);
    return place;
  }

  void apply(const Place &place, Value memory) {
    Int number = flatten(place.dest, destSizes);
    Value element = b.extract(scatter.updates, place.source);
    if (scatter.combiner)
      element = b.call(*scatter.combiner, {element, b.load(memory, number)});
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

  /// The entries are sorted by slot, and the first of each slot takes them all.
  Value bySortedRuns() {
    Value slots = b.tabulate(entries, b.getI32Type(), [&](const Indices &at) {
      return emit(b, resize(locate(at[0], 0).slot, 32, /*isSigned=*/true));
    });
    Value order =
        sortedOrder(b, entries, 0, [&](const Indices &i, const Indices &j) {
          Int first(b, b.extract(slots, i));
          return first < Int(b, b.extract(slots, j));
        });
    auto entryAt = [&](Int rank) { return b.indexOf(b.extract(order, rank)); };
    auto slotAt = [&](Int rank) {
      return Int(b, b.extract(slots, entryAt(rank)));
    };
    return b.update(
        entries * columns, scatter.dest, [&](Int lane, ValueRange memory) {
          Indices at = unflatten(lane, {entries, columns});
          Int slot = slotAt(at[0]);
          Bool isFirst = slotAt(max(at[0] - 1, 0)) != slot;
          isFirst = isFirst | (at[0] == 0);
          b.when(isFirst & (slot >= 0), [&] {
            repeat(
                b, at[0],
                [&](ArrayRef<Int> rank) {
                  Bool isSame = slotAt(min(rank[0], entries - 1)) == slot;
                  return isSame & (rank[0] < entries);
                },
                [&](ArrayRef<Int> rank) -> SmallVector<Int> {
                  apply(locate(entryAt(rank[0]), at[1]), memory[0]);
                  return {rank[0] + 1};
                });
          });
        })[0];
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
