#include "Codegen/Schedules/Fragments.h"

#include "Numerics/Subnormals.h"

namespace mlir::spirv_ext {

using Order = spirv::CooperativeMatrixLayoutKHR;
using Use = FragmentUse;

static Type signless(Type type) {
  return type.isInteger() ? IntegerType::get(type.getContext(), bitWidth(type))
                          : type;
}

Int subgroupNumber(Emitter &e) {
  return resize(
      {e, gpu::SubgroupIdOp::create(e, e.getIndexType(), IntegerAttr())}, 32);
}

Fragments::Fragments(Emitter &e, Units units, int64_t quads)
    : units(units), element(signless(units.getAType())),
      total(signless(units.getCType())), e(e),
      perQuad(kWidestAccessBits / bitWidth(element)) {
  Value bytes = allocateShared(e, 16 * quads, e.getI8Type(), isWide());
  auto view = [&](Type type) -> Value {
    auto viewed = MemRefType::Builder(cast<MemRefType>(bytes.getType()))
                      .setElementType(type);
    int64_t count = quads * kWidestAccessBits / bitWidth(type);
    return memref::ViewOp::create(e, MemRefType(viewed.setShape(count)), bytes,
                                  fromBits(e, 0, e.getIndexType()),
                                  ValueRange());
  };
  words = view(e.getI32Type());
  elements = view(element);
}

Type Fragments::typeOf(Use use) const {
  return spirv::CooperativeMatrixType::get(
      use == Use::MatrixAcc ? total : element,
      use == Use::MatrixB ? units.getKSize() : units.getMSize(),
      use == Use::MatrixA ? units.getKSize() : units.getNSize(),
      spirv::Scope::Subgroup, use);
}

Value Fragments::zero() {
  return spirv::CompositeConstructOp::create(e, typeOf(Use::MatrixAcc),
                                             fromBits(e, 0, total));
}

Value Fragments::multiplyAdd(Value first, Value second, Value sum) {
  using Signs = spirv::CooperativeMatrixOperandsKHR;
  spirv::CooperativeMatrixOperandsKHRAttr signs;
  if (element.isInteger() && !units.getAType().isUnsignedInteger())
    signs = e.getAttr<spirv::CooperativeMatrixOperandsKHRAttr>(
        Signs::ASigned | Signs::BSigned | Signs::CSigned | Signs::ResultSigned);
  return spirv::KHRCooperativeMatrixMulAddOp::create(e, first, second, sum,
                                                     signs);
}

/// Whether every fragment starts at a whole quad.
bool Fragments::isWide() const {
  return std::min({units.getMSize(), units.getNSize(), units.getKSize()}) >=
         perQuad;
}

Value Fragments::strideOf(int64_t quads) {
  return emit(e, Int(isWide() ? quads : quads * kQuad));
}

Value Fragments::pointerTo(Int quad, Int along) {
  auto type = spirv::PointerType::get(VectorType::get(kQuad, e.getI32Type()),
                                      spirv::StorageClass::Workgroup);
  Int word = isWide() ? (quad + along / perQuad) * kQuad
                      : quad * kQuad + along / (perQuad / kQuad);
  return PointerOp::create(e, type, words, fromBits(e, word, e.getIndexType()));
}

Value Fragments::load(Use use, Int quad, int64_t pitch, bool isTransposed,
                      Int along) {
  return spirv::KHRCooperativeMatrixLoadOp::create(
      e, typeOf(use), pointerTo(quad, along),
      isTransposed ? Order::ColumnMajor : Order::RowMajor, strideOf(pitch),
      nullptr, nullptr);
}

void Fragments::store(Value totals, Int quad, int64_t pitch) {
  spirv::KHRCooperativeMatrixStoreOp::create(e, pointerTo(quad, 0), totals,
                                             Order::RowMajor, strideOf(pitch),
                                             nullptr, nullptr);
}

Value Fragments::loadFactor(Use use, const FragmentLayout &layout,
                            unsigned side, Int slot, Int line, Int step,
                            bool stepsAreRows) {
  bool isAlong = layout.isAlongSteps[side];
  return load(use, layout.address(side, slot, isAlong ? line : step, 0),
              layout.pitch(side),
              /*isTransposed=*/isAlong == stepsAreRows, isAlong ? step : line);
}

TileLoader Fragments::loaderFor(Indexer &indexer, const TileFactors &factors,
                                const FragmentLayout &layout) {
  TileLoader loader(factors, layout);
  for (unsigned side : {0, 1}) {
    if (!layout.tile[side])
      continue;
    // Narrower factors fill several quads from one load.
    int64_t all = layout.tile[side] * layout.depth / layout.perQuad;
    int64_t wanted = std::min(kWidestAccessBits / layout.perQuad /
                                  factors.sides[side].narrowestBits,
                              all / layout.threads);
    int64_t length =
        layout.perQuad * std::gcd<int64_t>(llvm::bit_floor(uint64_t(
                                               std::max<int64_t>(wanted, 1))),
                                           layout.pitch(side) - 1);
    bool isAlong = layout.isAlongSteps[side];
    loader.addPatches(indexer, side, isAlong ? 1 : length,
                      isAlong ? length : 1);
  }
  return loader;
}

Value Fragments::packPair(Value low, Value high) {
  auto widen = [&](Value value) -> Value {
    // The units promise nothing for a subnormal, so it need not be made.
    if (auto scaled = value.getDefiningOp<arith::ScalingExtFOp>())
      scaled->setAttr(kMayFlushNote, e.getUnitAttr());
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
      spirv::CompositeConstructOp::create(e, VectorType::get(2, e.getF32Type()),
                                          ValueRange{widen(low), widen(high)}));
}

void Fragments::storeQuad(Int quad, ValueRange factors) {
  Values narrow(factors), pairs;
  for (Value &value : narrow) {
    Operation *cast = value.getDefiningOp();
    if (isa_and_present<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>(cast) &&
        cast->getOperand(0).getType() == element)
      value = cast->getOperand(0);
    else if (element.isInteger())
      value = resize({e, value}, element).value;
  }
  if (llvm::all_of(narrow, [&](Value x) { return x.getType() == element; })) {
    auto type = VectorType::get(perQuad, element);
    vector::StoreOp::create(e, vector::FromElementsOp::create(e, type, narrow),
                            elements,
                            fromBits(e, quad * perQuad, e.getIndexType()));
    return;
  }
  for (size_t lane = 0; lane < factors.size(); lane += 2)
    pairs.push_back(packPair(factors[lane], factors[lane + 1]));
  storeWords(e, words, quad * kQuad, pairs);
}

void Fragments::storePatch(const FragmentLayout &layout, const Patch &patch,
                           Int slot, MutableArrayRef<Value> values, Int left,
                           int64_t unit) {
  bool isAlong = layout.isAlongSteps[patch.side];
  Int across = isAlong ? patch.lineGroup : patch.stepGroup;
  int64_t quads = values.size() / perQuad;
  for (int64_t part = 0; part < quads; ++part) {
    Int along = (isAlong ? patch.stepGroup : patch.lineGroup) * quads + part;
    Int quad = layout.address(patch.side, slot, across, along);
    MutableArrayRef<Value> mine = values.slice(part * perQuad, perQuad);
    Int first = isAlong ? along * perQuad : across;
    if (isAlong && unit % perQuad != 0)
      for (auto [lane, value] : llvm::enumerate(mine))
        value = zeroUnless(first + lane < left, value);
    when(patch.isNeeded, [&] {
      branch(
          unit % layout.depth == 0 ? Bool(true) : first < left,
          [&] { return storeQuad(quad, mine), Values(); },
          [&] {
            storeWords(e, words, quad * kQuad, Values(kQuad, emit(e, Int(0))));
            return Values();
          });
    });
  }
}

Value Fragments::zeroUnless(Bool condition, Value value) {
  auto cast = value.getDefiningOp<arith::ExtFOp>();
  if (cast && cast.getIn().getType() == element)
    value = cast.getIn();
  return selectValue(condition, value, fromBits(e, 0, value.getType()));
}

} // namespace mlir::spirv_ext
