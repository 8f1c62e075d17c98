// Tiles on matrix units. Each subgroup keeps a block of results in cooperative
// matrices, called fragments here. Workgroup memory holds each factor in the
// units' type, and in the order in which it lies in its buffer.

#include "Analysis/NumberRange.h"
#include "Codegen/Schedules/TileLoader.h"

namespace mlir::spirv_ext {

using Cap = spirv::Capability;
using Units = spirv::CooperativeMatrixPropertiesKHRAttr;
using Order = spirv::CooperativeMatrixLayoutKHR;
using Use = spirv::CooperativeMatrixUseKHR;

constexpr int64_t kMaxSubgroups = 8, kMaxFragments = 8;
/// What a thread has under way, which hides the latency of memory.
constexpr int64_t kQuadsInFlight = 8;
constexpr double kLoadCost = 128;

static bool canHold(const Target &target, Type type) {
  return type.isF16()    ? target.allows(Cap::Float16)
         : type.isBF16() ? target.allows(Cap::BFloat16CooperativeMatrixKHR)
                         : type.isInteger(8) && target.allows(Cap::Int8);
}

/// The target's largest multiplication that takes both factors as they are.
static Units chooseUnits(linalg::LinalgOp op, const Contraction &contraction,
                         const Target &target) {
  ArrayRef<Operation *> step = contraction.step;
  Type total = step.back()->getResult(0).getType();
  bool isInteger = step.size() == 2 && isa<arith::AddIOp>(step.back()) &&
                   total.isInteger(32);
  bool isFast = op->hasAttr(kFastProductNote) && total.isF32() &&
                (isa<math::FmaOp>(step.back()) ||
                 (step.size() == 2 && isa<arith::AddFOp>(step.back())));
  ArrayAttr listed = target.limits().getCooperativeMatrixPropertiesKhr();
  if (!(isInteger || isFast) || !listed || !target.hasMatrixUnits())
    return nullptr;

  auto &[rows, columns] = contraction.sides;
  NumberRange ranges[] = {NumberRange::of(rows.factor.value),
                          NumberRange::of(columns.factor.value)};
  auto merit = [](Units units) {
    return std::pair(units.getMSize() * units.getNSize() * units.getKSize(),
                     units.getAType().isF16());
  };
  Units best;
  for (Attribute attribute : listed) {
    auto units = dyn_cast<Units>(attribute);
    if (!units || units.getAccSat() ||
        units.getScope().getValue() != spirv::Scope::Subgroup ||
        units.getCType() != units.getResultType() ||
        !(isInteger ? units.getCType().isInteger(32)
                    : units.getCType().isF32()) ||
        units.getAType() != units.getBType() ||
        units.getAType().isInteger() != isInteger ||
        !canHold(target, units.getAType()))
      continue;
    bool hasPlainShape = llvm::all_of(
        std::array{units.getMSize(), units.getNSize(), units.getKSize()},
        [](uint32_t size) {
          return llvm::isPowerOf2_32(size) && size >= 8 && size <= 32;
        });
    if (hasPlainShape && ranges[0].fits(units.getAType()) &&
        ranges[1].fits(units.getBType()) &&
        (!best || merit(units) > merit(best)))
      best = units;
  }
  return best;
}

namespace {
struct MatrixLayout : Chunks {
  MatrixLayout(linalg::LinalgOp op, const Contraction &contraction,
               const Target &target, Units units, Extent tile)
      : tile(tile), fragment{units.getMSize(), units.getNSize()},
        fragmentDepth(units.getKSize()),
        perQuad(kWidestAccessBits / bitWidth(units.getAType())) {
    int64_t lanes = target.limits().getSubgroupSize();
    int64_t most = threadsFor(target, kMaxSubgroups * lanes) / lanes;
    block = {tile[0] / fragment[0], tile[1] / fragment[1]};
    // Fewer subgroups share more loads, but a GPU needs some to switch between.
    while (grid[0] * grid[1] < most &&
           block[0] * block[1] > (grid[0] * grid[1] < 4 ? 1 : kMaxFragments)) {
      unsigned side = block[1] >= block[0];
      block[side] /= 2, grid[side] *= 2;
    }
    threads = lanes * grid[0] * grid[1];
    for (auto [side, isAlong] : llvm::enumerate(isAlongSteps))
      isAlong = contraction.sides[side].isAlongSteps;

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
                 block[0] * block[1] <= kMaxFragments &&
                 std::max(quads(), resultQuads()) <= room;
  }

