#include "Codegen/Schedule.h"
#include "Input/Normalize/Workgroups.h"

namespace mlir::spirv_ext {

/// Writes one element of the source of `op`.
static void insertElement(KernelContext &context, Indexer &indexer,
                          tensor::InsertSliceOp op, Index position,
                          Value buffer) {
  Evaluator evaluator(context, indexer);
  Value element = evaluator.evaluate(Element{op.getSource(), position}).front();
  Index target = evaluator.placeInWhole(
      op, op.getDroppedDims(),
      indexer.delinearize(position, shapeOf(op.getSource())), shapeOf(op));
  memref::StoreOp::create(context.e, element, buffer,
                          indexer.toIndexType(target));
}

Launch emitUpdate(KernelContext &context, Indexer &outer,
                  ArrayRef<Output> outputs) {
  Emitter &e = context.e;
  Operation *op = outputs.front().value.getDefiningOp();
  auto update = dyn_cast<UpdateOp>(op);
  AffineExpr count = update ? sizeOf(update.getLanes(), e.getContext())
                            : countOf(op->getOperand(0));
  auto runLane = [&](Int lane) {
    Indexer indexer = outer;
    Value buffer = outputs.front().buffer;
    if (auto slice = dyn_cast<tensor::InsertSliceOp>(op))
      return insertElement(context, indexer, slice, lane.value, buffer);
    Evaluator evaluator(context, indexer);
    SetVector<Value> used = valuesUsedBy(op, /*includeOperands=*/!update);
    used.remove_if(isTensor);
    IRMapping mapping;
    for (Value scalar : used)
      mapping.map(scalar, evaluator.evaluate(Element{scalar, 0}).front());
    if (auto insert = dyn_cast<tensor::InsertOp>(op)) {
      Int position = evaluator.positionOf(insert, insert.getIndices(), mapping);
      memref::StoreOp::create(e, mapping.lookup(insert.getScalar()), buffer,
                              fromBits(e, position, e.getIndexType()));
      return;
    }
    Block &body = *update.getBody();
    mapping.map(body.getArgument(0), fromBits(e, lane, e.getIndexType()));
    for (auto [argument, output] :
         llvm::zip_equal(body.getArguments().drop_front(), outputs))
      mapping.map(argument, output.buffer);
    for (Operation &step : body)
      evaluator.cloneAsScalar(&step, mapping, {});
  };
  if (auto threads = op->getAttrOfType<IntegerAttr>(kThreadsNote)) {
    runLane(workgroupNumber(e));
    return {int32_t(threads.getInt()), count};
  }
  int32_t threads =
      count == 1 ? 1 : threadsFor(context.target, update ? 64 : 256);
  Int lane = workgroupNumber(e) * threads + threadNumber(e);
  when(unsignedLess(lane, outer.toInt(outer.evaluate(count))),
       [&] { runLane(lane); });
  return {threads, count.ceilDiv(threads)};
}

} // namespace mlir::spirv_ext
