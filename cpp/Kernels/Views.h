#ifndef SPIRV_EXT_KERNELS_VIEWS_H
#define SPIRV_EXT_KERNELS_VIEWS_H

#include "Emit/Splitter.h"
#include "Kernels/Memory.h"

namespace mlir::spirv_ext {

/// A memref, in units of its elements.
struct View {
  /// The buffer's place in `Memory::buffers`, which control flow may decide.
  Int buffer;
  Int offset;
  SmallVector<Int> sizes, strides;
  /// The byte of the buffer that `offset` counts from, which `memref.view`
  /// moves.
  Int base = 0;

  static View contiguous(Int buffer, ArrayRef<Int> sizes, Int base = 0);
};

/// Replaces every memref of a kernel by integer arithmetic on views, and every
/// access by one to `Memory`.
class ViewLowering final : public Splitter {
public:
  ViewLowering(gpu::GPUFuncOp kernel, const Target &target);

  Emitter &emitter() { return e; }
  /// Makes `memref` a whole new buffer. `dynamicSizes` are i32.
  LogicalResult addBuffer(Value memref, Buffer buffer,
                          ArrayRef<Int> dynamicSizes = {});

  Memory memory;

private:
  std::optional<SmallVector<Type>> partTypes(Type type) override;
  Values partsOf(Value value) override;
  void setParts(Value value, ValueRange parts) override;
  LogicalResult rewrite(Operation *op) override;

  void allocate(Value memref);
  Int toInt(OpFoldResult index);
  SmallVector<Int> toInts(ArrayRef<OpFoldResult> indices);
  std::optional<View> derive(Operation *op);
  LogicalResult query(Operation *op);
  LogicalResult access(Operation *op);
  LogicalResult pointTo(PointerOp op);
  LogicalResult atomic(Operation *op, Value memref, ValueRange indices);
  /// Runs `use` on the buffer of `memref`, with the index of a scalar element;
  /// or `useBytes` with that of a byte, if the element is not aligned.
  Values locate(Operation *op, Value memref, ValueRange indices,
                function_ref<Values(Buffer &, Int)> use,
                function_ref<Values(Buffer &, Int)> useBytes = nullptr);
  Values inBuffer(Value memref, function_ref<Values(Buffer &)> use);

  const Target &target;
  DenseMap<Value, View> views;
  /// The buffers that each memref may be a view of, in ascending order.
  DenseMap<Value, SmallVector<size_t>> origins;
  /// The memrefs that may come from a `memref.view`.
  DenseSet<Value> shifted;
  /// For an allocation, the arguments of the loops around it in which its
  /// earlier instances may live on.
  DenseMap<Value, SmallVector<Value>> holders;
};

} // namespace mlir::spirv_ext

#endif
