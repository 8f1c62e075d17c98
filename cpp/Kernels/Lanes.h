// Vectors as lists of scalars, while they are unrolled.

#ifndef SPIRV_EXT_KERNELS_LANES_H
#define SPIRV_EXT_KERNELS_LANES_H

#include "Emit/Emitter.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace mlir::spirv_ext {

using Point = SmallVector<int64_t>;

/// Visits the points of `shape` in row-major order.
inline void forEachPoint(ArrayRef<int64_t> shape,
                         function_ref<void(const Point &)> visit) {
  Point strides = computeStrides(shape);
  for (int64_t lane = 0, n = ShapedType::getNumElements(shape); lane < n;
       ++lane)
    visit(delinearize(lane, strides));
}

inline ArrayRef<int64_t> vectorShape(Value value) {
  auto type = dyn_cast<VectorType>(value.getType());
  return type ? type.getShape() : ArrayRef<int64_t>();
}

inline int64_t laneAt(Value vector, ArrayRef<int64_t> point) {
  return linearize(point, computeStrides(vectorShape(vector)));
}

/// The scalars that stand for each vector. A scalar counts as one lane.
class Lanes {
public:
  Values of(Value value) const {
    return isa<VectorType>(value.getType()) ? lanes.at(value) : Values{value};
  }

  Value at(Value value, ArrayRef<int64_t> point) const {
    return isa<VectorType>(value.getType())
               ? lanes.at(value)[laneAt(value, point)]
               : value;
  }

  void set(Value value, ValueRange scalars) {
    count += scalars.size();
    if (isa<VectorType>(value.getType()))
      lanes[value] = scalars;
    else
      value.replaceAllUsesWith(scalars.front());
  }

  int64_t total() const { return count; }

private:
  DenseMap<Value, Values> lanes;
  int64_t count = 0;
};

/// Emits `op` as scalar and contiguous accesses, if it moves a vector to or
/// from memory.
LogicalResult unrollMemoryAccess(Emitter &emitter, Lanes &lanes, Operation *op);

} // namespace mlir::spirv_ext

#endif
