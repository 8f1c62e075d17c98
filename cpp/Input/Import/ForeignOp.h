// An op of tm_tensor or iree_linalg_ext, which nothing has verified.

#ifndef SPIRV_EXT_INPUT_IMPORT_FOREIGNOP_H
#define SPIRV_EXT_INPUT_IMPORT_FOREIGNOP_H

#include "Input/Normalize/TensorBuilder.h"

namespace mlir::spirv_ext {

struct ForeignOp {
  explicit ForeignOp(Operation *op) : op(op), b(op) {}

  bool isFromTorch() const {
    return op->getName().getDialectNamespace() == "tm_tensor";
  }
  LogicalResult needs(const Twine &what) {
    return op->emitOpError() << "needs " << what;
  }

  template <typename T>
  T setting(StringRef name) {
    if (op->getPropertiesStorageSize() != 0)
      if (auto properties = dyn_cast_if_present<DictionaryAttr>(
              op->getPropertiesAsAttribute()))
        if (T value = properties.getAs<T>(name))
          return value;
    return op->getAttrOfType<T>(name);
  }

  /// Null after an error.
  Block *body(TypeRange arguments, Type result);

  Operation *op;
  TensorBuilder b;
  /// There is a result for each of `outs`, which are tensors.
  ValueRange ins, outs;
};

FailureOr<Values> lowerForeignAttention(ForeignOp &foreign);

} // namespace mlir::spirv_ext

#endif
