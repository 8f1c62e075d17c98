// Both front ends' attention takes queries, keys, values, perhaps a mask, and
// an output. IREE's also has a scale, and an indexing map for each operand.

#include "Input/Attention/Axes.h"
#include "Input/Attention/Formulas.h"
#include "Input/Import/ForeignOp.h"

namespace mlir::spirv_ext {

/// Among the operands of IREE's op.
constexpr unsigned kScale = 3;

static bool isNarrowFloat(Type type) {
  return isa<FloatType>(type) && bitWidth(type) <= 32;
}

/// The batch comes first, and a mask has all the dimensions of the scores.
static SmallVector<AffineMap> torchMaps(ForeignOp &foreign) {
  int64_t rank = cast<ShapedType>(foreign.outs[0].getType()).getRank();
  unsigned queries = std::max<int64_t>(rank, 2) - 2, keys = queries + 1,
           depth = queries + 2, columns = queries + 3;
  auto along = [&](unsigned row, unsigned column) {
    auto loops = llvm::to_vector(llvm::seq(queries));
    loops.append({row, column});
    return AffineMap::getMultiDimMapWithTargets(columns + 1, loops,
                                                foreign.b.getContext());
  };
  SmallVector<AffineMap> maps = {along(queries, depth), along(keys, depth),
                                 along(keys, columns)};
  if (foreign.ins.size() > maps.size())
    maps.push_back(along(queries, keys));
  maps.push_back(along(queries, columns));
  return maps;
}

/// None if they are malformed.
static SmallVector<AffineMap> ireeMaps(ForeignOp &foreign) {
  auto listed = foreign.setting<ArrayAttr>("indexing_maps");
  if (!listed || listed.size() <= kScale ||
      !llvm::all_of(listed, llvm::IsaPred<AffineMapAttr>))
    return {};
  SmallVector<AffineMap> maps(listed.getAsValueRange<AffineMapAttr>());
  maps.erase(maps.begin() + kScale);
  return maps;
}

static bool suit(ArrayRef<AffineMap> maps, ValueRange tensors) {
  return maps.size() == tensors.size() &&
         llvm::all_of(llvm::zip(maps, tensors.getTypes()), [&](auto pair) {
           auto [map, type] = pair;
           auto tensor = dyn_cast<RankedTensorType>(type);
           return tensor && map.isProjectedPermutation() &&
                  map.getNumDims() == maps[0].getNumDims() &&
                  map.getNumResults() == tensor.getRank();
         });
}

namespace {
/// The loops of the maps are the axes. Each takes its size from the first
/// tensor that runs along it.
struct Placer {
  AlongAxes place(Value tensor, AffineMap map, bool mayRepeat = false) {
    AlongAxes placed{tensor};
    sizes.resize(map.getNumDims());
    for (auto [dim, size] : llvm::enumerate(b.sizesOf(tensor))) {
      Axes &axes = placed.dims.emplace_back();
      if (mayRepeat && size.is(1))
        continue;
      axes.push_back(map.getDimPosition(dim));
      if (std::optional<Int> &known = sizes[axes.back()])
        agreements.push_back(*known == size);
      else
        known = size;
    }
    return placed;
  }

  TensorBuilder &b;
  SmallVector<std::optional<Int>> sizes = {};
  SmallVector<Bool> agreements = {};
};
} // namespace

static Value toBooleans(TensorBuilder &b, Value integers) {
  if (getElementTypeOrSelf(integers).isInteger(1))
    return integers;
  return b.combine(integers, b.empty(b.sizesOf(integers), b.getI1Type()),
                   [&](ValueRange in) { return (Int(b, in[0]) != 0).value; });
}

/// 1 / sqrt(depth), with the same bits whether or not the depth is static.
static Value usualScale(TensorBuilder &b, Int depth) {
  if (!depth.value)
    return emit(b, Real(1.0f / std::sqrt(float(depth.literal))));
  return arith::DivFOp::create(
      b, emit(b, Real(1.0)),
      math::SqrtOp::create(b, toReal(resize(depth, 32)).value));
}

static LogicalResult checkPlainScores(ForeignOp &foreign) {
  if (auto causal = foreign.setting<BoolAttr>("is_causal");
      causal && causal.getValue())
    return foreign.needs("a mask in place of 'is_causal'");
  if (foreign.op->getNumRegions() == 0)
    return success();
  Block *body = foreign.body(foreign.b.getF32Type(), foreign.b.getF32Type());
  if (body && body->back().getOperand(0) != body->getArgument(0))
    return foreign.needs("a region that yields the score as it is");
  return success(body);
}

FailureOr<Values> lowerForeignAttention(ForeignOp &foreign) {
  TensorBuilder &b = foreign.b;
  Values tensors(foreign.op->getOperands());
  Value scale;
  if (!foreign.isFromTorch()) {
    if (foreign.ins.size() <= kScale ||
        !isNarrowFloat(foreign.ins[kScale].getType()))
      return foreign.needs("a scale of at most 32 bits as its fourth operand");
    scale = tensors[kScale];
    tensors.erase(tensors.begin() + kScale);
  }
  if (foreign.outs.size() != 1 || tensors.size() < 4 || tensors.size() > 5)
    return foreign.needs(
        "queries, keys, values, perhaps a mask, and an output");
  SmallVector<AffineMap> maps = scale ? ireeMaps(foreign) : torchMaps(foreign);
  if (!suit(maps, tensors))
    return foreign.needs(scale ? "a plain indexing map for each tensor"
                               : "tensors of one rank, at least 2");
  Value mask = tensors.size() == 5 ? tensors[3] : nullptr;
  bool isBoolean = mask && getElementTypeOrSelf(mask).isInteger();
  for (auto [number, tensor] : llvm::enumerate(tensors))
    if (!isNarrowFloat(getElementTypeOrSelf(tensor)) &&
        !(isBoolean && number == 3))
      return foreign.needs("floats of at most 32 bits, since it sums in f32");
  if (failed(checkPlainScores(foreign)))
    return failure();

  AttentionAlongAxes found;
  Placer placer{b};
  found.query = placer.place(tensors[0], maps[0]);
  found.key = placer.place(tensors[1], maps[1]);
  found.value = placer.place(tensors[2], maps[2]);
  found.output = placer.place(tensors.back(), maps.back());
  if (mask)
    (isBoolean ? found.mask : found.bias) = placer.place(
        isBoolean ? toBooleans(b, mask) : mask, maps[3], /*mayRepeat=*/true);
  for (std::optional<Int> size : placer.sizes)
    found.sizes.push_back(size.value_or(1));
  if (!found.isWellFormed())
    return foreign.needs("the indexing maps of two products in a row");
  for (Bool agrees : placer.agreements) {
    if (agrees.is(false))
      return foreign.needs("operands that agree in their sizes");
    b.require(agrees, "the operands of attention must agree in their sizes");
  }
  found.scale = scale ? attention::widen(b, scale).value
                      : usualScale(b, b.sizesOf(tensors[0]).back());
  return Values{found.emit(b)};
}

} // namespace mlir::spirv_ext
