#ifndef SPIRV_EXT_SUPPORT_HOLDS_H
#define SPIRV_EXT_SUPPORT_HOLDS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Whether `test` is true of `root` or of an op in it.
inline bool holds(Operation *root, function_ref<bool(Operation *)> test) {
  return root
      ->walk([&](Operation *op) { return WalkResult(failure(test(op))); })
      .wasInterrupted();
}

template <typename... Ops>
bool holds(Operation *root) {
  return holds(root, llvm::IsaPred<Ops...>);
}

} // namespace mlir::spirv_ext

#endif
