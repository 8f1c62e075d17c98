// A few queries would make a few tiles, and leave a device idle. Their scores
// take no more memory than the keys, so they are stored, and the ordinary
// schedules of products spread the keys over workgroups. The bits are the same.

#include "Analysis/Reductions.h"
#include "Input/Attention/Attention.h"
#include "Input/Attention/Formulas.h"
#include "Input/Normalize/TensorBuilder.h"

namespace mlir::spirv_ext {

using namespace attention;

/// There are few queries if they are at most this many, and each has at least
/// this many keys to itself.
constexpr int64_t kFewQueries = 16, kKeysForEachQuery = 32;

namespace {
class KeySplitter {
public:
  KeySplitter(TensorBuilder &b, AttentionOp op) : b(b), op(op) {
    Indices query = b.sizesOf(op.getQuery()), value = b.sizesOf(op.getValue());
    heads = query.size() - 3, members = heads + 1, queries = heads + 2;
    keys = heads + 3, depth = heads + 4, columns = heads + 5;
    sizes.assign(value.begin(), value.begin() + members);
    sizes.append({query[heads] / max(value[heads], 1), query[heads + 1],
                  value[heads + 1], query.back(), value.back()});
  }

  Values emit() {
    Type f32 = b.getF32Type();
    Operand mask = byGroups(op.getMask(), keys), none = {};
    // Keys that differ by the query would no longer be loaded once for all.
    bool isMaskShared =
        mask.tensor && !mask.varies(members) && !mask.varies(queries);
    Operand products =
        multiply(byGroups(op.getQuery(), depth), shared(op.getKey(), depth),
                 isMaskShared ? mask : none, keys, depth);
    Operand bias = byGroups(op.getBias(), keys);
    Operand scores = map({products, bias, mask}, keys, f32, [&](ValueRange in) {
      Bool isIncluded = in[2] ? Bool(b, in[2]) : Bool(true);
      return scoreOf({b, in[0]}, {b, op.getScale()}, in[1], isIncluded).value;
    });
    Operand peaks = reduce(
        {scores}, std::nullopt, keys, -INFINITY,
        [&](ValueRange in, Real peak) { return larger(peak, {b, in[0]}); });
    Operand weights = map({scores, peaks}, keys, f32, [&](ValueRange in) {
      return weightOf({b, in[0]}, {b, in[1]}).value;
    });
    Operand totals = inTree(reduce(
        {weights}, std::nullopt, keys, 0.0,
        [&](ValueRange in, Real total) { return total + Real(b, in[0]); }));
    Operand sums =
        multiply(weights, shared(op.getValue(), columns), mask, columns, keys);
    Type element = op.getOutput().getType().getElementType();
    Operand output = map({sums, totals}, columns, element, [&](ValueRange in) {
      return averageOf({b, in[0]}, {b, in[1]}, element);
    });
    Operand logSums =
        map({peaks, totals}, std::nullopt, f32, [&](ValueRange in) {
          return logSumOf({b, in[0]}, {b, in[1]}).value;
        });
    return {byHeads(output, op.getOutput()), byHeads(logSums, op.getLogSums())};
  }

private:
  /// A tensor, and the axis of each dimension; none if it only repeats.
  struct Operand {
    bool varies(unsigned axis) const { return llvm::is_contained(axes, axis); }

    Value tensor = nullptr;
    SmallVector<std::optional<unsigned>> axes = {};
  };

  Operand along(Value tensor, ArrayRef<unsigned> axes) const {
    Operand operand{tensor};
    for (auto [axis, size] :
         llvm::zip_equal(axes, cast<ShapedType>(tensor.getType()).getShape()))
      operand.axes.push_back(size == 1 ? std::nullopt : std::optional(axis));
    return operand;
  }
  SmallVector<unsigned> rowAxes(std::optional<unsigned> last) const {
    auto axes = llvm::to_vector(llvm::seq(keys));
    if (last)
      axes.push_back(*last);
    return axes;
  }
  SmallVector<ReassociationIndices> headGroups(int64_t rank) const {
    SmallVector<ReassociationIndices> groups;
    for (int64_t dim : llvm::seq(rank + 1))
      (dim == members ? groups.back() : groups.emplace_back()).push_back(dim);
    return groups;
  }

  Operand shared(Value tensor, unsigned last) const {
    auto axes = llvm::to_vector(llvm::seq(members));
    axes.append({keys, last});
    return along(tensor, axes);
  }
  /// The heads that share keys get an axis of their own.
  Operand byGroups(Value tensor, unsigned last) {
    if (!tensor)
      return {};
    Indices own = b.sizesOf(tensor);
    bool repeats = own[heads].is(1);
    Indices split = inserting(with(own, heads, repeats ? 1 : sizes[heads]),
                              members, repeats ? 1 : sizes[members]);
    return along(b.expand(tensor, headGroups(own.size()), split),
                 rowAxes(last));
  }
  Value byHeads(const Operand &operand, Value like) {
    return b.castTo(like.getType(), tensor::CollapseShapeOp::create(
                                        b, operand.tensor,
                                        headGroups(operand.axes.size() - 1)));
  }

