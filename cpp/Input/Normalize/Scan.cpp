// Element i of a scan is the tree sum of the terms up to i. That is
// P3 + (P2 + (P1 + p)), where p is the chain of its own block up to i, P1 the
// chain of the earlier blocks in its group, P2 that of the earlier groups, and
// so on. So the totals of blocks or groups are made first, and then their
// chains, and a last pass over the terms adds those to p. A P with no terms is
// left out, which spares the body an identity.

#include "Input/Normalize/Scan.h"

#include "Analysis/Reductions.h"
#include "Input/Normalize/Workgroups.h"
#include "Support/Limits.h"

namespace mlir::spirv_ext {

/// A thread chains so many totals itself, in place of one more dispatch.
constexpr int64_t kMaxTotalsPerThread = 32;

namespace {
/// The tensor is seen as outer × length × inner, and scanned along the middle.
struct Row {
  Int outer, inner;
};

/// The nodes of the tree that have `terms` terms each.
struct Level {
  int64_t terms;
  /// The total of a node; or, if `isChained`, the chain up to it from the first
  /// node of the same parent.
  std::function<Value(Row, Int node)> at;
  bool isChained;
};

/// One of the P, for some block.
struct Prefix {
  Bool exists;
  Value value;
};

class Scanner {
public:
  Scanner(TensorBuilder &b, Value tensor, unsigned dim, const BinaryBody &body,
          Value initial)
      : b(b), body(body), terms(b.flat(tensor)), initial(initial),
        sizes(b.sizesOf(tensor)), dim(dim), length(sizes[dim]),
        outer(product(ArrayRef(sizes).take_front(dim))),
        inner(product(ArrayRef(sizes).drop_front(dim + 1))) {}

  Value run() {
    if (!body.takesTree() || (length <= kBlockTerms).is(true))
      return finishByThreads(max(length, 1));
    if (int64_t part = stagedPart()) {
      if (!(length <= kGroupTerms).is(true))
        addLevels(byWorkgroups(part, /*onlyTotals=*/true), kGroupTerms);
      return byWorkgroups(part, /*onlyTotals=*/false);
    }
    addLevels(blockTotals(), kBlockTerms);
    return finishByThreads(kBlockTerms);
  }

private:
  using Read = function_ref<Value(Int)>;
  using Visit = function_ref<void(Int, Value)>;

  Int numberOf(Row row, Int index, Int count) {
    return flatten({row.outer, index, row.inner}, {outer, count, inner});
  }

  /// Only a body of the tree is safe to run on values that mean nothing.
  Value combineIf(Bool condition, Value first, Value second, Value otherwise) {
    if (body.takesTree())
      return b.choose(condition, body.combine(b, first, second), otherwise);
    return branch(
        condition, [&] { return Values{body.combine(b, first, second)}; },
        [&] { return Values{otherwise}; })[0];
  }

  Value term(Row row, Int index) {
    Value value =
        body.toTotal(b, b.extract(terms, numberOf(row, index, length)));
    if (!initial)
      return value;
    Indices at = unflatten(row.outer * inner + row.inner, without(sizes, dim));
    return combineIf(index == 0, body.toTotal(b, b.extract(initial, at)), value,
                     value);
  }

  /// For the first term of the block at `first`.
  Value beginBlock(Int first, Value term) {
    Value begun = first.is(0) ? term : body.beginBlock(b, term);
    return begun == term ? term : b.choose(first == 0, term, begun);
  }

  Value termOfBlock(Row row, Int first, Int index) {
    Value value = term(row, first + index);
    return index.is(0) ? beginBlock(first, value) : value;
  }

  /// How a chain reads its values: `size` at once, so that the loads overlap.
  struct Batches {
    int64_t size;
    /// Whether none is cut short, and whether there is just one.
    bool areFull, isSingle = false;
  };

  /// Combines `count` values in order, and visits each total.
  Value chain(Int count, Batches batches, Read read, Visit visit) {
    int64_t batch = batches.size;
    auto takeBatch = [&](Int trip, ValueRange before) {
      Values values;
      for (int64_t step = 0; step < batch; ++step)
        values.push_back(read(trip * batch + step));
      auto exists = [&](int64_t step) {
        return batches.areFull || step == 0 ? Bool(true)
                                            : trip * batch + step < count;
      };
      Value total = before[0];
      for (auto [step, value] : llvm::enumerate(values))
        total = value = step == 0
                            ? combineIf(trip != 0, total, value, value)
                            : combineIf(exists(step), total, value, total);
      for (int64_t step = 0; visit && step < batch; ++step)
        b.when(exists(step), [&] { visit(trip * batch + step, values[step]); });
      return Values{total};
    };
    return b.loop(0, batches.isSingle ? 1 : divideUp(count, batch),
                  fromBits(b, 0, body.totalType()), takeBatch)[0];
  }

