#include "Analysis/Accumulation.h"
#include "Input/Normalize/Normalize.h"
#include "Input/Normalize/TensorBuilder.h"
#include "mlir/Conversion/ComplexToStandard/ComplexToStandard.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

namespace mlir::spirv_ext {

/// The tensor of `Op` applied to each element of `inputs`.
template <typename Op>
static Value mapElements(TensorBuilder &b, Type element, ValueRange inputs) {
  return b.combine(inputs, b.empty(b.sizesOf(inputs.front()), element),
                   [&](ValueRange in) -> Value {
                     return Op::create(b, TypeRange(element), in.drop_back());
                   });
}

/// Makes result `number`, which `step` adds to, the sum of the real parts, and
/// appends a result for that of the imaginary parts.
static linalg::GenericOp splitSum(linalg::GenericOp op, unsigned number,
                                  complex::AddOp step) {
  TensorBuilder b(op);
  auto pair = cast<ComplexType>(step.getType());
  Type part = pair.getElementType();
  Values starts(op.getOutputs());
  Value start = starts[number];
  starts[number] = mapElements<complex::ReOp>(b, part, start);
  starts.push_back(mapElements<complex::ImOp>(b, part, start));
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps.push_back(op.getMatchingIndexingMap(op.getDpsInitOperand(number)));
  auto split = linalg::GenericOp::create(b, ValueRange(starts).getTypes(),
                                         op.getInputs(), starts, maps,
                                         op.getIteratorTypesArray());

  BlockArgument real = op.getRegionOutputArgs()[number];
  Value term = step.getLhs() == real ? step.getRhs() : step.getLhs();
  split.getRegion().takeBody(op.getRegion());
  real.setType(part);
  Value imaginary = split.getBody()->addArgument(part, real.getLoc());
  ImplicitLocOpBuilder body(step.getLoc(), step);
  auto add = [&](Value total, Value addend) -> Value {
    return arith::AddFOp::create(body, total, addend, step.getFastmath());
  };
  Operation *yield = split.getBody()->getTerminator();
  yield->setOperand(number, add(real, complex::ReOp::create(body, term)));
  yield->insertOperands(yield->getNumOperands(),
                        add(imaginary, complex::ImOp::create(body, term)));
  step.erase();

  Values results(split.getResults().drop_back());
  results[number] = mapElements<complex::CreateOp>(
      b, pair, {results[number], split.getResults().back()});
  b.replace(op, results);
  return split;
}

/// Restates each complex sum as two sums of floats, which follow the tree.
static void splitSums(linalg::LinalgOp op) {
  auto stepOf = [&](unsigned number) {
    std::optional<Accumulation> each = Accumulation::of(op, number);
    return each ? dyn_cast<complex::AddOp>(each->step) : complex::AddOp();
  };
  for (unsigned number : llvm::seq(op->getNumResults())) {
    if (!op.hasPureTensorSemantics() || !stepOf(number))
      continue;
    auto generic = dyn_cast<linalg::GenericOp>(*op);
    if (!generic) {
      IRRewriter rewriter(op);
      op = generic = *linalg::generalizeNamedOp(rewriter, op);
    }
    op = splitSum(generic, number, stepOf(number));
  }
}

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
  function->walk(splitSums);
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
