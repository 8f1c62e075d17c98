// Where outputs and inputs lie along different dimensions, a thread makes a
// square of elements, so that both its loads and its stores are wide.

#include "Analysis/Strides.h"
#include "Codegen/Schedule.h"

namespace mlir::spirv_ext {

constexpr int64_t kLeastSide = 16, kColumnThreads = 16;

/// Whether the code of an element is short enough to repeat for a whole square.
/// Unlike `FusedOps`, this sees the tensors that are computed for a gather.
static bool isLight(Block &body) {
  int64_t cost = 0;
  for (Operation &op : body) {
    if (isReduction(&op))
      return false;
    if (llvm::any_of(op.getResults(), isTensor) && !isa<ub::PoisonOp>(op))
      cost += costOf(&op);
  }
  return cost <= kMemoryBoundCost;
}

bool suitsTranspose(Value output) {
  Shape shape = shapeOf(output);
  FusedOps fused(output);
  if (shape.size() < 2 || fused.inputs.empty() ||
      fused.cost > kMemoryBoundCost || !isLight(*output.getParentBlock()))
    return false;
  unsigned read = contiguousDim(output), written = innermostDim(output);
  return read != written && SizeProduct(shape[read]).estimate() >= kLeastSide &&
         SizeProduct(shape[written]).estimate() >= kLeastSide;
}

Launch emitTranspose(KernelContext &context, Indexer &outer, Output output) {
  Emitter &e = context.e;
  Value first = output.value;
  Shape shape = shapeOf(first);
  std::array<unsigned, 2> dims = {contiguousDim(first), innermostDim(first)};
  Shape sides = {shape[dims[0]], shape[dims[1]]};
  int64_t width = storageBits(first.getType()) < 32 ? 8 : 4;
  int32_t threads = threadsFor(context.target, 256);
  int64_t columns = std::min<int64_t>(threads, kColumnThreads);
  std::array<int64_t, 2> grid = {threads / columns, columns};
  Shape tiles = shape;
  for (auto [dim, count] : llvm::zip_equal(dims, grid))
    tiles[dim] = shape[dim].ceilDiv(width * count);
  AffineExpr workgroups = product(tiles, e.getContext());

  Int number = workgroupNumber(e);
  Coordinates origin = outer.delinearize(number.value, tiles);
  std::array<Int, 2> groups = placeInGrid(threadNumber(e), grid[0], grid[1]);
  for (auto [group, dim, count] : llvm::zip_equal(groups, dims, grid))
    group = outer.toInt(origin[dim]) * count + group;
  auto isInside = [&](Indexer &indexer, unsigned side, int64_t lane) {
    return groups[side] * width + lane <
           indexer.toInt(indexer.evaluate(sides[side]));
  };
  auto body = [&](Indexer &indexer, bool) {
    std::array<Index, 2> sizes = {indexer.evaluate(sides[0]),
                                  indexer.evaluate(sides[1])};
    SmallVector<Index> positions;
    Coordinates at = origin;
    for (Index row : neighbours(indexer, groups[0], width, sizes[0]))
      for (Index column : neighbours(indexer, groups[1], width, sizes[1])) {
        at[dims[0]] = row, at[dims[1]] = column;
        positions.push_back(indexer.linearize(at, shape));
      }
    SmallVector<Bool> exists(2 * width, true);
    for (auto [lane, condition] : llvm::enumerate(exists))
      if (sizes[lane / width].divisor() % width != 0)
        condition = isInside(indexer, lane / width, lane % width);
    storeElements(context, indexer, output, positions, [&](unsigned lane) {
      return exists[lane / width] & exists[width + lane % width];
    });
    return Values();
  };
  when(unsignedLess(number, outer.toInt(outer.evaluate(workgroups))) &
           isInside(outer, 0, 0) & isInside(outer, 1, 0),
       [&] { specialize(outer, true, sides, width, body); });
  return {threads, workgroups};
}

} // namespace mlir::spirv_ext
