#include "Input/Normalize/Normalize.h"
#include "mlir/Conversion/ComplexToStandard/ComplexToStandard.h"

namespace mlir::spirv_ext {

/// Makes a constant a `complex.create`, and folds `complex.re` and `complex.im`
/// of one.
static void forwardParts(Operation *op) {
  if (auto constant = dyn_cast<complex::ConstantOp>(op)) {
    ImplicitLocOpBuilder b(op->getLoc(), op);
    SmallVector<Value> parts;
    for (auto part : constant.getValue().getAsRange<TypedAttr>())
      parts.push_back(arith::ConstantOp::create(b, part));
    op->replaceAllUsesWith(
        complex::CreateOp::create(b, constant.getType(), parts[0], parts[1]));
    return op->erase();
  }
  if (!isa<complex::ReOp, complex::ImOp>(op))
    return;
  if (auto pair = op->getOperand(0).getDefiningOp<complex::CreateOp>()) {
    op->getResult(0).replaceAllUsesWith(
        pair.getOperand(isa<complex::ImOp>(op)));
    op->erase();
  }
}

LogicalResult expandComplex(FunctionOpInterface function) {
  auto needsExpansion = [](Operation *op) {
    return isa_and_present<complex::ComplexDialect>(op->getDialect()) &&
           !isa<complex::CreateOp, complex::ReOp, complex::ImOp,
                complex::ConstantOp>(op);
  };
  SmallVector<Operation *> ops;
  function->walk([&](Operation *op) {
    if (needsExpansion(op))
      ops.push_back(op);
  });
  if (!ops.empty()) {
    ConversionTarget target(*function.getContext());
    target.markUnknownOpDynamicallyLegal(
        [&](Operation *op) { return !needsExpansion(op); });
    RewritePatternSet patterns(function.getContext());
    populateComplexToStandardConversionPatterns(patterns);
    ConversionConfig config;
    config.foldingMode = DialectConversionFoldingMode::Never;
    for (Operation *op : ops)
      if (isa<complex::BitcastOp>(op))
        return op->emitOpError(
            "is not supported; cast 'complex.re' and 'complex.im' each");
    if (failed(
            applyPartialConversion(ops, target, std::move(patterns), config)))
      return failure();
  }
  function->walk(forwardParts);
  return success();
}

} // namespace mlir::spirv_ext
