#include "Dispatch/Reads.h"

#include "Analysis/Contraction.h"
#include "Analysis/Reductions.h"

namespace mlir::spirv_ext {

/// For a loop in the body of an op.
constexpr double kGuessedTrips = 16;
/// The results that share each element that a tile loads.
constexpr double kTileReuse = 64;

bool isSizeOperand(OpOperand &operand, Shapes &shapes) {
  Operation *op = operand.getOwner();
  if (isTensor(operand.get()))
    return false;
  if (isa<OffsetSizeAndStrideOpInterface>(op))
    return bool(shapes.sizeOf(operand.get()));
  return isa<tensor::EmptyOp, tensor::GenerateOp, tensor::ExpandShapeOp,
             UpdateOp>(op) ||
         (isa<tensor::SplatOp>(op) && operand.getOperandNumber() != 0);
}

/// The loops that index a tensor, but for those of one trip. Null stands for
/// any other index.
static Shape significantLoops(AffineMap map, ArrayRef<AffineExpr> shape) {
  Shape indices;
  for (auto [index, size] : llvm::zip_equal(map.getResults(), shape))
    if (size != 1)
      indices.push_back(isa<AffineDimExpr>(index) ? index : nullptr);
  return indices;
}

static void describeLinalgRead(Read &read, OpOperand &operand, OpResult result,
                               const Shapes &shapes) {
  auto op = cast<linalg::LinalgOp>(result.getOwner());
  Shape loops = shapes.loopsOf(op), shared;
  AffineMap map = op.getMatchingIndexingMap(&operand);
  Shape from = significantLoops(map, shapes.of(read.value));
  Shape to = significantLoops(op.getIndexingMapMatchingResult(result),
                              shapes.of(result));
  for (auto [a, b] : llvm::zip(from, to)) {
    if (!a || a != b)
      break;
    shared.push_back(loops[cast<AffineDimExpr>(a).getPosition()]);
  }
  read.rows = SizeProduct(shared);
  bool isStepped = isReduction(op) && !op.isDpsInit(&operand);
  read.position = from == to && !isStepped ? nullptr : map.getAsOpaquePointer();
}

static void describeAttentionRead(Read &read, OpOperand &operand,
                                  OpResult result, const Shapes &shapes) {
  auto op = cast<AttentionOp>(result.getOwner());
  double scores = SizeProduct(shapes.of(op.getLogSums())).estimate() *
                  SizeProduct(shapes.of(op.getKey()).end()[-2]).estimate();
  read.elements =
      scores / std::max(SizeProduct(shapes.of(result)).estimate(), 1.0);
  // A mask or a bias is read once for each score, and the others in tiles.
  if (operand.getOperandNumber() > op.getValueMutable().getOperandNumber())
    return;
  read.elements *=
      SizeProduct(shapes.of(read.value).back()).estimate() / kTileReuse;
  read.isInReduction = read.isInLoop = read.isInTile = true;
}

SmallVector<Read> readsOf(OpResult result, Shapes &shapes) {
  Operation *op = result.getOwner();
  auto structured = dyn_cast<linalg::LinalgOp>(op);
  SmallVector<Read> reads;
  for (OpOperand *operand : outerOperands(op)) {
    Operation *user = operand->getOwner();
    // In a loop or a branch, a linalg op is given all its operands.
    bool isUnread =
        user == op ? !needsElements(*operand) || isSizeOperand(*operand, shapes)
                   : isa<tensor::DimOp>(user);
    if (isUnread)
      continue;
    Read &read = reads.emplace_back(Read{operand->get(), operand});
    if (!isTensor(read.value))
      continue;
    if (isa<tensor::ExtractOp>(user)) {
      read.isIndexed = true;
      for (Operation *around = user; around != op;)
        if (isa<LoopLikeOpInterface>(around = around->getParentOp()))
          read.elements = kGuessedTrips, read.isInReduction = true;
    } else if (isa<AttentionOp>(op)) {
      describeAttentionRead(read, *operand, result, shapes);
    } else if (structured) {
      describeLinalgRead(read, *operand, result, shapes);
    } else if (isTensor(result) && !isa<tensor::ExtractSliceOp>(op) &&
               !(isa<tensor::InsertSliceOp>(op) &&
                 operand->getOperandNumber() == 0)) {
      read.position = nullptr;
    }
    if (!read.position)
      read.rows = SizeProduct(shapes.of(result));
    if (isReduction(op) && !(user == op && structured.isDpsInit(operand))) {
      Shape loops = shapes.loopsOf(structured);
      double steps = likelySteps(structured, loops);
      read.isInTile = op->hasAttr(kTiledNote);
      read.elements *= read.isInTile ? steps / kTileReuse : steps;
      read.isInReduction = true;
      read.isInLoop = isLongReduction(structured, loops);
      read.copies = read.isInLoop ? 1 : steps;
    }
  }
  return reads;
}

} // namespace mlir::spirv_ext
