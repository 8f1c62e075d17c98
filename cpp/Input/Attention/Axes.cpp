#include "Input/Attention/Axes.h"

#include "Input/Attention/Formulas.h"

namespace mlir::spirv_ext {

bool AlongAxes::has(unsigned axis) const {
  return llvm::any_of(
      dims, [&](const Axes &each) { return llvm::is_contained(each, axis); });
}

size_t AlongAxes::axisCount() const {
  size_t count = 0;
  for (const Axes &axes : dims)
    count += axes.size();
  return count;
}

/// Gives each axis of `dims` a dimension, and each dimension without one a size
/// of 1. Returns the index of each, and which of them make up each of `dims`.
static std::pair<SmallVector<AffineExpr>, SmallVector<ReassociationIndices>>
spreadOut(ArrayRef<Axes> dims, function_ref<AffineExpr(unsigned)> loopOf,
          MLIRContext *context) {
  SmallVector<AffineExpr> indices;
  SmallVector<ReassociationIndices> groups;
  for (const Axes &axes : dims) {
    int64_t first = indices.size();
    llvm::append_range(indices, llvm::map_range(axes, loopOf));
    if (axes.empty())
      indices.push_back(getAffineConstantExpr(0, context));
    groups.push_back(
        llvm::to_vector<2>(llvm::seq<int64_t>(first, indices.size())));
  }
  return {indices, groups};
}

/// A view of `source` with the dimensions `dims`, which may repeat it.
static Value rearrange(TensorBuilder &b, const AlongAxes &source,
                       ArrayRef<Axes> dims, ArrayRef<Int> sizes) {
  if (llvm::equal(source.dims, dims))
    return source.tensor;
  Axes loops;
  for (const Axes &axes : dims)
    loops.append(axes);
  auto loopOf = [&](unsigned axis) {
    return b.getAffineDimExpr(llvm::find(loops, axis) - loops.begin());
  };
  auto sizesAt = [&](ArrayRef<AffineExpr> indices) {
    return llvm::map_to_vector<4>(indices, [&](AffineExpr index) {
      auto loop = dyn_cast<AffineDimExpr>(index);
      return loop ? sizes[loops[loop.getPosition()]] : Int(1);
    });
  };
  auto [from, split] = spreadOut(source.dims, loopOf, b.getContext());
  auto [to, merged] = spreadOut(dims, loopOf, b.getContext());
  Value spread = from.size() == source.dims.size()
                     ? source.tensor
                     : b.expand(source.tensor, split, sizesAt(from));
  Value view =
      b.generic(spread, b.empty(sizesAt(to), getElementTypeOrSelf(spread)),
                {AffineMap::get(loops.size(), 0, from, b.getContext()),
                 AffineMap::get(loops.size(), 0, to, b.getContext())},
                SmallVector(loops.size(), utils::IteratorType::parallel),
                [](ValueRange in) { return in[0]; });
  return to.size() == dims.size()
             ? view
             : tensor::CollapseShapeOp::create(b, view, merged);
}

namespace {
struct Roles {
  explicit Roles(const AttentionAlongAxes &op) {
    // In the order in which they lie in memory.
    SetVector<unsigned> all;
    for (const AlongAxes &operand : {op.query, op.key, op.value, op.output})
      for (const Axes &axes : operand.dims)
        all.insert_range(axes);
    for (unsigned axis : all) {
      bool inQuery = op.query.has(axis), inKey = op.key.has(axis),
           inValue = op.value.has(axis);
      if (!op.output.has(axis))
        (inKey && inQuery && !inValue   ? depth
         : inKey && inValue && !inQuery ? keys
                                        : others)
            .push_back(axis);
      else if (!inQuery && !inKey)
        (inValue ? columns : others).push_back(axis);
      else if (inKey || inValue)
        batch.push_back({axis});
      else
        queries.push_back(axis);
    }
    // The longest are the queries, and any others heads that share their keys.
    auto length = [&](unsigned axis) {
      return op.sizes[axis].value ? INT64_MAX : op.sizes[axis].literal;
    };
    heads = std::exchange(queries, {});
    for (unsigned axis : heads)
      if (queries.empty() || length(axis) >= length(queries[0]))
        queries = {axis};
    if (!queries.empty())
      llvm::erase(heads, queries[0]);
    // The op takes an empty batch, but needs a head.
    hasHeadDim = !heads.empty() || batch.empty() ||
                 op.sizes[batch.back()[0]].value ||
                 op.sizes[batch.back()[0]].is(0);
  }

