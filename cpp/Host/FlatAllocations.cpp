#include "Host/FlatAllocations.h"

#include "Host/Buffers.h"

namespace mlir::spirv_ext {

void stateBounds(Operation *root) {
  SmallVector<std::pair<OpOperand *, int64_t>> bounded;
  root->walk([&](Operation *op) {
    if (isAllocation(op))
      for (OpOperand &size : op->getOpOperands())
        if (std::optional<int64_t> bound = boundOf(size.get()))
          bounded.push_back({&size, *bound});
  });
  for (auto [size, bound] : bounded) {
    ImplicitLocOpBuilder b(size->getOwner()->getLoc(), size->getOwner());
    size->set(affine::AffineMinOp::create(
        b,
        AffineMap::get(1, 0,
                       {b.getAffineDimExpr(0), b.getAffineConstantExpr(bound)},
                       b.getContext()),
        size->get()));
  }
}

/// A flat allocation, and a view of it that has the type of `memref`.
static FailureOr<Value> allocateFlat(TensorBuilder &b, Value memref,
                                     ValueRange dynamicSizes, Attribute space) {
  auto type = cast<MemRefType>(memref.getType());
  SmallVector<int64_t> stated;
  int64_t offset;
  if (failed(type.getStridesAndOffset(stated, offset)))
    return emitError(memref.getLoc(),
                     "workgroup and private memory need a strided layout");
  offset = std::max<int64_t>(offset, 0);
  Indices sizes(type.getRank(), 0), strides = sizes;
  Int stride = 1;
  double mostStride = 1, end = offset + 1;
  auto nextSize = dynamicSizes.end();
  for (int64_t dim : llvm::reverse(llvm::seq(type.getRank()))) {
    sizes[dim] =
        type.isDynamicDim(dim) ? Int(b, *--nextSize) : type.getDimSize(dim);
    std::optional<int64_t> bound =
        sizes[dim].value ? boundOf(sizes[dim].value) : sizes[dim].literal;
    if (ShapedType::isStatic(stated[dim]))
      stride = stated[dim], mostStride = stated[dim];
    else if (!stride.value)
      stride = {b, b.valueOf(stride)};
    if (!bound || mostStride < 0)
      return emitError(memref.getLoc(),
                       "workgroup and private memory need sizes that have a "
                       "constant bound, as "
                       "'affine.min' gives, and no negative stride");
    strides[dim] = stride;
    end += mostStride * std::max<int64_t>(*bound - 1, 0);
    stride = stride * sizes[dim], mostStride *= std::max<int64_t>(*bound, 1);
  }
  // A later stage refuses what is too large.
  auto flat = MemRefType::get(std::min(end, 0x1p30), type.getElementType(),
                              AffineMap(), space);
  bool isOffsetStated = ShapedType::isStatic(type.getStridesAndOffset().second);
  Value view = memref::ReinterpretCastOp::create(
      b, inSpace(type, space), memref::AllocOp::create(b, flat),
      isOffsetStated ? OpFoldResult(b.getIndexAttr(offset)) : b.valueOf(offset),
      b.mixed(sizes), b.mixed(strides));
  return castMemRef(b, view, type);
}

LogicalResult flattenAllocations(gpu::GPUFuncOp kernel) {
  stateBounds(kernel);
  auto isFlat = [](Value memref) {
    auto type = cast<MemRefType>(memref.getType());
    return type.hasStaticShape() && type.getLayout().isIdentity();
  };
  SmallVector<Value> memrefs(
      kernel.front().getArguments().drop_front(kernel.getNumArguments()));
  kernel.walk([&](Operation *op) {
    if (isAllocation(op))
      memrefs.push_back(op->getResult(0));
  });
  for (Value memref : llvm::make_filter_range(memrefs, std::not_fn(isFlat))) {
    Operation *op = memref.getDefiningOp();
    auto type = cast<MemRefType>(memref.getType());
    bool isShared =
        llvm::is_contained(kernel.getWorkgroupAttributions(), memref);
    TensorBuilder b(op ? op : &kernel.front().front());
    if (!op && !type.hasStaticShape())
      return emitError(memref.getLoc(), "an attribution needs a static shape");
    FailureOr<Value> view = allocateFlat(
        b, memref,
        op ? op->getOperands().take_front(type.getNumDynamicDims())
           : ValueRange(),
        isShared ? workgroupSpace(b.getContext()) : type.getMemorySpace());
    if (failed(view))
      return failure();
    memref.replaceAllUsesWith(*view);
    // An attribution stays, with nothing in it.
    if (op)
      b.replace(op, *view);
    else
      memref.setType(MemRefType::get(0, type.getElementType(), AffineMap(),
                                     type.getMemorySpace()));
  }
  return success();
}

} // namespace mlir::spirv_ext
