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

  static View contiguous(Int buffer, ArrayRef<Int> sizes, Int offset = 0);
};

/// Replaces every memref of a kernel by integer arithmetic on views, and every
/// access by one to `Memory`.
class ViewLowering final : public Splitter {
public:
  ViewLowering(gpu::GPUFuncOp kernel, const Target &target)
      : Splitter(kernel), memory(e, target) {}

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

  void trace(Value root, size_t number);
  Int toInt(OpFoldResult index);
  SmallVector<Int> toInts(ArrayRef<OpFoldResult> indices);
  std::optional<View> derive(Operation *op);
  LogicalResult query(Operation *op);
  LogicalResult access(Operation *op);
  LogicalResult atomic(Operation *op, Value memref, ValueRange indices);
  /// Runs `use` on the buffer of `memref`, with the index of a scalar element.
  Values locate(Operation *op, Value memref, ValueRange indices,
                function_ref<Values(Buffer &, Int)> use);

  DenseMap<Value, View> views;
  /// The buffers that each memref may be a view of, in ascending order.
  DenseMap<Value, SmallVector<size_t>> origins;
};

} // namespace mlir::spirv_ext

#endif
