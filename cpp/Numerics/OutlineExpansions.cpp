// An expansion is tens of ops, and unrolling repeats it for every lane. Giving
// each kind one function keeps compile time and binaries small; drivers inline
// the calls.

#include "Numerics/EmulateFloats.h"
#include "Numerics/Subnormals.h"
#include "Support/Passes.h"

#define DEBUG_TYPE "spirv-ext-outline-expansions"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_OUTLINEEXPANSIONS
#include "Support/Passes.h.inc"

/// The copies of an op that stay in place, or nothing if it is not expanded.
static std::optional<size_t> inlineAllowance(Operation *op,
                                             const SubnormalRule &rule) {
  if (op->getNumOperands() == 0 || op->getNumResults() == 0 || isNative(op))
    return std::nullopt;
  // A target without Int64 could not pass these to a function.
  if (llvm::any_of(llvm::concat<Value>(op->getOperands(), op->getResults()),
                   [](Value value) {
                     return value.getType().isInteger() &&
                            bitWidth(value.getType()) > 32;
                   }))
    return std::nullopt;
  bool isSmall = computesWithSmallFloat(op) || rule.mayLose(op);
  bool isFunction = isa_and_present<math::MathDialect>(op->getDialect()) ||
                    isa<arith::DivFOp, arith::RemFOp>(op);
  Type type = op->getOperand(0).getType();
  bool isExactF64 =
      type.isF64() && isa<arith::DivFOp, math::SqrtOp, math::FmaOp>(op);
  if (!isSmall && !(isFunction && type.isF32()) && !isExactF64)
    return std::nullopt;
  bool hasFlags = arith::bitEnumContainsAny(
      flagsOf(op), arith::FastMathFlags::contract | arith::FastMathFlags::afn |
                       arith::FastMathFlags::arcp);
  // These expand into little, or into less when they see their neighbours.
  bool isCheap =
      hasFlags || isa<arith::ExtFOp, arith::ScalingExtFOp,
                      arith::ScalingTruncFOp, arith::NegFOp, math::AbsFOp>(op);
  isCheap |= type.isF16() &&
             isa<arith::AddFOp, arith::SubFOp, arith::MulFOp>(op) &&
             rule.target.hasExactHalves();
  return isCheap ? 512 : 1;
}

static void outlineExpansions(gpu::GPUModuleOp kernels,
                              const SubnormalRule &rule) {
  OpBuilder builder(kernels.getContext());
  llvm::MapVector<std::tuple<OperationName, Attribute, Type, Operation *>,
                  SmallVector<Operation *>>
      kinds;
  for (auto kernel : kernels.getOps<gpu::GPUFuncOp>())
    kernel.walk([&](Operation *op) {
      std::optional<size_t> allowance = inlineAllowance(op, rule);
      if (!allowance || op->getNumResults() != 1)
        return;
      // A cheap op is counted kernel by kernel.
      kinds[{op->getName(), op->getAttrDictionary(),
             builder.getFunctionType(op->getOperandTypes(),
                                     op->getResultTypes()),
             *allowance > 1 ? kernel.getOperation() : nullptr}]
          .push_back(op);
    });

  SymbolTable symbols(kernels);
  // Symbols are found by a linear search, so the shared ones go first.
  auto firstKernel = kernels.getOps<gpu::GPUFuncOp>().begin();
  for (auto &[kind, ops] : kinds) {
    Operation *model = ops.front();
    if (ops.size() <= *inlineAllowance(model, rule))
      continue;
    builder.clearInsertionPoint();
    auto function = func::FuncOp::create(
        builder, model->getLoc(),
        ("spirv_ext_" + model->getName().stripDialect()).str(),
        cast<FunctionType>(std::get<Type>(kind)));
    function.setPrivate();
    LLVM_DEBUG(llvm::dbgs()
               << ops.size() << " of " << model->getName() << "\n");
    symbols.insert(function, (*firstKernel)->getIterator());
    builder.setInsertionPointToStart(function.addEntryBlock());
    Operation *copy = builder.clone(*model);
    copy->setOperands(function.getArguments());
    func::ReturnOp::create(builder, model->getLoc(), copy->getResults());
    for (Operation *op : ops) {
      builder.setInsertionPoint(op);
      op->replaceAllUsesWith(func::CallOp::create(builder, op->getLoc(),
                                                  function, op->getOperands()));
      op->erase();
    }
  }
}

namespace {
struct OutlineExpansionsPass final
    : impl::OutlineExpansionsBase<OutlineExpansionsPass> {
  using Base::Base;

  void runOnOperation() override {
    FailureOr<Denormals> mode = parseDenormals(&getContext(), denormals);
    if (failed(mode))
      return signalPassFailure();
    outlineExpansions(getOperation(), {*mode, Target::of(getOperation())});
    functionCount += llvm::range_size(getOperation().getOps<func::FuncOp>());
  }
};
} // namespace

} // namespace mlir::spirv_ext
