#include "Emit/Splitter.h"

namespace mlir::spirv_ext {

LogicalResult Splitter::run() {
  if (failed(visit(function->getRegion(0).front())))
    return failure();
  for (Operation *op : retired)
    op->dropAllReferences();
  for (Operation *op : retired)
    op->erase();
  for (auto [block, count] : retiredArguments)
    block->eraseArguments(0, count);
  return success();
}

bool Splitter::touchesSplitType(Operation *op) {
  auto isSplit = [&](Type type) { return partTypes(type).has_value(); };
  return llvm::any_of(op->getOperandTypes(), isSplit) ||
         llvm::any_of(op->getResultTypes(), isSplit);
}

LogicalResult Splitter::visit(Block &block) {
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
    e.moveBefore(op);
    e.dropShape();
    if (!isa<scf::ForOp, scf::IfOp, scf::WhileOp, scf::YieldOp,
             scf::ConditionOp>(op)) {
      WalkResult body = op->walk([&](Operation *nested) -> WalkResult {
        if (nested == op || !touchesSplitType(nested) ||
            !isa<memref::GenericAtomicRMWOp, gpu::AllReduceOp>(op))
          return success();
        return nested->emitOpError()
               << "must work on scalars inside '" << op->getName() << "'";
      });
      if (body.wasInterrupted() || failed(rewrite(op)))
        return failure();
      continue;
    }
    if (touchesSplitType(op))
      op = splitControlFlow(op);
    for (Region &region : op->getRegions())
      for (Block &nested : region)
        if (failed(visit(nested)))
          return failure();
  }
  return success();
}

SmallVector<Type> Splitter::flatten(TypeRange types) {
  SmallVector<Type> flat;
  for (Type type : types)
    llvm::append_range(flat, partTypes(type).value_or(SmallVector{type}));
  return flat;
}

void Splitter::bind(ValueRange wholes, ValueRange parts) {
  for (Value whole : wholes) {
    std::optional<SmallVector<Type>> types = partTypes(whole.getType());
    size_t count = types ? types->size() : 1;
    if (types)
      setParts(whole, parts.take_front(count));
    else
      whole.replaceAllUsesWith(parts.front());
    parts = parts.drop_front(count);
  }
}

Operation *Splitter::splitControlFlow(Operation *op) {
  OperationState state(op->getLoc(), op->getName());
  for (Value operand : op->getOperands())
    state.addOperands(partTypes(operand.getType()) ? partsOf(operand)
                                                   : Values{operand});
  state.addTypes(flatten(op->getResultTypes()));
  state.addAttributes(op->getAttrs());
  for (Region &region : op->getRegions()) {
    for (Block &block : region) {
      SmallVector<Value> wholes(block.getArguments());
      for (Type type : flatten(ValueRange(wholes)))
        block.addArgument(type, op->getLoc());
      bind(wholes, block.getArguments().drop_front(wholes.size()));
      retiredArguments.push_back({&block, wholes.size()});
    }
    state.addRegion()->takeBody(region);
  }
  // Not through `e`, which would erase the op if it is unused.
  Operation *split = OpBuilder(op).create(state);
  bind(op->getResults(), split->getResults());
  retire(op);
  return split;
}

} // namespace mlir::spirv_ext
