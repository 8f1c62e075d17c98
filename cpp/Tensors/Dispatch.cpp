#include "Tensors/Dispatch.h"

#include "Numerics/EmulateFloats.h"

namespace mlir::spirv_ext {

static bool isPointwise(Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    return structured.getNumReductionLoops() == 0 &&
           llvm::all_of(structured.getIndexingMapsArray(), [](AffineMap map) {
             return map.isIdentity() || map.getNumResults() == 0;
           });
  return !isa<tensor::ExtractSliceOp, tensor::InsertSliceOp>(op);
}

int64_t costOf(Operation *root) {
  int64_t cost = 0;
  root->walk([&](Operation *op) {
    bool isFunction = isa<arith::DivFOp, arith::RemFOp>(op) ||
                      (isa_and_present<math::MathDialect>(op->getDialect()) &&
                       !isa<math::AbsFOp>(op));
    cost += (isFunction ? 24 : 1) + (computesWithSmallFloat(op) ? 8 : 0);
  });
  return cost;
}

Cone::Cone(ValueRange roots, const Shapes &shapes,
           function_ref<bool(Value)> isInMemory) {
  SetVector<Value> reached(roots.begin(), roots.end());
  DenseSet<Operation *> counted;
  for (size_t next = 0; next < reached.size(); ++next) {
    Value value = reached[next];
    Operation *op = value.getDefiningOp();
    bool isArray = !shapes.of(value).empty();
    if (isInMemory(value) || isConstantTable(value)) {
      if (isArray) {
        inputs.push_back(value);
        widestBits = std::max(widestBits, storageBits(value.getType()));
        narrowestBits = std::min(narrowestBits, storageBits(value.getType()));
      }
      continue;
    }
    if (!op)
      continue;
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    if (structured && structured.getNumReductionLoops() != 0 && isArray)
      reductions.insert(value);
    if (!counted.insert(op).second)
      continue;
    cost += costOf(op);
    op->walk([&](Operation *nested) {
      // What lies in the padding must not decide a trip count.
      isPointwise &= !isa<LoopLikeOpInterface>(nested);
    });
    if (!spirv_ext::isPointwise(op)) {
      isPointwise = false;
      for (Value tensor :
           llvm::concat<Value>(op->getOperands(), op->getResults()))
        if (Shape shape = shapes.of(tensor); shape.size() > 1)
          innerSizes.insert(shape.back());
    }
    for (Value used : valuesUsedBy(op, /*includeOperands=*/true))
      reached.insert(used);
  }
}

Cone coneOf(KernelContext &context, ValueRange roots) {
  return Cone(roots, context.shapes,
              [&](Value value) { return context.buffers.contains(value); });
}

/// Splits a product into its constant factor and the others.
static int64_t factorize(AffineExpr size,
                         SmallVectorImpl<const void *> &others) {
  if (auto number = dyn_cast<AffineConstantExpr>(size))
    return number.getValue();
  if (size.getKind() != AffineExprKind::Mul) {
    others.push_back(size.getAsOpaquePointer());
    return 1;
  }
  auto product = cast<AffineBinaryOpExpr>(size);
  return factorize(product.getLHS(), others) *
         factorize(product.getRHS(), others);
}

int64_t countRatio(const Shapes &shapes, Value a, Value b) {
  SmallVector<const void *> restOfA, restOfB;
  int64_t x = factorize(shapes.product(shapes.of(a)), restOfA);
  int64_t y = factorize(shapes.product(shapes.of(b)), restOfB);
  llvm::sort(restOfA);
  llvm::sort(restOfB);
  return restOfA == restOfB && x > 0 && y > 0 && x % y == 0 ? x / y : 0;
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
  auto type = VectorType::get(lanes.size(), lanes.front().getType());
  vector::StoreOp::create(e, vector::FromElementsOp::create(e, type, lanes),
                          buffer, indexer.toIndexType(first));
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
