// The order of the stages. docs/architecture.md says what each one is for.

#include "Pipeline/Pipeline.h"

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
    passes.addPass(createLowerTosa());
    passes.addPass(createNormalizeInput({accumulate, sums}));
    passes.addPass(
        createSetPrecision({fastmath, matmul, accumulate, demoteF64}));
    passes.addPass(createCheckTypes({emulateUnsupportedFloatTypes}));
    // Here to save the next stages work, and again below because fusing linalg
    // ops and unrolling vectors bring more casts together.
    FoldCastsOptions folding = {mergeTruncations, overflow};
    passes.addPass(createFoldCasts(folding));
    passes.addPass(createLowerToLoops());

    passes.addPass(createSplitReductions({sums}));
    passes.addPass(createFormDispatches());
    passes.addPass(createPlanBuffers());
    passes.addPass(createGenerateKernels({denormals}));

    onKernels(createUnrollVectors());
    onKernels(createFoldCasts(folding));
    onKernels(createFormMix({assumeUnitInterval, /*target=*/""}));
    onKernels(createFuseProducts());
    onKernels(createFactorScales());
    passes.addPass(createLowerKernels());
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

  void runOnOperation() override {
    OpPassManager passes = stages();
    if (failed(Target::applyOption(target, getOperation())) ||
        failed(runPipeline(passes, getOperation())))
      signalPassFailure();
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
