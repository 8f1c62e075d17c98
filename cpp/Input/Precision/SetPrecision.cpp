#include "Analysis/Accumulation.h"
#include "Dialect/Program.h"
#include "Input/Normalize/Simplify.h"
#include "Input/Precision/Doubles.h"
#include "Numerics/Options.h"
#include "Support/Passes.h"
#include "Target/Target.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_SETPRECISION
#include "Support/Passes.h.inc"

static void grant(Operation *root, arith::FastMathFlags flags) {
  root->walk([&](arith::ArithFastMathInterface op) {
    arith::FastMathFlagsAttr own = op.getFastMathFlagsAttr();
    op->setAttr(op.getFastMathAttrName(),
                arith::FastMathFlagsAttr::get(
                    op.getContext(), own ? own.getValue() | flags : flags));
  });
}

/// The op that takes a term into the narrow float total `number`; null if that
/// result is no such total.
static Operation *narrowStep(linalg::LinalgOp op, unsigned number) {
  std::optional<Accumulation> each = Accumulation::of(op, number);
  bool isNarrow =
      each && Format::ofSmall(each->total.getType()) &&
      isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, math::FmaOp>(each->step);
  return isNarrow ? each->step : nullptr;
}

static void widenTotal(linalg::GenericOp op, unsigned number, Operation *step) {
  ImplicitLocOpBuilder b(step->getLoc(), step);
  Type f32 = b.getF32Type();
  auto widen = [&](Operation *user) {
    for (OpOperand &operand : user->getOpOperands())
      if (operand.get().getType() != f32)
        operand.set(arith::ExtFOp::create(b, f32, operand.get()));
    user->getResult(0).setType(f32);
  };
  op.getRegionOutputArgs()[number].setType(f32);
  // The products of a sum are not rounded either.
  if (isa<arith::AddFOp, arith::SubFOp>(step))
    for (OpOperand &term : step->getOpOperands())
      if (auto product = term.get().getDefiningOp<arith::MulFOp>();
          product && product->getBlock() == step->getBlock()) {
        Operation *copy = product->clone();
        widen(copy);
        term.set(b.insert(copy)->getResult(0));
      }
  widen(step);

  OpResult result = op->getResult(number);
  auto declared = cast<RankedTensorType>(result.getType());
  OpOperand *initial = op.getDpsInitOperand(number);
  b.setLoc(op.getLoc());
  b.setInsertionPoint(op);
  initial->set(arith::ExtFOp::create(b, declared.clone(f32), initial->get()));
  result.setType(declared.clone(f32));
  b.setInsertionPointAfter(op);
  auto rounded = arith::TruncFOp::create(b, declared, result);
  result.replaceAllUsesExcept(rounded, rounded);
}

/// A named op may have only its own body.
static linalg::GenericOp asGeneric(linalg::LinalgOp op) {
  IRRewriter rewriter(op);
  auto generic = dyn_cast<linalg::GenericOp>(*op);
  return generic ? generic : *linalg::generalizeNamedOp(rewriter, op);
}

static void accumulateInF32(linalg::LinalgOp op) {
  auto numbers = llvm::seq<unsigned>(op->getNumResults());
  if (llvm::none_of(numbers,
                    [&](unsigned number) { return narrowStep(op, number); }))
    return;
  linalg::GenericOp generic = asGeneric(op);
  for (unsigned number : numbers)
    if (Operation *step = narrowStep(generic, number))
      widenTotal(generic, number, step);
}

/// The multiplication and the addition of a sum of products; none if `op` is
/// any other reduction, such as a sum of squares.
static SmallVector<Operation *> stepOfProduct(linalg::LinalgOp op) {
  std::optional<Accumulation> only = Accumulation::ofOnlyResult(op);
  if (!only || !only->isFloatSum() || op.getNumDpsInputs() < 2)
    return {};
  SmallVector<Operation *> ops = only->opsFromProduct();
  if (ops.size() == 3 && isa<arith::ExtFOp>(ops[1]))
    ops.erase(ops.begin() + 1);
  if (ops.empty() || ops.size() > 2 ||
      ops.front()->getOperand(0) == ops.front()->getOperand(1))
    return {};
  return ops;
}

/// Takes `extf(a * b)` for `extf(a) * extf(b)`, which is what fusing means.
static void widenProduct(Operation *product, Operation *sum) {
  for (OpOperand &term : sum->getOpOperands())
    if (auto widened = term.get().getDefiningOp<arith::ExtFOp>();
        widened && widened.getIn() == product->getResult(0)) {
      ImplicitLocOpBuilder b(product->getLoc(), sum);
      auto widen = [&](unsigned number) {
        return arith::ExtFOp::create(b, widened.getType(),
                                     product->getOperand(number));
      };
      Value first = widen(0);
      term.set(arith::MulFOp::create(b, first, widen(1)));
    }
}

static void loosenProduct(linalg::LinalgOp op) {
  if (stepOfProduct(op).empty())
    return;
  op = asGeneric(op);
  SmallVector<Operation *> step = stepOfProduct(op);
  widenProduct(step.front(), step.back());
  accumulateInF32(op);
  for (Operation *each : stepOfProduct(op))
    grant(each, arith::FastMathFlags::reassoc | arith::FastMathFlags::contract);
  op->setAttr(kFastProductNote, UnitAttr::get(op.getContext()));
}

namespace {
struct SetPrecisionPass final : impl::SetPrecisionBase<SetPrecisionPass> {
  using Base::Base;

  LogicalResult apply(FunctionOpInterface function, bool hasF64) {
    auto onTensors = dyn_cast<func::FuncOp>(*function);
    if (matmul == "fast")
      function->walk(loosenProduct);
    if (accumulate == "f32")
      function->walk(accumulateInF32);
    if (!hasF64 && onTensors)
      narrowConstants(onTensors);
    if (onTensors && (!hasF64 || accumulate == "f32" || matmul == "fast"))
      simplify(onTensors);
    return !hasF64 && demoteF64 ? demoteDoubles(function) : success();
  }

  LogicalResult run(ModuleOp module) {
    std::optional<arith::FastMathFlags> flags =
        fastmath.empty() ? arith::FastMathFlags::none
                         : arith::symbolizeFastMathFlags(fastmath);
    if (!flags)
      return emitError(module.getLoc())
             << "fastmath must list some of reassoc, nnan, ninf, nsz, arcp, "
                "contract, afn and fast, not '"
             << fastmath.getValue() << "'";
    if (failed(parseSwitch(&getContext(), "accumulate", accumulate, "declared",
                           "f32")) ||
        failed(parseSwitch(&getContext(), "matmul", matmul, "exact", "fast")))
      return failure();
    // First, so that the casts which `accumulate` adds cannot be merged away.
    if (*flags != arith::FastMathFlags::none)
      grant(module, *flags);
    bool hasF64 = Target::of(module).allows(spirv::Capability::Float64);
    WalkResult walk =
        module.walk<WalkOrder::PreOrder>([&](FunctionOpInterface function) {
          return function.isExternal() || succeeded(apply(function, hasF64))
                     ? WalkResult::skip()
                     : WalkResult::interrupt();
        });
    return failure(walk.wasInterrupted());
  }

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
