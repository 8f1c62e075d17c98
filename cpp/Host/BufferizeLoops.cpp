// An `scf.forall` on tensors, or code that moves vectors in and out of them, is
// a kernel that someone has begun to write. Upstream's bufferization finishes
// that, and leaves the rest of the function on tensors.

#include "Dialect/Program.h"
#include "Emit/Blocks.h"
#include "Host/Buffers.h"
#include "Host/Guards.h"
#include "Host/Roles.h"
#include "Input/Verify.h"
#include "Shapes/Traits.h"
#include "Support/Explain.h"
#include "Support/Passes.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#define DEBUG_TYPE "spirv-ext-bufferize-loops"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_BUFFERIZELOOPS
#include "Support/Passes.h.inc"

/// On the outermost ops that are to be bufferized.
constexpr StringLiteral kBufferizedNote = "spirv_ext.note.bufferized";
/// The most elements of an array that a trip of a loop makes for itself.
constexpr double kLargestTemporary = 1 << 16;

/// As loops, from the one numbered `indices.size()`, that carry the outputs.
static Values forallAsLoops(TensorBuilder &b, scf::ForallOp op,
                            const Indices &indices, ValueRange outputs) {
  if (size_t dim = indices.size(); int64_t(dim) < op.getRank()) {
    Int first = b.indexOf(op.getMixedLowerBound()[dim]),
        step = max(b.indexOf(op.getMixedStep()[dim]), 1);
    Int span = max(b.indexOf(op.getMixedUpperBound()[dim]) - first, 0);
    return b.loop(
        0, divideUp(span, step), outputs, [&](Int trip, ValueRange carried) {
          return forallAsLoops(
              b, op, inserting(indices, dim, first + trip * step), carried);
        });
  }
  IRMapping mapping;
  SmallVector<Value> arguments = b.valuesOf(indices);
  llvm::append_range(arguments, outputs);
  cloneBlock(b, *op.getBody(), arguments, mapping);
  Values next(outputs);
  for (Operation &each : op.getTerminator().getYieldingOps()) {
    auto insertion = cast<tensor::ParallelInsertSliceOp>(each);
    Value &output =
        next[cast<BlockArgument>(insertion.getDest()).getArgNumber() -
             op.getRank()];
    auto copy = cast<tensor::ParallelInsertSliceOp>(each.clone(mapping));
    output = tensor::InsertSliceOp::create(
        b, copy.getSource(), output, copy.getMixedOffsets(),
        copy.getMixedSizes(), copy.getMixedStrides());
    copy.erase();
  }
  return next;
}

/// Whether only the host can compute with `value`, or only a fused kernel.
static bool defiesKernels(Value value) {
  Operation *maker = value.getDefiningOp();
  return (maker && isWideIndex(maker)) ||
         (isTensor(value) && !isStorable(value));
}

static bool isBufferizable(Operation *root) {
  return !holds(root, [](Operation *op) {
    return llvm::any_of(op->getOperands(), defiesKernels) ||
           (touchesTensors(op) &&
            !isa<bufferization::BufferizableOpInterface, arith::ConstantOp>(
                op) &&
            !op->hasTrait<OpTrait::Scalarizable>());
  });
}

/// As loops of the host, each trip of which has its own dispatches.
static void runOnHost(scf::ForallOp op, StringRef reason) {
  explain(op.getLoc(), "launch",
          "the host takes the trips of this loop one by one, since " + reason);
  TensorBuilder b(op);
  b.replace(op, forallAsLoops(b, op, {}, op.getOutputs()));
}

/// Whether `tensor` is `origin` with some elements changed.
static bool isUpdateOf(Value tensor, Value origin) {
  while (tensor != origin) {
    auto result = dyn_cast<OpResult>(tensor);
    if (!result)
      return false;
    Operation *op = result.getOwner();
    if (auto update = dyn_cast<DestinationStyleOpInterface>(op))
      tensor = update.getTiedOpOperand(result)->get();
    else if (auto loop = dyn_cast<scf::ForOp>(op))
      tensor = loop.getTiedLoopInit(result)->get();
    else
      return isa<scf::IfOp, vector::MaskOp>(op) &&
             llvm::all_of(op->getRegions(), [&](Region &side) {
               return isUpdateOf(side.front().getTerminator()->getOperand(
                                     result.getResultNumber()),
                                 origin);
             });
  }
  return true;
}