  // Workgroup memory is counted in quads of words. A spare one after each line
  // spreads the lines over the memory banks.

  int64_t pitch(unsigned side) const {
    return (isAlongSteps[side] ? depth : tile[side]) / perQuad + 1;
  }
  int64_t quads(unsigned side) const {
    return pitch(side) * (isAlongSteps[side] ? tile[side] : depth);
  }
  /// Of one slot.
  int64_t quads() const { return quads(0) + quads(1); }
  int64_t resultPitch() const { return tile[1] / kQuad + 1; }
  /// For one row of fragments of every subgroup.
  int64_t resultQuads() const { return grid[0] * fragment[0] * resultPitch(); }

  Extent tile, fragment, block, grid = {1, 1};
  int64_t fragmentDepth, perQuad;
  std::array<bool, 2> isAlongSteps;
  bool isPossible;
};

class MatrixTiles : MatrixLayout {
public:
  MatrixTiles(Tiles &tiles, Units units, Extent tile)
      : MatrixLayout(tiles.op, tiles.contraction, tiles.context.target, units,
                     tile),
        tiles(tiles), e(tiles.e), units(units),
        element(signless(units.getAType())), total(signless(units.getCType())),
        thread(threadNumber(e)) {
    int64_t size = std::max(slots * quads(), resultQuads());
    Value bytes = allocateShared(e, 16 * size, e.getI8Type(), isWide());
    auto view = [&](Type type) -> Value {
      auto viewed = MemRefType::Builder(cast<MemRefType>(bytes.getType()))
                        .setElementType(type);
      int64_t count = size * kWidestAccessBits / bitWidth(type);
      return memref::ViewOp::create(e, MemRefType(viewed.setShape(count)),
                                    bytes, fromBits(e, 0, e.getIndexType()),
                                    ValueRange());
    };
    words = view(e.getI32Type());
    elements = view(element);
    Int subgroup = resize(
        {e, gpu::SubgroupIdOp::create(e, e.getIndexType(), IntegerAttr())}, 32);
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
  Type signless(Type type) const {
    return type.isInteger() ? e.getIntegerType(bitWidth(type)) : type;
  }

  Type fragmentType(Use use) const {
    return spirv::CooperativeMatrixType::get(
        use == Use::MatrixAcc ? total : element,
        use == Use::MatrixB ? fragmentDepth : fragment[0],
        use == Use::MatrixA ? fragmentDepth : fragment[1],
        spirv::Scope::Subgroup, use);
  }

  /// Whether every fragment starts at a whole quad.
  bool isWide() const {
    return std::min({fragment[0], fragment[1], fragmentDepth}) >= perQuad;
  }
  Value strideOf(int64_t quads) {
    return spirv_ext::emit(e, Int(isWide() ? quads : quads * kQuad));
  }

  /// To the element `along` of the line that starts at `quad`.
  Value pointerTo(Int quad, Int along = 0) {
    auto type = spirv::PointerType::get(VectorType::get(kQuad, e.getI32Type()),
                                        spirv::StorageClass::Workgroup);
    Int word = isWide() ? (quad + along / perQuad) * kQuad
                        : quad * kQuad + along / (perQuad / kQuad);
    return PointerOp::create(e, type, words,
                             fromBits(e, word, e.getIndexType()));
  }

  /// `along` counts quads in the direction of memory, and `across` lines.
  Int address(unsigned side, Int slot, Int across, Int along) const {
    return slot * quads() + across * pitch(side) + along + side * quads(0);
  }

  void run(Indexer &indexer) {
    TileLoader loader(tiles, *this);
    for (unsigned side : {0, 1}) {
      // Narrower factors fill several quads from one load.
      int64_t all = tile[side] * depth / perQuad;
      int64_t length =
          perQuad *
          std::clamp<int64_t>(
              std::min<int64_t>(bitWidth(element) / tiles.narrowestBits(side),
                                all / threads),
              1, pitch(side) - 1);
      loader.addPatches(indexer, side, isAlongSteps[side] ? 1 : length,
                        isAlongSteps[side] ? length : 1);
    }
    Steps steps = tiles.steps(indexer);
    Int count = indexer.toInt(steps.count);
    Value zero = spirv::CompositeConstructOp::create(
        e, fragmentType(Use::MatrixAcc), fromBits(e, 0, total));
    finish(indexer, loader.run(
                        indexer, steps, Values(block[0] * block[1], zero),
                        [&](const Patch &patch, Int chunk, Int slot,
                            MutableArrayRef<Value> values) {
                          store(patch, slot, values, count - chunk * depth,
                                steps.count.divisor());
                        },
                        [&](Int chunk, Int slot, ValueRange totals) {
                          return branch(
                              chunk >= 0,
                              [&] { return multiply(slot, totals); },
                              [&] { return Values(totals); });
                        }));
  }

  /// Two floats that are exact in the units' type, as one word of it.
  Value packPair(Value low, Value high) {
    auto widen = [&](Value value) -> Value {
      // The units promise nothing for a subnormal, so it need not be made.
      if (auto scaled = value.getDefiningOp<arith::ScalingExtFOp>())
        markNative(scaled);
      return value.getType().isF32()
                 ? value
                 : arith::ExtFOp::create(e, e.getF32Type(), value);
    };
    if (element.isBF16())
      return (bitsOf(e, widen(low)) >> 16 |
              (bitsOf(e, widen(high)) & int32_t(0xFFFF0000)))
          .value;
    return spirv::GLPackHalf2x16Op::create(
        e, e.getI32Type(),
        spirv::CompositeConstructOp::create(
            e, VectorType::get(2, e.getF32Type()),
            ValueRange{widen(low), widen(high)}));
  }

  void storeQuad(Int quad, ValueRange factors) {
    Values narrow(factors), pairs;
    for (Value &value : narrow) {
      Operation *cast = value.getDefiningOp();
      if (isa_and_present<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>(
              cast) &&
          cast->getOperand(0).getType() == element)
        value = cast->getOperand(0);
      else if (element.isInteger())
        value = resize({e, value}, element).value;
    }
    if (llvm::all_of(narrow, [&](Value x) { return x.getType() == element; })) {
      auto type = VectorType::get(perQuad, element);
      vector::StoreOp::create(
          e, vector::FromElementsOp::create(e, type, narrow), elements,
          fromBits(e, quad * perQuad, e.getIndexType()));
      return;
    }
    for (size_t lane = 0; lane < factors.size(); lane += 2)
      pairs.push_back(packPair(factors[lane], factors[lane + 1]));
    storeWords(e, words, quad * kQuad, pairs);
  }

  /// `left` steps remain from the start of the chunk; it is a multiple of
  /// `unit`, or of the depth. Both factors are 0 past the last step.
  void store(const Patch &patch, Int slot, MutableArrayRef<Value> values,
             Int left, int64_t unit) {
    bool isAlong = isAlongSteps[patch.side];
    Int across = isAlong ? patch.lineGroup : patch.stepGroup;
    int64_t quads = values.size() / perQuad;
    for (int64_t part = 0; part < quads; ++part) {
      Int along = (isAlong ? patch.stepGroup : patch.lineGroup) * quads + part;
      Int quad = address(patch.side, slot, across, along);
      MutableArrayRef<Value> mine = values.slice(part * perQuad, perQuad);
      Int first = isAlong ? along * perQuad : across;
      if (isAlong && unit % perQuad != 0)
        for (auto [lane, value] : llvm::enumerate(mine))
          value = zeroUnless(first + lane < left, value);
      when(patch.isNeeded, [&] {
        branch(
            unit % depth == 0 ? Bool(true) : first < left,
            [&] { return storeQuad(quad, mine), Values(); },
            [&] {
              storeWords(e, words, quad * kQuad,
                         Values(kQuad, spirv_ext::emit(e, Int(0))));
              return Values();
            });
      });
    }
  }

  Value zeroUnless(Bool condition, Value value) {
    auto cast = value.getDefiningOp<arith::ExtFOp>();
    if (cast && cast.getIn().getType() == element)
      value = cast.getIn();
    return arith::SelectOp::create(e, condition.value, value,
                                   fromBits(e, 0, value.getType()));
  }

  Values multiply(Int slot, ValueRange before) {
    using Signs = spirv::CooperativeMatrixOperandsKHR;
    spirv::CooperativeMatrixOperandsKHRAttr signs;
    if (element.isInteger() && !units.getAType().isUnsignedInteger())
      signs = e.getAttr<spirv::CooperativeMatrixOperandsKHRAttr>(
          Signs::ASigned | Signs::BSigned | Signs::CSigned |
          Signs::ResultSigned);
    return loop(
        e, 0, depth / fragmentDepth, 1, before,
        [&](Int number, ValueRange start) {
          Int step = number * fragmentDepth;
          Values totals(start);
          std::array<Values, 2> factors;
          for (unsigned side : {0, 1})
            for (int64_t own = 0; own < block[side]; ++own) {
              Int line = (place[side] * block[side] + own) * fragment[side];
              factors[side].push_back(spirv::KHRCooperativeMatrixLoadOp::create(
                  e, fragmentType(side ? Use::MatrixB : Use::MatrixA),
                  isAlongSteps[side]
                      ? pointerTo(address(side, slot, line, 0), step)
                      : pointerTo(address(side, slot, step, 0), line),
                  isAlongSteps[side] == (side == 0) ? Order::RowMajor
                                                    : Order::ColumnMajor,
                  strideOf(pitch(side)), nullptr, nullptr));
            }
          for (auto [i, value] : llvm::enumerate(totals))
            value = spirv::KHRCooperativeMatrixMulAddOp::create(
                e, factors[0][i / block[1]], factors[1][i % block[1]], value,
                signs);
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
            spirv::KHRCooperativeMatrixStoreOp::create(
                e,
                pointerTo(place[0] * (fragment[0] * resultPitch()) +
                          (place[1] * block[1] + column) *
                              (fragment[1] / kQuad)),
                totals[row * block[1] + column], Order::RowMajor,
                strideOf(resultPitch()), nullptr, nullptr);
        });
      gpu::BarrierOp::create(e);
      int64_t groups = tile[1] / kQuad;
      loop(e, thread, grid[0] * fragment[0] * groups, threads, {},
           [&](Int number, ValueRange) {
             Int line = number / groups, group = number % groups;
             Int row = (line / fragment[0] * block[0] + pass) * fragment[0] +
                       line % fragment[0];
             tiles.finish(indexer, row, group,
                          loadWords(e, words,
                                    (line * resultPitch() + group) * kQuad,
                                    kQuad, total),
                          /*addsInitial=*/true);
             return Values();
           });
      gpu::BarrierOp::create(e);
      return Values();
    });
  }

  Tiles &tiles;
  Emitter &e;
  Units units;
  Type element, total;
  Int thread;
  /// Two views of the same memory.
  Value words, elements;
  std::array<Int, 2> place;
};
} // namespace

static Extent leastTile(Units units) {
  return {std::max(units.getMSize(), 16u), std::max(units.getNSize(), 16u)};
}

bool suitsMatrixUnits(linalg::LinalgOp op, const Target &target) {
  Contraction contraction = *Contraction::match(op, loopsOf(op));
  Units units = chooseUnits(op, contraction, target);
  return units && MatrixLayout(op, contraction, target, units, leastTile(units))
                      .isPossible;
}

Launch emitMatrixTiles(Tiles &tiles, Indexer &indexer) {
  const Target &target = tiles.context.target;
  Units units = chooseUnits(tiles.op, tiles.contraction, target);
  Extent tile = tiles.chooseTile(leastTile(units), kLoadCost, [&](Extent tile) {
    return MatrixLayout(tiles.op, tiles.contraction, target, units, tile)
        .isPossible;
  });
  return MatrixTiles(tiles, units, tile).emit(indexer);
}

} // namespace mlir::spirv_ext
