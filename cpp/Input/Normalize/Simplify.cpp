#include "Input/Normalize/Simplify.h"
#include "Shapes/Traits.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::spirv_ext {

Value knownElement(ImplicitLocOpBuilder &b, Value tensor, int64_t number) {
  tensor = skipReshapes(tensor);
  auto type = cast<ShapedType>(tensor.getType());
  if (!type.hasStaticShape() || number >= type.getNumElements())
    return nullptr;
  if (auto listed = tensor.getDefiningOp<tensor::FromElementsOp>())
    return listed.getElements()[number];
  if (DenseIntElementsAttr known; matchPattern(tensor, m_Constant(&known)))
    return arith::ConstantOp::create(b, known.getValues<IntegerAttr>()[number]);
  return nullptr;
}

static Value foldExtract(ImplicitLocOpBuilder &b, tensor::ExtractOp op) {
  int64_t number = 0;
  for (auto [index, size] :
       llvm::zip_equal(op.getIndices(), op.getTensor().getType().getShape())) {
    std::optional<int64_t> known = getConstantIntValue(index);
    if (!known || *known < 0 || *known >= size)
      return nullptr;
    number = number * size + *known;
  }
  return knownElement(b, op.getTensor(), number);
}

/// Whether `value` is an integer that means the same whatever the width of
/// `index`.
static bool isPlainInteger(Attribute value) {
  auto integer = dyn_cast_if_present<IntegerAttr>(value);
  return integer &&
         (!integer.getType().isIndex() || integer.getValue().isIntN(31));
}

static Value foldInteger(ImplicitLocOpBuilder &b, Operation *op) {
  SmallVector<Attribute> operands;
  for (Value operand : op->getOperands())
    if (!matchPattern(operand, m_Constant(&operands.emplace_back())) ||
        !isPlainInteger(operands.back()))
      return nullptr;
  SmallVector<OpFoldResult> results;
  if (failed(op->fold(operands, results)) || results.empty())
    return nullptr;
  if (auto same = dyn_cast<Value>(results[0]))
    return same;
  auto value = cast<Attribute>(results[0]);
  return isPlainInteger(value)
             ? arith::ConstantOp::create(b, cast<TypedAttr>(value))
             : Value();
}

static Value fold(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  if (auto extract = dyn_cast<tensor::ExtractOp>(op))
    return foldExtract(b, extract);
  // A whole tensor as a slice would be copied into a result.
  if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op);
      slice && slice.getType() == slice.getSourceType() &&
      slice.getType().hasStaticShape() &&
      llvm::all_of(slice.getMixedOffsets(), isZeroInteger) &&
      llvm::all_of(slice.getMixedStrides(), isOneInteger))
    return slice.getSource();
  if (isa_and_present<arith::ArithDialect>(op->getDialect()) &&
      op->getNumOperands() != 0 && op->getNumResults() == 1 &&
      op->getResult(0).getType().isIntOrIndex())
    return foldInteger(b, op);
  return nullptr;
}

/// Backward, so that one pass takes whole chains.
static void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    auto assertion = dyn_cast<cf::AssertOp>(op);
    if (isOpTriviallyDead(&op) ||
        (assertion && matchPattern(assertion.getArg(), m_One()))) {
      op.erase();
      continue;
    }
    for (Region &region : op.getRegions())
      llvm::for_each(region, eraseDeadOps);
  }
}

/// PyTorch's softmax also finds where each maximum lies, and does not use that.
static void eraseUnusedResults(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.walk([&](linalg::GenericOp op) {
    if (op.getNumReductionLoops() != 0 && !op->use_empty() &&
        llvm::any_of(op.getResults(), std::mem_fn(&Value::use_empty)))
      ops.push_back(op);
  });
  if (ops.empty())
    return;
  RewritePatternSet patterns(function.getContext());
  linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
  (void)applyOpPatternsGreedily(
      ops, std::move(patterns),
      GreedyRewriteConfig().enableFolding(false).setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
  eraseDeadOps(function.front());
}

void simplify(func::FuncOp function) {
  function.walk([](Operation *op) {
    if (Value folded = fold(op)) {
      op->getResult(0).replaceAllUsesWith(folded);
      op->erase();
    }
  });
  eraseDeadOps(function.front());
  eraseUnusedResults(function);
  IRRewriter rewriter(function.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
}

} // namespace mlir::spirv_ext
