#include "Emit/ToArith.h"
#include "Input/Normalize/Retype.h"
#include "Input/Normalize/Scatter.h"
#include "Input/Verify.h"
#include "Support/Passes.h"
#include "mlir/Conversion/TosaToArith/TosaToArith.h"
#include "mlir/Conversion/TosaToLinalg/TosaToLinalg.h"
#include "mlir/Conversion/TosaToSCF/TosaToSCF.h"
#include "mlir/Conversion/TosaToTensor/TosaToTensor.h"
#include "mlir/Dialect/Index/IR/IndexDialect.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/Dialect/Tosa/Transforms/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_LOWERTOSA
#include "Support/Passes.h.inc"

static bool isTosa(Operation *op) {
  return isa_and_present<tosa::TosaDialect>(op->getDialect());
}

static SmallVector<Operation *> tosaOpsIn(Operation *root) {
  SmallVector<Operation *> ops;
  root->walk([&](Operation *op) {
    if (isTosa(op))
      ops.push_back(op);
  });
  return ops;
}

/// Upstream's is a loop on tensors, with a dispatch for each row.
static void lowerScatter(tosa::ScatterOp op) {
  TensorBuilder b(op);
  b.requireEqual(b.sizesOf(op.getIndices()),
                 without(b.sizesOf(op.getInput()), 2),
                 "'tosa.scatter' must have an index for each update");
  auto start = [&](const Indices &at, unsigned number) {
    return number == 0 ? at[0]
                       : b.checkedIndexOf(b.extract(op.getIndices(), at));
  };
  Value result =
      emitScatter(b, {op.getInput(), op.getValuesIn(), {2}, {0, 1}, start});
  b.replace(op, b.castTo(op.getType(), result));
}

/// Upstream's takes no dynamic size but the batch's. Padding is not counted.
static void lowerDynamicAverage(tosa::AvgPool2dOp op) {
  auto type = cast<RankedTensorType>(op.getInput().getType());
  Type element = type.getElementType(), wide = op.getAccType();
  if (ShapedType::isStaticShape(type.getShape().drop_front()) ||
      !isa<FloatType>(element))
    return;
  TensorBuilder b(op);
  ArrayRef<int64_t> kernel = op.getKernel(), stride = op.getStride(),
                    pad = op.getPad();
  Indices whole = b.sizesOf(op.getInput()), sizes = whole;
  for (int i : {0, 1})
    sizes[i + 1] = max(whole[i + 1] + (pad[2 * i] + pad[2 * i + 1] - kernel[i] +
                                       stride[i]),
                       0) /
                   stride[i];
  Value result = b.tabulate(sizes, element, [&](const Indices &at) {
    Indices first, end;
    for (int i : {0, 1}) {
      Int start = at[i + 1] * stride[i] - pad[2 * i];
      first.push_back(max(start, 0));
      end.push_back(min(start + kernel[i], whole[i + 1]));
    }
    Value total = b.loop(
        first[0], end[0], emit(b, Real(0.0), wide),
        [&](Int y, ValueRange above) {
          return Values(
              b.loop(first[1], end[1], above, [&](Int x, ValueRange sum) {
                Value term = b.extract(op.getInput(), {at[0], y, x, at[3]});
                term = wide == element ? term
                                       : arith::ExtFOp::create(b, wide, term);
                return Values{arith::AddFOp::create(b, sum[0], term)};
              }));
        })[0];
    Int rows = end[0] - first[0],
        count = resize(rows * (end[1] - first[1]), 32);
    Value mean = arith::DivFOp::create(
        b, total, arith::SIToFPOp::create(b, wide, count.value));
    return wide == element ? mean : arith::TruncFOp::create(b, element, mean);
  });
  b.replace(op, b.castTo(op.getType(), result));
}

