#include "Host/Guards.h"

#include "Host/Buffers.h"

namespace mlir::spirv_ext {

/// If an array is too small for the tiles of a loop, its last trip shows that,
/// and the host can look at that one.
static void checkLastTrip(scf::ForallOp op) {
  TensorBuilder b(op);
  IRMapping known;
  known.map(op.getRegionOutArgs(), op.getOutputs());
  Bool isIdle = false;
  for (auto [index, first, end, step] :
       llvm::zip_equal(op.getInductionVars(), op.getMixedLowerBound(),
                       op.getMixedUpperBound(), op.getMixedStep())) {
    Int span = b.indexOf(end) - b.indexOf(first),
        stride = max(b.indexOf(step), 1);
    isIdle = isIdle | (span <= 0);
    known.map(index, b.valueOf(b.indexOf(first) +
                               (max(span, 1) - 1) / stride * stride));
  }
  auto isKnown = [&](Value value) {
    return known.contains(value) || value.getParentBlock() != op.getBody();
  };
  auto valueOf = [&](OpFoldResult index) {
    auto value = dyn_cast<Value>(index);
    return b.indexOf(value ? known.lookupOrDefault(value) : index);
  };
  auto check = [&](OffsetSizeAndStrideOpInterface slice, Value whole) {
    if (!isKnown(whole) ||
        !llvm::all_of(slice->getOperands().drop_front(
                          slice.getOffsetSizeAndStrideStartOperandIndex()),
                      isKnown))
      return;
    b.setLoc(slice.getLoc());
    for (auto [offset, size, stride, bound] : llvm::zip_equal(
             slice.getMixedOffsets(), slice.getMixedSizes(),
             slice.getMixedStrides(), b.sizesOf(known.lookupOrDefault(whole))))
      b.require(
          isIdle | (valueOf(size) <= 0) |
              (valueOf(offset) + (valueOf(size) - 1) * valueOf(stride) < bound),
          "a slice in the last trip of a loop reaches past the end of its "
          "tensor");
  };
  for (Operation &each : op.getBody()->without_terminator())
    if (auto slice = dyn_cast<tensor::ExtractSliceOp>(each))
      check(slice, slice.getSource());
    else if (isPure(&each) && each.getNumRegions() == 0 &&
             each.getNumResults() == 1 && each.getResultTypes()[0].isIndex() &&
             llvm::all_of(each.getOperands(), isKnown))
      b.clone(each, known);
  for (auto slice :
       op.getTerminator().getRegion().getOps<tensor::ParallelInsertSliceOp>())
    check(slice, slice.getDest());
}

static bool comesFromData(Value index) {
  SetVector<Value> reached;
  reached.insert(index);
  for (size_t next = 0; next < reached.size(); ++next)
    if (Operation *op = reached[next].getDefiningOp();
        op && !isa<tensor::DimOp>(op)) {
      if (touchesTensors(op) || op->getNumRegions() != 0)
        return true;
      reached.insert_range(op->getOperands());
    }
  return false;
}

/// An offset from data that leaves the tensor fails the call, and counts as 0.
static void guardOffsets(OffsetSizeAndStrideOpInterface slice, Value whole) {
  TensorBuilder b(slice);
  if (isa<tensor::ParallelInsertSliceOp>(*slice))
    b.setInsertionPoint(slice->getParentOp());
  for (auto [dim, size, stride] :
       llvm::enumerate(slice.getMixedSizes(), slice.getMixedStrides())) {
    if (!slice.isDynamicOffset(dim) ||
        !comesFromData(slice.getDynamicOffset(dim)))
      continue;
    Int offset(b, slice.getDynamicOffset(dim));
    Int room =
        b.sizesOf(whole)[dim] - (b.indexOf(size) - 1) * b.indexOf(stride);
    Bool isInside = (b.indexOf(size) <= 0) | ((offset >= 0) & (offset < room));
    b.require(isInside, "an offset from data takes a slice out of its tensor");
    slice->setOperand(slice.getIndexOfDynamicOffset(dim),
                      b.valueOf(b.pick(isInside, offset, 0)));
  }
}

static void clampIndices(Value tensor, MutableOperandRange indices) {
  TensorBuilder b(indices.getOwner());
  for (auto [index, size] : llvm::zip_equal(indices, b.sizesOf(tensor)))
    index.set(b.valueOf(unsignedMin({b, index.get()}, max(size, 1) - 1)));
}

void guardIndexing(scf::ForallOp loop) {
  checkLastTrip(loop);
  loop.walk([](Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case([](tensor::ExtractOp op) {
          clampIndices(op.getTensor(), op.getIndicesMutable());
        })
        .Case([](tensor::InsertOp op) {
          clampIndices(op.getDest(), op.getIndicesMutable());
        })
        .Case(
            [](tensor::ExtractSliceOp op) { guardOffsets(op, op.getSource()); })
        .Case<tensor::InsertSliceOp, tensor::ParallelInsertSliceOp>(
            [](auto op) { guardOffsets(op, op.getDest()); });
  });
}

} // namespace mlir::spirv_ext