  /// A `linalg.generic` whose loops are the rows, `kept` and `reduced`. An
  /// input without a tensor gives the body null.
  Operand generic(ArrayRef<Operand> inputs, Value dest,
                  std::optional<unsigned> kept, std::optional<unsigned> reduced,
                  function_ref<Value(ValueRange, Value)> body) {
    SmallVector<unsigned> loops = rowAxes(kept);
    SmallVector iterators(loops.size(), utils::IteratorType::parallel);
    AffineMap toResult = b.getMultiDimIdentityMap(loops.size());
    if (reduced) {
      loops.push_back(*reduced);
      iterators.push_back(utils::IteratorType::reduction);
    }
    Values tensors;
    SmallVector<AffineMap> maps;
    for (const Operand &input : inputs) {
      if (!input.tensor)
        continue;
      Shape indices;
      for (std::optional<unsigned> axis : input.axes)
        indices.push_back(
            axis ? b.getAffineDimExpr(llvm::find(loops, *axis) - loops.begin())
                 : b.getAffineConstantExpr(0));
      tensors.push_back(input.tensor);
      maps.push_back(AffineMap::get(loops.size(), 0, indices, b.getContext()));
    }
    // Only an operand can tell the count of a loop.
    if (reduced && llvm::none_of(inputs, [&](const Operand &input) {
          return input.varies(*reduced);
        })) {
      tensors.push_back(b.empty(Int(1), b.getF32Type()));
      maps.push_back(
          AffineMap::getMinorIdentityMap(loops.size(), 1, b.getContext()));
    }
    maps.push_back(
        AffineMap::get(loops.size(), 0, toResult.getResults(), b.getContext()));
    return along(b.generic(tensors, dest, maps, iterators,
                           [&](ValueRange arguments) {
                             Values elements;
                             auto next = arguments.begin();
                             for (const Operand &input : inputs)
                               elements.push_back(input.tensor ? *next++
                                                               : Value());
                             return body(elements, arguments.back());
                           }),
                 rowAxes(kept));
  }

  Indices rowSizes(std::optional<unsigned> last) const {
    return llvm::map_to_vector<4>(rowAxes(last),
                                  [&](unsigned axis) { return sizes[axis]; });
  }

  Operand map(ArrayRef<Operand> inputs, std::optional<unsigned> kept,
              Type element, function_ref<Value(ValueRange)> body) {
    return generic(inputs, b.empty(rowSizes(kept), element), kept, std::nullopt,
                   [&](ValueRange in, Value) { return body(in); });
  }

  Operand reduce(ArrayRef<Operand> inputs, std::optional<unsigned> kept,
                 unsigned reduced, Real start,
                 function_ref<Real(ValueRange, Real)> step) {
    return generic(inputs, b.filled(rowSizes(kept), spirv_ext::emit(b, start)),
                   kept, reduced, [&](ValueRange in, Value total) {
                     return step(in, {b, total}).value;
                   });
  }

  /// Whatever the option `sums` says.
  Operand inTree(Operand sum) {
    sum.tensor.getDefiningOp()->setAttr(kTreeNote,
                                        b.getI64IntegerAttr(kBlockTerms));
    return sum;
  }

  /// Where there is a `gate`, and it is false, the second factor is 0.
  Operand multiply(const Operand &first, const Operand &second,
                   const Operand &gate, unsigned kept, unsigned reduced) {
    Operand sum =
        reduce({first, second, gate}, kept, reduced, 0.0,
               [&](ValueRange in, Real total) {
                 Real left = widen(b, in[0]), right = widen(b, in[1]);
                 if (in[2])
                   right = select({b, in[2]}, right, 0.0);
                 return Real(b, math::FmaOp::create(b, left.value, right.value,
                                                    total.value));
               });
    if (gate.tensor && !sizes[reduced].is(1))
      sum.tensor.getDefiningOp()->setAttr(kGatedNote, b.getUnitAttr());
    return inTree(sum);
  }

  TensorBuilder &b;
  AttentionOp op;
  /// The axes, after those of the batch. `heads` counts those of the keys, and
  /// `members` the heads of queries that share one.
  unsigned heads, members, queries, keys, depth, columns;
  Indices sizes;
};
} // namespace

bool splitKeys(AttentionOp op) {
  TensorBuilder b(op);
  Int queries = b.sizesOf(op.getQuery()).end()[-2],
      keys = b.sizesOf(op.getKey()).end()[-2];
  // The first queries of causal attention have few keys. A single query is
  // taken to have many, which saves a branch.
  Bool pays =
      op.getCausal()                ? Bool(false)
      : queries.is(1) && keys.value ? Bool(true)
      : !keys.value && keys.literal < kKeysForEachQuery
          ? Bool(false)
          : (queries <= kFewQueries) & (queries * kKeysForEachQuery <= keys);
  if (pays.is(false))
    return false;
  // A branch would keep an unused result alive.
  auto used = [&](ValueRange results) {
    Values kept;
    for (auto [result, old] : llvm::zip_equal(results, op.getResults()))
      if (!old.use_empty())
        kept.push_back(result);
    return kept;
  };
  Values olds = used(op.getResults());
  Values results = branch(
      pays, [&] { return used(KeySplitter(b, op).emit()); },
      [&] { return used(b.clone(*op)->getResults()); });
  for (auto [old, result] : llvm::zip_equal(olds, results))
    old.replaceAllUsesWith(result);
  return true;
}

} // namespace mlir::spirv_ext