/// Upstream broadcasts a dynamic size of 1 by a copy under an `scf.if`, which
/// only the host could run. A slice with a stride of 0 or 1 fuses instead.
static void broadcastByStride(scf::IfOp op) {
  if (op.getNumResults() != 1 || !isa<TensorType>(op.getType(0)))
    return;
  auto copies = op.thenBlock()->getOps<linalg::GenericOp>();
  if (!llvm::hasSingleElement(copies))
    return;
  linalg::GenericOp copy = *copies.begin();
  while (&op.thenBlock()->front() != copy)
    op.thenBlock()->front().moveBefore(op);
  TensorBuilder b(op);
  Value source = op.elseYield().getOperand(0);
  Indices sizes = b.sizesOf(source), strides(sizes.size(), 1);
  for (auto [dim, index] :
       llvm::enumerate(copy.getIndexingMapsArray()[0].getResults())) {
    if (isa<AffineDimExpr>(index))
      continue;
    Int wanted = b.sizesOf(copy.getOutputs()[0])[dim];
    Bool isOne(b, op.getCondition());
    b.require(isOne | (sizes[dim] == wanted),
              "sizes must be equal, or 1, to broadcast");
    sizes[dim] = wanted;
    strides[dim] = select(isOne, Int(b, b.valueOf(0)), 1);
  }
  Value slice = tensor::ExtractSliceOp::create(
      b, source, b.mixed(Indices(sizes.size(), 0)), b.mixed(sizes),
      b.mixed(strides));
  b.replace(op, b.castTo(op.getType(0), slice));
}

/// Applies what patterns it can. Stock folders would change small floats and
/// chains of casts.
static LogicalResult convert(Operation *root,
                             const FrozenRewritePatternSet &patterns) {
  ConversionTarget target(*root->getContext());
  target.markUnknownOpDynamicallyLegal(
      [](Operation *op) -> std::optional<bool> {
        return isTosa(op) ? std::nullopt : std::optional(true);
      });
  // A pattern may leave these for a later round.
  target.addLegalOp<tosa::ConstShapeOp, tosa::ConstOp, tosa::ApplyScaleOp>();
  ConversionConfig config;
  config.foldingMode = DialectConversionFoldingMode::Never;
  return applyPartialConversion(root, target, patterns, config);
}

/// Makes `op`, a part of upstream's extremum, let any number win over the NaN
/// that the extremum starts from.
static void preferNumbers(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  using Predicate = arith::CmpFPredicate;
  Value preferred;
  if (isa<arith::MaximumFOp>(op))
    preferred = arith::MaxNumFOp::create(b, op->getOperands());
  else if (isa<arith::MinimumFOp>(op))
    preferred = arith::MinNumFOp::create(b, op->getOperands());
  else if (auto test = dyn_cast<arith::CmpFOp>(op);
           test && test.getPredicate() == Predicate::OGT) {
    Value next = test.getLhs();
    Value wins = arith::CmpFOp::create(b, Predicate::UGT, next, test.getRhs());
    preferred = arith::AndIOp::create(
        b, wins, arith::CmpFOp::create(b, Predicate::ORD, next, next));
  }
  if (preferred)
    IRRewriter(b).replaceOp(op, preferred);
}

/// TOSA starts a maximum or a minimum from infinity, or from NaN if it ignores
/// NaN. Upstream starts from the largest finite value, and pads with it too.
static LogicalResult convertExtremum(Operation *op,
                                     const FrozenRewritePatternSet &patterns) {
  auto type = dyn_cast<FloatType>(getElementTypeOrSelf(op->getOperand(0)));
  if (!type)
    return success();
  const llvm::fltSemantics &format = type.getFloatSemantics();
  bool ignoresNaN =
      APFloat::semanticsHasNaN(format) &&
      op->getAttrOfType<tosa::NanPropagationModeAttr>("nan_mode").getValue() ==
          tosa::NanPropagationMode::IGNORE;
  Operation *previous = op->getPrevNode(), *next = op->getNextNode();
  if (failed(convert(op, patterns)))
    return failure();
  auto restart = [&](Operation *made) {
    APFloat start(0.0);
    if (matchPattern(made, m_ConstantFloat(&start)) && start.isLargest() &&
        (ignoresNaN || APFloat::semanticsHasInf(format)))
      cast<arith::ConstantOp>(made).setValueAttr(FloatAttr::get(
          type, ignoresNaN ? APFloat::getQNaN(format)
                           : APFloat::getInf(format, start.isNegative())));
    else if (ignoresNaN)
      preferNumbers(made);
  };
  for (Operation *made = next->getPrevNode(); made != previous;
       made = made->getPrevNode())
    made->walk(restart);
  return success();
}