/// Whether `op` is a loop that may hand on other tensors than it got. The host
/// does that for nothing, where bufferization would copy them.
static bool replacesTensors(Operation *op) {
  auto loop = dyn_cast<scf::ForOp>(op);
  if (!loop)
    return isa<scf::WhileOp>(op) && touchesTensors(op);
  return llvm::any_of(
      llvm::zip_equal(loop.getYieldedValues(), loop.getRegionIterArgs()),
      [](auto pair) {
        auto [next, own] = pair;
        return isTensor(own) && !isUpdateOf(next, own);
      });
}

/// Returns whether there are any.
static bool markRoots(func::FuncOp function) {
  bool hasRoots = false;
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    bool needsKernel = (isVectorCode(op) && !holds(op, replacesTensors)) ||
                       (isa<linalg::LinalgOp>(op) && holds(op, isPrint));
    bool isRoot = isa<scf::ForallOp>(op) ||
                  (op != function && needsKernel && isBufferizable(op));
    if (!isRoot)
      return WalkResult::advance();
    op->setAttr(kBufferizedNote, UnitAttr::get(op->getContext()));
    hasRoots = true;
    return WalkResult::skip();
  });
  return hasRoots;
}

static bool isInRoot(Operation *op) {
  while (op && !op->hasAttr(kBufferizedNote))
    op = op->getParentOp();
  return op;
}

static LogicalResult bufferizeRoots(func::FuncOp function) {
  SmallVector<Operation *> elementwise;
  function.walk([&](Operation *op) {
    if (op->hasTrait<OpTrait::Scalarizable>() && touchesTensors(op) &&
        isInRoot(op))
      elementwise.push_back(op);
  });
  RewritePatternSet patterns(function.getContext());
  linalg::populateElementwiseToLinalgConversionPatterns(patterns);
  if (!elementwise.empty())
    (void)applyOpPatternsGreedily(
        elementwise, std::move(patterns),
        GreedyRewriteConfig().enableFolding(false).setStrictness(
            GreedyRewriteStrictness::ExistingOps));

  DenseSet<Operation *> others;
  function.walk([&](Operation *op) {
    if (!isInRoot(op) || isa<arith::ConstantOp>(op))
      others.insert(op);
    op->removeAttr(kBufferizedNote);
  });
  bufferization::OneShotBufferizationOptions options;
  options.allowUnknownOps = options.allowReturnAllocsFromLoops = true;
  options.opFilter.denyOperation(
      [&](Operation *op) { return others.contains(op); });
  options.unknownTypeConverterFn = [](TensorType type, Attribute space,
                                      const auto &) {
    return bufferization::getMemRefTypeWithStaticIdentityLayout(type, space);
  };
  bufferization::BufferizationState state;
  return failure(
      failed(bufferization::runOneShotBufferize(function, options, state)) ||
      failed(verifyAfterUpstream(function)));
}

static bool hasLargeTemporaries(func::FuncOp function) {
  return holds(function, [](Operation *op) {
    return isa<memref::AllocOp>(op) && op->getParentOfType<scf::ForallOp>() &&
           mostElements(op->getResult(0)) > kLargestTemporary;
  });
}

/// Returns whether anything was bufferized.
static FailureOr<bool> bufferizeLoops(func::FuncOp function) {
  function.walk([](scf::ForallOp op) {
    if (!isBufferizable(op))
      runOnHost(op, "an op in it needs dispatches of its own");
    else if (hasHugeTrips(op))
      runOnHost(op, "each has work for the whole device");
  });
  if (holds<scf::ForallOp>(function)) {
    // Only bufferization can tell which temporaries a trip needs.
    OwningOpRef<func::FuncOp> trial = function.clone();
    trial->walk<WalkOrder::PreOrder>(
        [](scf::ForallOp op) { return guardIndexing(op), WalkResult::skip(); });
    markRoots(*trial);
    if (failed(bufferizeRoots(*trial)))
      return failure();
    if (!hasLargeTemporaries(*trial))
      return function.getBody().takeBody(trial->getBody()), true;
    function.walk([](scf::ForallOp op) {
      runOnHost(op, "a trip needs a large temporary");
    });
  }
  if (!markRoots(function))
    return false;
  return failed(bufferizeRoots(function)) ? FailureOr<bool>(failure()) : true;
}

namespace {
struct BufferizeLoopsPass final : impl::BufferizeLoopsBase<BufferizeLoopsPass> {
  using Base::Base;

  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      FailureOr<bool> hasChanged = bufferizeLoops(function);
      if (failed(hasChanged))
        return signalPassFailure();
      LLVM_DEBUG(llvm::dbgs() << function.getName()
                              << (*hasChanged ? ": bufferized\n" : ": left\n"));
      functionCount += *hasChanged;
    }
  }
};
} // namespace

} // namespace mlir::spirv_ext
