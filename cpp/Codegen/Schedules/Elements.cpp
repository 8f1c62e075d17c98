#include "Codegen/Schedules/Elements.h"

#include "Numerics/Formats/Codec.h"

namespace mlir::spirv_ext {

using Use = FragmentUse;

Real quickMax(Real a, Real b) {
  Emitter &e = *a.emitter;
  return {e, markNative(arith::MaxNumFOp::create(
                 e, a.value, b.value,
                 arith::FastMathFlags::nnan | arith::FastMathFlags::nsz))};
}

int64_t FragmentElements::quadsFor(Units units, int64_t subgroups) {
  int64_t quads = units.getMSize() * units.getNSize() / kQuad;
  return quads + subgroups * (quads + quads / 2);
}

FragmentElements::FragmentElements(Emitter &e, Fragments &fragments,
                                   int64_t lanes, int64_t subgroups,
                                   int64_t first)
    : e(e), fragments(fragments), rows(fragments.units.getMSize()),
      columns(fragments.units.getNSize()), lanes(lanes), numbering(first),
      lane(resize({e, gpu::LaneIdOp::create(e, IntegerAttr())}, 32)) {
  int64_t quads = rows * pitch();
  count = rows * columns / lanes;
  isCountRight = Int(e, lengthOf(Use::MatrixAcc)) == count;
  scratch = subgroupNumber(e) * (quads + quads / 2) + (first + quads);
  loop(e, threadNumber(e), quads, lanes * subgroups, {},
       [&](Int quad, ValueRange) {
         Values numbers;
         for (int64_t word = 0; word < kQuad; ++word)
           numbers.push_back(toReal(quad * kQuad + word).value);
         storeWords(e, fragments.words, (quad + numbering) * kQuad, numbers);
         return Values();
       });
  gpu::BarrierOp::create(e);

  // The numbers go the long way once, to see whether they stay where they are.
  Reals numbers = of(fragments.load(Use::MatrixAcc, numbering, pitch()));
  isFactorAlike = false;
  Value factor = asFactors(numbers).front();
  Bool differs = Int(e, lengthOf(Use::MatrixA)) != count;
  for (int32_t i = 0; i < count; i += 2) {
    Value pair = spirv::CompositeConstructOp::create(
        e, VectorType::get(2, fragments.element),
        ValueRange{spirv::CompositeExtractOp::create(e, factor, i),
                   spirv::CompositeExtractOp::create(e, factor, i + 1)});
    differs =
        differs | (Int(e, spirv::BitcastOp::create(e, e.getI32Type(), pair)) !=
                   Int(e, roundPair(numbers[i], numbers[i + 1])));
  }
  isFactorAlike = !holdsForAny(differs);
}

Value FragmentElements::lengthOf(Use use) {
  return spirv::KHRCooperativeMatrixLengthOp::create(e, e.getI32Type(),
                                                     fragments.typeOf(use));
}

/// A barrier for the subgroup alone. Lavapipe would take it for one of the
/// whole workgroup, but narrow subgroups run in step anyway.
void FragmentElements::meet() {
  constexpr auto kScope = spirv::Scope::Subgroup;
  auto semantics = spirv::MemorySemantics::WorkgroupMemory |
                   spirv::MemorySemantics::AcquireRelease;
  if (lanes >= 32)
    spirv::ControlBarrierOp::create(e, kScope, kScope, semantics);
  else
    spirv::MemoryBarrierOp::create(e, kScope, semantics);
}

Bool FragmentElements::holdsForAny(Bool condition) {
  return Int(e, gpu::SubgroupReduceOp::create(
                    e, emit(e, select(condition, 1, 0)),
                    gpu::AllReduceOperation::OR, /*uniform=*/true)) != 0;
}

Reals FragmentElements::of(Value fragment) {
  Reals elements;
  for (int32_t i = 0; i < count; ++i)
    elements.push_back({e, spirv::CompositeExtractOp::create(e, fragment, i)});
  return elements;
}

Value FragmentElements::join(ArrayRef<Real> elements) {
  Value fragment = fragments.zero();
  for (auto [i, element] : llvm::enumerate(elements))
    fragment = spirv::CompositeInsertOp::create(e, emit(e, element), fragment,
                                                int32_t(i));
  return fragment;
}

SmallVector<std::array<Int, 2>> FragmentElements::places() {
  return llvm::map_to_vector(
      of(fragments.load(Use::MatrixAcc, numbering, pitch())), [&](Real number) {
        Int place = toInt(number);
        return std::array{place / columns, place % columns};
      });
}

Reals FragmentElements::rowMaxima(ArrayRef<Real> elements) {
  fragments.store(join(elements), scratch, pitch());
  meet();
  loop(e, lane, rows, lanes, {}, [&](Int row, ValueRange) {
    Int first = (scratch + row * pitch()) * kQuad;
    Values line = loadWords(e, fragments.words, first, columns, e.getF32Type());
    Real largest(e, line.pop_back_val());
    for (Value other : line)
      largest = quickMax(largest, Real(e, other));
    for (int64_t quad = 0; quad < pitch(); ++quad)
      storeWords(e, fragments.words, first + quad * kQuad,
                 Values(kQuad, largest.value));
    return Values();
  });
  meet();
  Reals maxima = of(fragments.load(Use::MatrixAcc, scratch, pitch()));
  meet();
  return maxima;
}

Value FragmentElements::roundPair(Real low, Real high) {
  // Packing bf16 cuts off the low half, so half a unit is added first. That
  // must not carry out of a NaN.
  if (fragments.element.isBF16())
    for (Real *each : {&low, &high})
      *each = real(unsignedMin(bits(*each), kNaNBits) + 0x8000);
  return fragments.packPair(low.value, high.value);
}

Value FragmentElements::halfOf(Value word, int32_t half) {
  return spirv::CompositeExtractOp::create(
      e,
      spirv::BitcastOp::create(e, VectorType::get(2, fragments.element), word),
      half);
}

Value FragmentElements::ones() {
  Value one = emit(e, Real(1.0));
  return spirv::CompositeConstructOp::create(
      e, fragments.typeOf(Use::MatrixB),
      halfOf(fragments.packPair(one, one), 0));
}

Values FragmentElements::asFactors(ArrayRef<Reals> each) {
  auto inPlace = [&](const Reals &elements) {
    Value factor;
    for (int32_t i = 0; i < count; ++i) {
      Value half = halfOf(roundPair(elements[i & ~1], elements[i | 1]), i % 2);
      factor = i ? Value(spirv::CompositeInsertOp::create(e, half, factor, i))
                 : spirv::CompositeConstructOp::create(
                       e, fragments.typeOf(Use::MatrixA), half);
    }
    return factor;
  };
  auto throughMemory = [&](const Reals &elements) {
    int64_t quads = rows * pitch();
    fragments.store(join(elements), scratch, pitch());
    meet();
    loop(e, lane, quads / 2, lanes, {}, [&](Int quad, ValueRange) {
      Values wide = loadWords(e, fragments.words, (scratch + quad * 2) * kQuad,
                              2 * kQuad, e.getF32Type()),
             pairs;
      for (size_t i = 0; i < wide.size(); i += 2)
        pairs.push_back(roundPair({e, wide[i]}, {e, wide[i + 1]}));
      storeWords(e, fragments.words, (scratch + quads + quad) * kQuad, pairs);
      return Values();
    });
    meet();
    Value factor = fragments.load(Use::MatrixA, scratch + quads, pitch() / 2);
    meet();
    return factor;
  };
  return branch(
      isFactorAlike, [&] { return llvm::map_to_vector<4>(each, inPlace); },
      [&] { return llvm::map_to_vector<4>(each, throughMemory); });
}

void FragmentElements::forEachQuad(
    Value fragment, function_ref<void(Int, Int, ValueRange)> use) {
  fragments.store(fragment, scratch, pitch());
  meet();
  loop(e, lane, rows * pitch(), lanes, {}, [&](Int quad, ValueRange) {
    use(quad / pitch(), quad % pitch(),
        loadWords(e, fragments.words, (scratch + quad) * kQuad, kQuad,
                  e.getF32Type()));
    return Values();
  });
  meet();
}

} // namespace mlir::spirv_ext