static void rewrite(Operation *function,
                    function_ref<void(RewritePatternSet &)> populate) {
  RewritePatternSet patterns(function->getContext());
  populate(patterns);
  (void)applyOpPatternsGreedily(
      tosaOpsIn(function), std::move(patterns),
      GreedyRewriteConfig()
          .enableFolding(false)
          .enableConstantCSE(false)
          .setStrictness(GreedyRewriteStrictness::ExistingAndNewOps));
}

/// `arith.constant` holds only signless integers.
static void lowerConstant(tosa::ConstOp op, const TypeConverter &converter) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto type = cast<ShapedType>(converter.convertType(op.getType()));
  ElementsAttr data = withSignsOf(type, op.getValues());
  Value value = arith::ConstantOp::create(b, data);
  if (value.getType() != op.getType())
    value =
        UnrealizedConversionCastOp::create(b, op.getType(), value).getResult(0);
  op.replaceAllUsesWith(value);
  op.erase();
}

static LogicalResult lowerTosa(func::FuncOp function) {
  if (tosaOpsIn(function).empty())
    return success();
  MLIRContext *context = function.getContext();
  function.walk(lowerScatter);
  function.walk(lowerDynamicAverage);
  rewrite(function, [&](RewritePatternSet &patterns) {
    tosa::populateTosaToSCFConversionPatterns(&patterns);
    tosa::populateTosaDecomposeTransposeConv(context, patterns);
  });
  if (failed(verifyAfterUpstream(function)))
    return failure();

  DenseSet<Operation *> ownBranches;
  function.walk([&](scf::IfOp op) { ownBranches.insert(op); });
  TypeConverter converter;
  tosa::populateTosaTypeConversion(converter);
  RewritePatternSet toLinalg(context);
  tosa::populateTosaToLinalgNamedConversionPatterns(converter, &toLinalg, {});
  tosa::populateTosaToLinalgConversionPatterns(converter, &toLinalg);
  tosa::populateTosaToTensorConversionPatterns(converter, &toLinalg);
  FrozenRewritePatternSet patterns(std::move(toLinalg));
  for (Operation *op : tosaOpsIn(function))
    if (isa<tosa::ReduceMaxOp, tosa::ReduceMinOp, tosa::ArgMaxOp,
            tosa::MaxPool2dOp>(op) &&
        failed(convertExtremum(op, patterns)))
      return failure();
  if (failed(convert(function, patterns)) ||
      failed(verifyAfterUpstream(function)))
    return failure();
  function.walk([&](scf::IfOp op) {
    if (!ownBranches.contains(op))
      broadcastByStride(op);
  });
  // Upstream's patterns compute some sizes in the `index` dialect.
  function.walk([](Operation *op) {
    if (isa_and_present<index::IndexDialect>(op->getDialect()))
      rewriteIndexOp(op);
  });
  function.walk([&](tosa::ConstOp op) { lowerConstant(op, converter); });
  rewrite(function, [](RewritePatternSet &patterns) {
    tosa::populateTosaRescaleToArithConversionPatterns(&patterns,
                                                       /*include32Bit=*/false);
  });

  for (Operation *op : llvm::reverse(tosaOpsIn(function))) {
    if (!isOpTriviallyDead(op))
      return op->emitOpError(
          "is not supported with these types and attributes; "
          "have the front end write linalg instead of TOSA");
    op->erase();
  }
  return verifyAfterUpstream(function);
}

namespace {
struct LowerTosaPass final : impl::LowerTosaBase<LowerTosaPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    LowerTosaBase::getDependentDialects(registry);
    registry.insert<index::IndexDialect>();
  }

  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (failed(lowerTosa(function)))
        return signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
