#include "Input/Normalize/Workgroups.h"

#include "Target/Spaces.h"

namespace mlir::spirv_ext {

WorkgroupLimits::WorkgroupLimits(const Target &target) {
  mayBePocl = target.isOpenCL() && !target.isGpu();
  spirv::ResourceLimitsAttr limits = target.limits();
  threads = limits.getMaxComputeWorkgroupInvocations();
  if (ArrayAttr axes = limits.getMaxComputeWorkgroupSize();
      axes && !axes.empty())
    if (auto first = dyn_cast<IntegerAttr>(axes[0]))
      threads = std::min(threads, first.getValue().getSExtValue());
  threads = llvm::bit_floor(uint64_t(std::max<int64_t>(threads, 1)));
  bytes = limits.getMaxComputeSharedMemorySize();
}

Values updateInWorkgroups(TensorBuilder &b, Int workgroups, int64_t threads,
                          ValueRange dests,
                          function_ref<void(Int, Int, ValueRange)> body) {
  Values results =
      b.update(workgroups, dests, [&](Int workgroup, ValueRange memory) {
        body(workgroup, {b, gpu::ThreadIdOp::create(b, gpu::Dimension::x)},
             memory);
      });
  results.front().getDefiningOp()->setDiscardableAttr(
      kThreadsNote, b.getI32IntegerAttr(threads));
  return results;
}

void barrier(TensorBuilder &b) { gpu::BarrierOp::create(b); }

static bool isNarrow(Type element) { return bitWidth(element) < 32; }

SharedArray::SharedArray(TensorBuilder &b, int64_t count, Type element)
    : b(b), element(element) {
  memory = memref::AllocOp::create(
      b, MemRefType::get(count, isNarrow(element) ? b.getI32Type() : element,
                         AffineMap(), workgroupSpace(b.getContext())));
}

int64_t SharedArray::bytesOf(Type element) {
  return 4 * llvm::divideCeil(bitWidth(element), 32);
}

Value SharedArray::load(Int number) const {
  Value value = b.load(memory, number);
  return isNarrow(element) ? fromBits(b, {b, value}, element) : value;
}

void SharedArray::store(Value value, Int number) const {
  b.store(isNarrow(element) ? bitsOf(b, value).value : value, memory, number);
}

Int doublingsTo(TensorBuilder &b, Int size, int64_t most) {
  Int count = 0;
  for (int64_t bits = 0; bits < most; ++bits)
    count = b.pick(size > int64_t(1) << bits, bits + 1, count);
  return count;
}

RowTiles::RowTiles(TensorBuilder &b, Int rows, Int length, int64_t slots,
                   int64_t leastSpan)
    : rows(rows), length(length), slots(slots),
      spanBits(doublingsTo(b, max(length, leastSpan), llvm::Log2_64(slots))),
      rowsPerTile(slots / leastSpan), tilesPerRow(divideUp(length, slots)) {
  // The host has no shift by a variable.
  for (int64_t span = leastSpan; span < slots; span *= 2)
    rowsPerTile = b.pick(length > span, slots / span / 2, rowsPerTile);
  workgroups = divideUp(rows, rowsPerTile) * tilesPerRow;
}

RowTiles::Place RowTiles::placeOf(Int workgroup, Int slot) const {
  Place place;
  place.row = workgroup / tilesPerRow * rowsPerTile;
  place.tile = workgroup % tilesPerRow;
  place.inSpan = slot;
  if (!rowsPerTile.is(1)) {
    place.row = place.row + (slot >> spanBits);
    place.inSpan = slot - (slot >> spanBits << spanBits);
  }
  place.index = place.tile * slots + place.inSpan;
  place.exists = place.row < rows;
  if (length.value || length.literal % slots != 0)
    place.exists = place.exists & unsignedLess(place.index, length);
  return place;
}

} // namespace mlir::spirv_ext
