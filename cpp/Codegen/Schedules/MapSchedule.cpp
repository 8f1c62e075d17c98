#include "Codegen/Schedule.h"

namespace mlir::spirv_ext {

/// So few threads are usually one subgroup, which makes their barrier free.
constexpr int64_t kStagedSpan = 32, kStagingThreads = 32;

/// The neighbouring elements that a thread makes of each output.
static SmallVector<int64_t> chooseLanes(const FusedOps &fused,
                                        ArrayRef<Output> outputs) {
  Value least = outputs.front().value;
  for (const Output &output : outputs)
    if (countRatio(least, output.value) > 1)
      least = output.value;
  // A thread takes a whole block of a short reduction, to reduce it only once.
  int64_t block = 1;
  for (Value reduction : fused.reductions)
    if (int64_t ratio = countRatio(least, reduction);
        reduction.getDefiningOp()->hasAttr(kPerBlockNote) &&
        llvm::isPowerOf2_64(ratio) && ratio <= 64)
      block = std::max(block, ratio);

  SmallVector<int64_t> lanes;
  int64_t widest = fused.widestBits, scale = 1, room = INT64_MAX;
  for (const Output &output : outputs) {
    int64_t bits = storageBits(output.value.getType());
    lanes.push_back(std::max<int64_t>(countRatio(output.value, least), 1));
    widest = std::max(widest, bits);
    // Whole words, but not at the price of several blocks a thread.
    int64_t unit = fused.reductions.empty() ? 32 : 8;
    scale = std::max(scale, unit / (bits * lanes.back()));
    room = std::min<int64_t>(room, kPaddingBits / (bits * lanes.back()));
  }
  if (fused.reductions.empty() && fused.cost <= kMemoryBoundCost)
    scale = std::max<int64_t>(scale, kWidestAccessBits / widest);
  scale = std::max<int64_t>(std::min(std::max(scale, block), room), 1);
  for (int64_t &count : lanes)
    count *= scale;
  return lanes;
}

/// Threads that each load a whole block would read 128 bytes apart. Returns the
/// input, if any, that they had better load together and share.
static Staging chooseStaging(const KernelContext &context,
                             const FusedOps &fused, ArrayRef<Output> outputs,
                             ArrayRef<int64_t> lanes) {
  for (Value input : fused.inputs)
    for (auto [output, width] : llvm::zip_equal(outputs, lanes))
      if (!fused.reductions.empty() && context.buffers.contains(input) &&
          bitWidth(input.getType()) == 32 &&
          countRatio(input, output.value) * width == kStagedSpan)
        return {input, nullptr, nullptr, kStagedSpan};
  return {};
}

/// Copies the workgroup's blocks with wide, neighbouring loads.
static void stage(KernelContext &context, Indexer &indexer, int32_t threads,
                  Int slot) {
  Emitter &e = context.e;
  Staging &staging = context.staging;
  auto type = VectorType::get(kQuad, getElementTypeOrSelf(staging.tensor));
  auto at = [&](Int position) {
    return fromBits(e, position, e.getIndexType());
  };
  // One spare word after each block spreads the blocks over the memory banks.
  staging.memory = allocateShared(e, threads * (staging.span + 1),
                                  type.getElementType(), /*isWide=*/false);
  staging.slot = slot.value;
  staging.first = threadNumber(e) * (staging.span + 1);

  Int size = indexer.toInt(indexer.evaluate(countOf(staging.tensor)));
  int64_t quads = staging.span / kQuad;
  SmallVector<std::pair<Int, Operation *>> loads;
  for (int64_t round = 0; round < quads; ++round) {
    Int quad = threadNumber(e) + round * threads;
    Int source = unsignedMin(workgroupNumber(e) * (threads * quads) + quad,
                             (size - 1) / kQuad);
    loads.push_back({quad * kQuad + quad / quads,
                     vector::ToElementsOp::create(
                         e, vector::LoadOp::create(
                                e, type, context.buffers.at(staging.tensor),
                                at(source * kQuad)))});
  }
  for (auto [position, elements] : loads)
    for (OpResult element : elements->getResults())
      memref::StoreOp::create(e, element, staging.memory,
                              at(position + element.getResultNumber()));
  gpu::BarrierOp::create(e);
}

Launch emitMap(KernelContext &context, Indexer &indexer,
               ArrayRef<Output> outputs) {
  Emitter &e = context.e;
  FusedOps fused(valuesOf(outputs));
  SmallVector<int64_t> lanes = chooseLanes(fused, outputs);
  AffineExpr count = countOf(outputs.front().value);
  AffineExpr slots = count.ceilDiv(lanes.front());
  context.staging = chooseStaging(context, fused, outputs, lanes);
  int32_t threads = threadsFor(context.target,
                               context.staging.tensor ? kStagingThreads : 256);
  Int slot = workgroupNumber(e) * threads + threadNumber(e);
  if (context.staging.tensor)
    stage(context, indexer, threads, slot);

  auto body = [&](Indexer &indexer, bool isWhole) {
    SmallVector<Element> elements;
    for (auto [output, width] : llvm::zip_equal(outputs, lanes))
      for (int64_t lane = 0; lane < width; ++lane) {
        Index position(slot.value, width, lane);
        if (!isWhole)
          position =
              indexer.clamp(position, indexer.evaluate(countOf(output.value)));
        elements.push_back({output.value, position});
      }
    Values values = Evaluator(context, indexer).evaluate(elements);
    ArrayRef<Value> rest = values;
    for (auto [output, width] : llvm::zip_equal(outputs, lanes)) {
      storeLanes(e, indexer, output.buffer, {slot.value, width},
                 rest.take_front(width));
      rest = rest.drop_front(width);
    }
    return Values();
  };
  auto active = [&] {
    Index size = indexer.evaluate(count);
    Bool isWhole = true;
    if (!fused.isPointwise && size.divisor() % lanes.front() != 0)
      isWhole = slot < indexer.toInt(size) / lanes.front();
    specialize(indexer, isWhole, fused.innerSizes.getArrayRef(), lanes.front(),
               body);
  };
  when(unsignedLess(slot, indexer.toInt(indexer.evaluate(slots))), active);
  return {threads, slots.ceilDiv(threads)};
}

} // namespace mlir::spirv_ext
