// Puts the work of a block at a builder's insertion point. Both functions leave
// out the block's last op, and return what that yields.

#ifndef SPIRV_EXT_EMIT_BLOCKS_H
#define SPIRV_EXT_EMIT_BLOCKS_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Copies the ops. `mapping` learns the copy of each op and value.
inline SmallVector<Value> cloneBlock(OpBuilder &builder, Block &block,
                                     ValueRange arguments, IRMapping &mapping) {
  mapping.map(block.getArguments(), arguments);
  for (Operation &op : llvm::drop_end(block))
    builder.clone(op, mapping);
  return llvm::map_to_vector(block.back().getOperands(), [&](Value value) {
    return mapping.lookupOrDefault(value);
  });
}

inline SmallVector<Value> cloneBlock(OpBuilder &builder, Block &block,
                                     ValueRange arguments) {
  IRMapping mapping;
  return cloneBlock(builder, block, arguments, mapping);
}

/// Moves the ops.
inline SmallVector<Value> spliceBlock(OpBuilder &builder, Block &block,
                                      ValueRange arguments = {}) {
  for (auto [old, given] : llvm::zip_equal(block.getArguments(), arguments))
    old.replaceAllUsesWith(given);
  builder.getInsertionBlock()->getOperations().splice(
      builder.getInsertionPoint(), block.getOperations(), block.begin(),
      std::prev(block.end()));
  return block.back().getOperands();
}

} // namespace mlir::spirv_ext

#endif
