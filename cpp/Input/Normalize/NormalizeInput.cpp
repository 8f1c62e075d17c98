#include "Dialect/Dialect.h"
#include "Input/Normalize/Normalize.h"
#include "Input/Normalize/Simplify.h"
#include "Input/Verify.h"
#include "Support/Passes.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_NORMALIZEINPUT
#include "Support/Passes.h.inc"

/// A loop is parallel if the outputs run along it, whatever it is declared as.
/// torch-mlir's reductions that keep a dimension declare either.
static void deriveIterators(linalg::GenericOp op) {
  if (op.getNumResults() == 0)
    return;
  SmallVector<Attribute> iterators = llvm::to_vector(op.getIteratorTypes());
  for (auto [loop, iterator] : llvm::enumerate(iterators)) {
    auto runsAlong = [&, loop = loop](OpOperand &output) {
      return op.getMatchingIndexingMap(&output).isFunctionOfDim(loop);
    };
    auto isIndexedBy = [&, loop = loop](OpOperand &output) {
      return llvm::is_contained(op.getMatchingIndexingMap(&output).getResults(),
                                getAffineDimExpr(loop, op.getContext()));
    };
    if (llvm::none_of(op.getDpsInitsMutable(), runsAlong))
      iterator = linalg::IteratorTypeAttr::get(op.getContext(),
                                               utils::IteratorType::reduction);
    else if (llvm::all_of(op.getDpsInitsMutable(), isIndexedBy))
      iterator = linalg::IteratorTypeAttr::get(op.getContext(),
                                               utils::IteratorType::parallel);
  }
  op.setIteratorTypesAttr(ArrayAttr::get(op.getContext(), iterators));
}

/// Front ends check an i64 after they cast it to `index`, which has 32 bits
/// here: 2^32 + 1 would pass for 1. This compares what was cast.
static void compareBeforeCasts(arith::CmpIOp op) {
  auto wideSource = [](Value index) -> Value {
    auto cast = index.getDefiningOp<arith::IndexCastOp>();
    return cast && cast.getIn().getType().isInteger(64) ? cast.getIn()
                                                        : Value();
  };
  if (llvm::none_of(op->getOperands(), wideSource))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  for (OpOperand &operand : op->getOpOperands()) {
    Value source = wideSource(operand.get());
    operand.set(
        source ? source
               : arith::IndexCastOp::create(b, b.getI64Type(), operand.get()));
  }
}

static void widenAssertions(func::FuncOp function) {
  llvm::SetVector<Operation *> conditions;
  function.walk([&](cf::AssertOp op) { conditions.insert(op); });
  for (size_t next = 0; next < conditions.size(); ++next) {
    Operation *op = conditions[next];
    if (auto comparison = dyn_cast<arith::CmpIOp>(op))
      compareBeforeCasts(comparison);
    else if (isa<cf::AssertOp, arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op))
      for (Value operand : op->getOperands())
        if (Operation *source = operand.getDefiningOp())
          conditions.insert(source);
  }
}

static void hoistTensorConstants(func::FuncOp function) {
  function.walk([&](arith::ConstantOp op) {
    if (op->getParentOp() != function && isa<TensorType>(op.getType()))
      op->moveBefore(&function.front().front());
  });
}

static LogicalResult normalize(FunctionOpInterface any, SumOptions sums) {
  dropSigns(any);
  auto function = dyn_cast<func::FuncOp>(*any);
  if (!function)
    return expandComplex(any);
  if (failed(lowerForeignOps(function, sums)))
    return failure();
  function.walk(deriveIterators);
  if (failed(expandComplex(function)) || failed(decomposeTensorOps(function)) ||
      failed(verifyAfterUpstream(function)))
    return failure();
  widenAssertions(function);
  hoistTensorConstants(function);
  simplify(function);
  if (restateArgmax(function))
    simplify(function);
  return success();
}

namespace {
struct NormalizeInputPass final : impl::NormalizeInputBase<NormalizeInputPass> {
  using Base::Base;

  void runOnOperation() override {
    SumOptions options = {/*followTree=*/sums != "sequential",
                          /*accumulateInF32=*/accumulate == "f32"};
    getOperation().walk<WalkOrder::PreOrder>([&](FunctionOpInterface function) {
      if (function.isExternal() || succeeded(normalize(function, options)))
        return WalkResult::skip();
      signalPassFailure();
      return WalkResult::interrupt();
    });
  }
};
} // namespace

} // namespace mlir::spirv_ext