  /// Gives a thread to each piece of `size` in rows of `count`, and lets it
  /// chain them. `begin` gets the row and the piece's first index, and a
  /// function that runs the chain.
  using RunChain = function_ref<Value(Read, Visit)>;
  Value byPieces(Value dest, Int count, Int size, Bool isNeeded,
                 function_ref<void(Row, Int, RunChain, Value memory)> begin) {
    Indices grid = {outer, divideUp(count, size), inner};
    int64_t batch = body.copiesAllowed();
    if (!size.value)
      batch = std::min(batch, size.literal);
    bool isWhole = !count.value && !size.value &&
                   count.literal % size.literal == 0 &&
                   size.literal % batch == 0;
    Int lanes = b.pick(isNeeded, product(grid), 0);
    return b.update(lanes, dest, [&](Int lane, ValueRange memory) {
      Indices at = unflatten(lane, grid);
      Int first = grid[1].is(1) ? Int(0) : at[1] * size;
      auto run = [&](Read read, Visit visit) {
        return chain(isWhole ? size : min(size, count - first),
                     {batch, isWhole, size.is(batch)}, read, visit);
      };
      begin({at[0], inner.is(1) ? Int(0) : at[2]}, first, run, memory[0]);
    })[0];
  }

  Value newTotals(Int count) {
    return b.unread(outer * count * inner, body.totalType());
  }

  Value blockTotals() {
    Int blocks = divideUp(length, kBlockTerms);
    return byPieces(
        newTotals(blocks), length, kBlockTerms, length > kBlockTerms,
        [&](Row row, Int first, RunChain run, Value memory) {
          Value total =
              run([&](Int i) { return termOfBlock(row, first, i); }, {});
          b.store(total, memory, numberOf(row, first / kBlockTerms, blocks));
        });
  }

  int64_t mostNodes(int64_t termsOfNode) const {
    return llvm::divideCeil(length.value ? kMaxElements : length.literal,
                            termsOfNode);
  }

  /// Adds the level whose nodes have these totals, and all above it.
  void addLevels(Value totals, int64_t termsOfNode) {
    Int count = divideUp(length, termsOfNode);
    auto reader = [this](Value tensor, Int count, int64_t stride) {
      return [this, tensor, count, stride](Row row, Int node) {
        return b.extract(tensor,
                         numberOf(row, node * stride + (stride - 1), count));
      };
    };
    std::function<Value(Row, Int)> total = reader(totals, count, 1);
    for (; mostNodes(termsOfNode) > kMaxTotalsPerThread;
         termsOfNode *= kGroupSize) {
      Value chains = byPieces(
          newTotals(count), count, kGroupSize, count > 1,
          [&](Row row, Int first, RunChain run, Value memory) {
            run([&](Int i) { return total(row, first + i); },
                [&](Int i, Value sum) {
                  b.store(sum, memory, numberOf(row, first + i, count));
                });
          });
      levels.push_back({termsOfNode, reader(chains, count, 1), true});
      total = reader(chains, count, kGroupSize);
      count = divideUp(count, kGroupSize);
    }
    if (mostNodes(termsOfNode) > 1)
      levels.push_back({termsOfNode, total, false});
  }

  void appendPrefixes(Row row, Int index, SmallVectorImpl<Prefix> &prefixes) {
    for (const Level &level : levels) {
      Int node = index / level.terms;
      Value value = level.isChained
                        ? level.at(row, node - 1)
                        : chain(node,
                                {length.value ? 1 : mostNodes(level.terms) - 1,
                                 /*areFull=*/false, /*isSingle=*/!length.value},
                                [&](Int i) { return level.at(row, i); }, {});
      prefixes.push_back({node % kGroupSize != 0, value});
    }
  }

  Value afterPrefixes(ArrayRef<Prefix> prefixes, Value total) {
    for (auto [exists, value] : prefixes)
      total = combineIf(exists, value, total, total);
    return total;
  }

  Value finishByThreads(Int block) {
    return byPieces(b.unread(sizes, body.elementType()), length, block, true,
                    [&](Row row, Int first, RunChain run, Value memory) {
                      SmallVector<Prefix> prefixes;
                      appendPrefixes(row, first, prefixes);
                      run([&](Int i) { return termOfBlock(row, first, i); },
                          [&](Int i, Value total) {
                            total = afterPrefixes(prefixes, total);
                            b.store(body.toElement(b, total), memory,
                                    numberOf(row, first + i, length));
                          });
                    });
  }

  // Along memory, neighbouring threads would read blocks that lie far apart. So
  // a workgroup moves a group through its memory, and chains the blocks there.

  /// How much of each block that memory holds at once; 0 if it is of no use.
  int64_t stagedPart() {
    WorkgroupLimits limits(b);
    int64_t room =
        limits.bytes / (kGroupSize * SharedArray::bytesOf(body.totalType())) -
        2;
    // A CPU gains nothing, and PoCL would load staged terms again too late.
    if (!inner.is(1) || limits.threads < kGroupSize || room < 8 ||
        limits.mayBePocl)
      return 0;
    return llvm::bit_floor(uint64_t(std::min(room, kBlockTerms)));
  }