  SmallVector<Axes> batch;
  Axes heads, queries, keys, depth, columns, others;
  /// Otherwise the last axis of the batch stands for the heads.
  bool hasHeadDim;
};
} // namespace

bool AttentionAlongAxes::isWellFormed() const {
  Roles roles(*this);
  return roles.others.empty() &&
         llvm::all_of(llvm::seq<unsigned>(sizes.size()), [&](unsigned axis) {
           bool isOfScores = (query.has(axis) || key.has(axis)) &&
                             !llvm::is_contained(roles.depth, axis);
           return isOfScores || !(mask.has(axis) || bias.has(axis));
         });
}

/// Of each column of `values`, over the keys, in f32.
static Value meanOfValues(TensorBuilder &b, Value values) {
  Indices sizes = b.sizesOf(values);
  unsigned rank = sizes.size(), keys = rank - 2;
  AffineMap all = b.getMultiDimIdentityMap(rank);
  SmallVector iterators(rank, utils::IteratorType::parallel);
  iterators[keys] = utils::IteratorType::reduction;
  Value count = toReal(resize({b, b.valueOf(max(sizes[keys], 1))}, 32)).value;
  Value sums =
      b.generic(values, b.filled(without(sizes, keys), emit(b, Real(0.0))),
                {all, all.dropResult(keys)}, iterators, [&](ValueRange in) {
                  return (Real(b, in[1]) + attention::widen(b, in[0])).value;
                });
  return b.combine(sums, sums, [&](ValueRange in) {
    return arith::DivFOp::create(b, in[0], count);
  });
}

Value AttentionAlongAxes::emit(TensorBuilder &b, bool averagesEmptyRows) const {
  Roles roles(*this);
  auto dimsOf = [&](const Axes &heads, const Axes &rows, const Axes &columns) {
    Dims dims(roles.batch.begin(), roles.batch.end());
    if (roles.hasHeadDim)
      dims.push_back(heads);
    dims.append({rows, columns});
    return dims;
  };
  auto overScores = [&](const AlongAxes &source) -> Value {
    Dims dims = dimsOf(roles.heads, roles.queries, roles.keys);
    for (Axes &axes : dims)
      if (llvm::none_of(axes, [&](unsigned axis) { return source.has(axis); }))
        axes.clear();
    return source.tensor ? rearrange(b, source, dims, sizes) : nullptr;
  };
  Value q = rearrange(b, query, dimsOf(roles.heads, roles.queries, roles.depth),
                      sizes);
  Value k = rearrange(b, key, dimsOf({}, roles.keys, roles.depth), sizes);
  Value v = rearrange(b, value, dimsOf({}, roles.keys, roles.columns), sizes);
  Value included = overScores(mask), added = overScores(bias);

  ArrayRef<int64_t> rows = cast<ShapedType>(q.getType()).getShape().drop_back();
  SmallVector<int64_t> shape(rows);
  shape.push_back(cast<ShapedType>(v.getType()).getShape().back());
  Type element = getElementTypeOrSelf(output.tensor);
  auto op = AttentionOp::create(b, RankedTensorType::get(shape, element),
                                RankedTensorType::get(rows, b.getF32Type()), q,
                                k, v, scale, included, added, /*causal=*/false);
  Value result = op.getOutput();
  if (averagesEmptyRows) {
    AffineMap all = b.getMultiDimIdentityMap(shape.size());
    SmallVector<AffineExpr> ofMean(
        all.dropResult(rows.size() - 1).getResults());
    if (!roles.heads.empty())
      ofMean.end()[-2] = b.getAffineConstantExpr(0);
    result = b.generic(
        {op.getLogSums(), meanOfValues(b, v), result}, result,
        {all.dropResult(rows.size()),
         AffineMap::get(shape.size(), 0, ofMean, b.getContext()), all, all},
        SmallVector(shape.size(), utils::IteratorType::parallel),
        [&](ValueRange in) {
          Value mean = element.isF32()
                           ? in[1]
                           : arith::TruncFOp::create(b, element, in[1]);
          return b.choose(bitsOf(b, in[0]) == bits(-INFINITY), mean, in[2]);
        });
  }
  return b.castTo(
      output.tensor.getType(),
      rearrange(b, {result, dimsOf(roles.heads, roles.queries, roles.columns)},
                output.dims, sizes));
}

} // namespace mlir::spirv_ext
