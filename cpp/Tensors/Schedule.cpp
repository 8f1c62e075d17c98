#include "Tensors/Schedule.h"

namespace mlir::spirv_ext {

static bool isPointwise(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return structured.getNumReductionLoops() == 0 &&
           llvm::all_of(structured.getIndexingMapsArray(), [](AffineMap map) {
             return map.isIdentity() || map.getNumResults() == 0;
           });
  return !isa<tensor::ExtractSliceOp, tensor::InsertSliceOp>(op);
}

Cone::Cone(const KernelContext &context, ValueRange roots) {
  SetVector<Value> reached(roots.begin(), roots.end());
  DenseSet<Operation *> counted;
  for (size_t next = 0; next < reached.size(); ++next) {
    Value value = reached[next];
    Operation *op = value.getDefiningOp();
    bool isArray = !shapeOf(value).empty();
    if (context.buffers.contains(value)) {
      if (isArray) {
        inputs.push_back(value);
        widestBits = std::max(widestBits, storageBits(value.getType()));
        narrowestBits = std::min(narrowestBits, storageBits(value.getType()));
      }
      continue;
    }
    if (!op || context.perRow.contains(value) || isa<ub::PoisonOp>(op))
      continue;
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    if (structured && structured.getNumReductionLoops() != 0 && isArray)
      reductions.insert(value);
    if (!counted.insert(op).second)
      continue;
    cost += costOf(op);
    op->walk([&](Operation *nested) {
      // What lies in the padding must not decide a trip count, or fail.
      isPointwise &= !isa<LoopLikeOpInterface, cf::AssertOp>(nested);
    });
    if (!spirv_ext::isPointwise(op)) {
      isPointwise = false;
      for (Value tensor :
           llvm::concat<Value>(op->getOperands(), op->getResults()))
        if (Shape shape = shapeOf(tensor); shape.size() > 1)
          innerSizes.insert(shape.back());
    }
    for (Value used : valuesUsedBy(op, /*includeOperands=*/true))
      reached.insert(used);
  }
}

SmallVector<Value> valuesOf(ArrayRef<Output> outputs) {
  return llvm::map_to_vector(outputs,
                             [](Output output) { return output.value; });
}

int64_t countRatio(Value a, Value b) {
  return Factors(shapeOf(a)).ratioTo(Factors(shapeOf(b)));
}

int32_t threadsFor(const Target &target, int32_t wanted) {
  spirv::ResourceLimitsAttr limits = target.limits();
  int64_t allowed = limits.getMaxComputeWorkgroupInvocations();
  if (ArrayAttr axes = limits.getMaxComputeWorkgroupSize();
      axes && !axes.empty())
    if (auto first = dyn_cast<IntegerAttr>(axes[0]))
      allowed = std::min(allowed, first.getValue().getSExtValue());
  return llvm::bit_floor(uint32_t(std::clamp<int64_t>(allowed, 1, wanted)));
}

template <typename Op>
static Int id(Emitter &e, gpu::Dimension axis) {
  return resize({e, Op::create(e, axis)}, 32);
}

Int workgroupNumber(Emitter &e) {
  return id<gpu::BlockIdOp>(e, gpu::Dimension::y) *
             id<gpu::GridDimOp>(e, gpu::Dimension::x) +
         id<gpu::BlockIdOp>(e, gpu::Dimension::x);
}

Int threadNumber(Emitter &e) {
  return id<gpu::ThreadIdOp>(e, gpu::Dimension::x);
}

void storeLanes(Emitter &e, Indexer &indexer, Value buffer, Index first,
                ValueRange lanes) {
  if (isa<ComplexType>(lanes.front().getType())) {
    for (auto [lane, value] : llvm::enumerate(lanes))
      memref::StoreOp::create(e, value, buffer,
                              indexer.toIndexType(indexer.add(first, lane)));
    return;
  }
  auto type = VectorType::get(lanes.size(), lanes.front().getType());
  vector::StoreOp::create(e, vector::FromElementsOp::create(e, type, lanes),
                          buffer, indexer.toIndexType(first));
}

void when(Bool condition, function_ref<void()> body) {
  branch(condition, [&] { return body(), Values(); }, [] { return Values(); });
}

Values specialize(Indexer &indexer, Bool condition, ArrayRef<AffineExpr> sizes,
                  int64_t factor, function_ref<Values(Indexer &, bool)> body) {
  SmallVector<AffineExpr> open;
  for (AffineExpr size : sizes) {
    Index index = indexer.evaluate(size);
    if (!index.base || index.divisor() % factor == 0)
      continue;
    open.push_back(size);
    condition = condition & (indexer.toInt(index) % factor == 0);
  }
  auto side = [&](bool isAligned) {
    Indexer nested = indexer;
    if (isAligned)
      for (AffineExpr size : open)
        nested.assumeMultiple(size, factor);
    return body(nested, isAligned);
  };
  return branch(
      condition, [&] { return side(true); }, [&] { return side(false); });
}

} // namespace mlir::spirv_ext