  Value byWorkgroups(int64_t part, bool onlyTotals) {
    RowTiles tiles(b, outer, length, kGroupTerms, kBlockTerms);
    auto scanTile = [&](Int workgroup, Int thread, ValueRange memory) {
      // The odd stride keeps the threads in different banks.
      SharedArray staged(b, kGroupSize * (part + 1), body.totalType());
      auto blockMoved = [&](int64_t step) {
        return thread / part + step % part * (kGroupSize / part);
      };
      auto placeMoved = [&](int64_t step) {
        return tiles.placeOf(workgroup, blockMoved(step) * kBlockTerms +
                                            thread % part + step / part * part);
      };
      auto asMoved = [&](int64_t step) {
        return blockMoved(step) * (part + 1) + thread % part;
      };
      auto asOwned = [&](int64_t step) {
        return thread * (part + 1) + step % part;
      };
      Values values;
      auto exchange = [&](auto from, auto to) {
        for (int64_t first = 0; first < kBlockTerms; first += part) {
          if (first != 0)
            barrier(b);
          for (int64_t step = first; step < first + part; ++step)
            staged.store(values[step], from(step));
          barrier(b);
          for (int64_t step = first; step < first + part; ++step)
            values[step] = staged.load(to(step));
        }
      };

      for (int64_t step = 0; step < kBlockTerms; ++step) {
        RowTiles::Place place = placeMoved(step);
        values.push_back(term({place.row, 0}, place.index));
      }
      RowTiles::Place own = tiles.placeOf(workgroup, thread * kBlockTerms);
      SmallVector<Prefix> prefixes(1);
      appendPrefixes({own.row, 0}, own.tile * kGroupTerms, prefixes);
      exchange(asMoved, asOwned);
      values[0] = beginBlock(own.index, values[0]);
      for (int64_t step = 1; step < kBlockTerms; ++step)
        values[step] = body.combine(b, values[step - 1], values[step]);

      SharedArray blocks(b, kGroupSize, body.totalType());
      blocks.store(values.back(), thread);
      barrier(b);
      Bool isFirst = own.inSpan == 0;
      Value total = chainBlocks(blocks, tiles, thread, isFirst, !onlyTotals);
      if (onlyTotals)
        return b.when(isFirst & own.exists, [&] {
          b.store(total, memory[0], own.row * tiles.tilesPerRow + own.tile);
        });
      barrier(b);
      prefixes[0] = {!isFirst, blocks.load((thread - 1) & (kGroupSize - 1))};
      for (Value &value : values)
        value = afterPrefixes(prefixes, value);
      exchange(asOwned, asMoved);
      for (int64_t step = 0; step < kBlockTerms; ++step) {
        RowTiles::Place place = placeMoved(step);
        b.when(place.exists, [&] {
          b.store(body.toElement(b, values[step]), memory[0],
                  place.row * length + place.index);
        });
      }
    };
    Bool isNeeded = onlyTotals ? length > kGroupTerms : Bool(true);
    return updateInWorkgroups(b, b.pick(isNeeded, tiles.workgroups, 0),
                              kGroupSize,
                              onlyTotals ? newTotals(tiles.tilesPerRow)
                                         : b.unread(sizes, body.elementType()),
                              scanTile)[0];
  }

  /// The first thread of each row in a tile chains the totals of its blocks.
  Value chainBlocks(const SharedArray &blocks, const RowTiles &tiles,
                    Int thread, Bool isFirst, bool keepsChain) {
    Int count = (Int(1) << tiles.spanBits) / kBlockTerms;
    int64_t batch = count.value ? 8 : std::min<int64_t>(count.literal, 16);
    return chain(
        b.pick(isFirst, count, 0), {batch, /*areFull=*/!count.value},
        [&](Int i) {
          return blocks.load(count.value ? (thread + i) % kGroupSize
                                         : thread + i);
        },
        [&](Int i, Value total) {
          if (keepsChain)
            blocks.store(total, thread + i);
        });
  }

  TensorBuilder &b;
  const BinaryBody &body;
  Value terms, initial;
  Indices sizes;
  unsigned dim;
  Int length, outer, inner;
  /// From the lowest up.
  SmallVector<Level> levels;
};
} // namespace

Value emitScan(TensorBuilder &b, Value terms, unsigned dim,
               const BinaryBody &body, Value initial) {
  if (!initial)
    return Scanner(b, terms, dim, body, nullptr).run();
  // The last term is in no total, and the body must not see it.
  Indices sizes = b.sizesOf(terms);
  Indices fewer = with(sizes, dim, max(sizes[dim] - 1, 0));
  Value totals;
  if (!fewer[dim].is(0))
    totals = Scanner(b, b.slice(terms, Indices(sizes.size(), 0), fewer), dim,
                     body, initial)
                 .run();
  return b.tabulate(sizes, body.elementType(), [&](const Indices &at) {
    Value start = b.extract(initial, without(at, dim));
    return totals ? b.choose(at[dim] == 0, start,
                             b.extract(totals, with(at, dim, at[dim] - 1)))
                  : start;
  });
}

} // namespace mlir::spirv_ext
