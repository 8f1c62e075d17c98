// The order of the stages. docs/architecture.md says what each one is for.

#include "Pipeline/Pipeline.h"

#include "Input/Import/EntryPoints.h"
#include "Support/Explain.h"
#include "Target/Target.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_PIPELINE
#define GEN_PASS_REGISTRATION
#include "Support/Passes.h.inc"

void registerPasses() { registerSpirvExtPasses(); }

namespace {
struct PipelinePass final : impl::PipelineBase<PipelinePass> {
  using Base::Base;

  OpPassManager stages() const {
    OpPassManager passes(ModuleOp::getOperationName());
    auto onKernels = [&](std::unique_ptr<Pass> pass) {
      passes.addNestedPass<gpu::GPUModuleOp>(std::move(pass));
    };
    passes.addPass(createGatherKernels());
    auto leaveBuffersToKernels = [&] {
      passes.addPass(createOutlineLaunches({sums}));
      passes.addPass(createRaiseBuffers());
    };
    leaveBuffersToKernels();
    passes.addPass(createLowerTosa());
    passes.addPass(createNormalizeInput({accumulate, sums}));
    passes.addPass(createFormAttention({matmul}));
    passes.addPass(
        createSetPrecision({fastmath, matmul, accumulate, demoteF64}));
    // Only now, so that the options have reached the ops in those loops.
    passes.addPass(createBufferizeLoops());
    leaveBuffersToKernels();
    passes.addPass(createCheckTypes({emulateUnsupportedFloatTypes}));
    // Here to save the next stages work, and again below because fusing linalg
    // ops and unrolling vectors bring more casts together.
    FoldCastsOptions folding = {mergeTruncations, overflow};
    passes.addPass(createFoldCasts(folding));
    passes.addPass(createLowerToLoops());

    passes.addPass(createPackFactors());
    passes.addPass(createSplitReductions({sums}));
    passes.addPass(createFormDispatches());
    passes.addPass(createPlanBuffers());
    passes.addPass(createGenerateKernels({denormals}));
    passes.addPass(createLowerReports());

    onKernels(createUnrollVectors());
    onKernels(createFoldCasts(folding));
    onKernels(createFormMix({assumeUnitInterval, /*target=*/""}));
    onKernels(createFuseProducts());
    onKernels(createFactorScales());
    passes.addPass(createLowerKernels({debugInfo}));
    onKernels(createSplitComplex());
    passes.addPass(createWriteDescription({externalWeights, denormals}));

    onKernels(createCSEPass());
    onKernels(createGuardArithmetic({denormals}));
    onKernels(createOutlineExpansions({denormals}));
    onKernels(createEmulateFloatsInKernels({overflow, denormals}));
    onKernels(createExpandMath());
    onKernels(createCSEPass());
    // Again, for the chains of small floats that stayed in f32.
    onKernels(createFuseProducts());

    passes.addPass(createConvertKernels());
    passes.addPass(createFloatControls());
    passes.addPass(createUpdateVce());
    return passes;
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    stages().getDependentDialects(registry);
    registerDialect(registry);
  }

  /// Keeps the diagnostics of `run` in `said`.
  static LogicalResult runQuietly(MLIRContext *context,
                                  std::vector<Diagnostic> &said,
                                  function_ref<LogicalResult()> run) {
    ScopedDiagnosticHandler keep(context, [&](Diagnostic &diagnostic) {
      said.push_back(std::move(diagnostic));
    });
    return run();
  }

  /// Hides each of `optional` that fails by itself, with a warning.
  bool dropFailing(ModuleOp module, ArrayRef<FunctionOpInterface> optional) {
    bool hasDropped = false;
    for (FunctionOpInterface function : optional) {
      IRMapping copies;
      OwningOpRef<Operation *> trial = module->clone(copies);
      trial->walk([&](FunctionOpInterface other) {
        if (other != copies.lookup(function.getOperation()))
          hideEntryPoint(other);
      });
      PassManager passes(&getContext());
      static_cast<OpPassManager &>(passes) = stages();
      passes.enableVerifier(false);
      std::vector<Diagnostic> said;
      if (succeeded(runQuietly(&getContext(), said,
                               [&] { return passes.run(*trial); })))
        continue;
      bool isKernel = isa<gpu::GPUFuncOp>(*function);
      InFlightDiagnostic warning =
          emitWarning(function.getLoc())
          << (isKernel ? "the kernel '" : "the host function '")
          << function.getName()
          << (isKernel ? "' can run only through its launches"
                       : "' is left out of the program");
      for (Diagnostic &cause : said)
        if (cause.getSeverity() == DiagnosticSeverity::Error)
          warning.attachNote(cause.getLocation()) << cause.str();
      hideEntryPoint(function);
      hasDropped = true;
    }
    return hasDropped;
  }

  /// After a failure, tries again without the entry points that are at fault,
  /// if the program can do without them. Only one attempt's diagnostics show.
  LogicalResult run(ModuleOp module) {
    OpPassManager passes = stages();
    if (optionalFunctions(module).empty())
      return runPipeline(passes, module);
    OwningOpRef<ModuleOp> original = module.clone();
    std::vector<Diagnostic> said, saidAgain;
    LogicalResult outcome = runQuietly(
        &getContext(), said, [&] { return runPipeline(passes, module); });
    if (failed(outcome) && succeeded(runQuietly(&getContext(), saidAgain, [&] {
          // A kernel whose launches fail too is at fault itself.
          if (!dropFailing(*original, optionalFunctions(*original)) &&
              !dropFailing(*original, optionalKernels(*original)))
            return failure();
          module.getBodyRegion().takeBody(original->getBodyRegion());
          module->setAttrs((*original)->getAttrDictionary());
          return runPipeline(passes, module);
        })))
      said = std::move(saidAgain), outcome = success();
    for (Diagnostic &diagnostic : said)
      getContext().getDiagEngine().emit(std::move(diagnostic));
    return outcome;
  }

  void runOnOperation() override {
    bool startsExplaining = explain && !isExplaining(&getContext());
    if (startsExplaining)
      startExplaining(getContext());
    if (failed(Target::applyOption(target, getOperation())) ||
        failed(run(getOperation())))
      signalPassFailure();
    if (startsExplaining)
      getContext().setRemarkEngine(nullptr);
  }

  auto listOptions() {
    // The options of a pass form one subcommand.
    return llvm::make_second_range((*target.Subs.begin())->OptionsMap);
  }
};
} // namespace

std::unique_ptr<Pass>
createPipelineAndOptions(SmallVectorImpl<llvm::cl::Option *> &options) {
  auto pass = std::make_unique<PipelinePass>();
  // Those that LLVM adds to every subcommand belong to no single one.
  for (llvm::cl::Option *option : pass->listOptions())
    if (!option->Subs.contains(&llvm::cl::SubCommand::getAll()))
      options.push_back(option);
  llvm::sort(options, [](auto *a, auto *b) { return a->ArgStr < b->ArgStr; });
  return pass;
}

} // namespace mlir::spirv_ext
