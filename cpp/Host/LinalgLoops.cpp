#include "Analysis/Reductions.h"
#include "Host/Spread.h"
#include "Support/Limits.h"

namespace mlir::spirv_ext {

bool hasOwnResults(linalg::LinalgOp op) {
  SmallVector<unsigned> parallel;
  op.getParallelDims(parallel);
  return op.hasPureBufferSemantics() && op.getNumDpsInits() != 0 &&
         !holds(op,
                [&](Operation *nested) {
                  return nested != op && touchesMemRefs(nested);
                }) &&
         llvm::all_of(op.getDpsInitsMutable(), [&](OpOperand &init) {
           AffineMap map = op.getMatchingIndexingMap(&init);
           return map.isProjectedPermutation(/*allowZeroInResults=*/true) &&
                  llvm::all_of(llvm::seq(op.getNumLoops()), [&](unsigned loop) {
                    return map.isFunctionOfDim(loop) ==
                           llvm::is_contained(parallel, loop);
                  });
         });
}

namespace {
class LinalgLoops {
public:
  LinalgLoops(TensorBuilder &b, linalg::LinalgOp op)
      : b(b), op(op), point(op.getNumLoops()) {
    for (auto [loop, range] :
         llvm::enumerate(op.createLoopRanges(b, b.getLoc()))) {
      bool isStep =
          op.getIteratorTypesArray()[loop] == utils::IteratorType::reduction;
      loops[isStep].push_back(loop);
      counts[isStep].push_back(b.indexOf(range.size));
    }
  }

  void emit(Int first, int64_t stride, bool sumsInTree) {
    Int steps = product(counts[1]);
    stridedLoop(
        b, first, product(counts[0]), stride, {}, [&](Int result, ValueRange) {
          moveTo(/*isStep=*/false, result);
          moveTo(/*isStep=*/true, 0);
          Values totals;
          for (OpOperand &init : op.getDpsInitsMutable())
            totals.push_back(load(init));
          int64_t span = kBlockTerms;
          while (span < (steps.value ? kMaxElements : steps.literal))
            span *= kGroupSize;
          totals = sumsInTree && followsTree(op)
                       ? takeNode(0, steps, span, totals)
                       : takeSteps(0, steps, totals);
          for (auto [init, total] :
               llvm::zip_equal(op.getDpsInitsMutable(), totals))
            memref::StoreOp::create(b, total, init.get(), indicesOf(init));
          return Values();
        });
  }

private:
  void moveTo(bool isStep, Int number) {
    Indices indices = number.is(0) ? Indices(counts[isStep].size(), 0)
                                   : unflatten(number, counts[isStep]);
    for (auto [loop, index] : llvm::zip_equal(loops[isStep], indices))
      point[loop] = b.valueOf(index);
  }

  Values indicesOf(OpOperand &operand) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    return llvm::map_to_vector<4>(
        llvm::seq(map.getNumResults()), [&](unsigned dim) -> Value {
          return affine::AffineApplyOp::create(b, map.getSubMap(dim), point);
        });
  }

  Value load(OpOperand &operand) {
    return isMemRef(operand.get())
               ? memref::LoadOp::create(b, operand.get(), indicesOf(operand))
               : operand.get();
  }

  Values takeSteps(Int first, Int end, ValueRange start) {
    return b.loop(first, end, start, [&](Int step, ValueRange totals) {
      moveTo(/*isStep=*/true, step);
      IRMapping mapping;
      for (OpOperand *operand : op.getOpOperandsMatchingBBargs())
        mapping.map(
            op.getMatchingBlockArgument(operand),
            op.isDpsInit(operand)
                ? totals[operand->getOperandNumber() - op.getNumDpsInputs()]
                : load(*operand));
      Block &body = *op.getBlock();
      for (Operation &each : body.without_terminator())
        b.clone(each, mapping);
      body.walk([&](linalg::IndexOp index) {
        mapping.lookup(index.getResult())
            .replaceAllUsesWith(point[index.getDim()]);
      });
      return llvm::map_to_vector<4>(
          body.getTerminator()->getOperands(), [&](Value value) {
            auto index = value.getDefiningOp<linalg::IndexOp>();
            return index ? point[index.getDim()]
                         : mapping.lookupOrDefault(value);
          });
    });
  }

  /// A node of the tree stands for `span` steps, and its first child begins
  /// with `start`. So the sum of the children begins with that child.
  Values takeNode(Int first, Int end, int64_t span, ValueRange start) {
    if (span == kBlockTerms)
      return takeSteps(first, end, start);
    int64_t child = span / kGroupSize;
    return stridedLoop(
        b, first, end, child, start, [&](Int next, ValueRange before) {
          Bool isFirst = next == first;
          Values begin;
          for (auto [number, value] : llvm::enumerate(start)) {
            Value identity = Accumulation::of(op, number)->identity(b);
            begin.push_back(identity ? b.choose(isFirst, value, identity)
                                     : value);
          }
          Values sums =
              takeNode(next, next + min(end - next, child), child, begin);
          for (auto [number, sum] : llvm::enumerate(sums))
            sum = b.choose(
                isFirst, sum,
                Accumulation::of(op, number)->combine(b, before[number], sum));
          return sums;
        });
  }

  TensorBuilder &b;
  linalg::LinalgOp op;
  /// The parallel loops, and the reduction loops.
  std::array<SmallVector<unsigned>, 2> loops;
  std::array<Indices, 2> counts;
  Values point;
};
} // namespace

void emitLinalgLoops(TensorBuilder &b, linalg::LinalgOp op, Int first,
                     int64_t stride, bool sumsInTree) {
  LinalgLoops(b, op).emit(first, stride, sumsInTree);
}

} // namespace mlir::spirv_ext
