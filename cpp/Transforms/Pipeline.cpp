#include "Target/Target.h"
#include "Transforms/EmulateFloats.h"
#include "Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Transforms/Passes.h"

namespace mlir::spirv_ext {

#define GEN_PASS_DEF_PIPELINE
#define GEN_PASS_REGISTRATION
#include "Transforms/Passes.h.inc"

void registerPasses() { registerSpirvExtPasses(); }

FailureOr<bool> parseSwitch(Operation *root, StringRef name, StringRef value,
                            StringRef off, StringRef on) {
  if (value == off || value == on)
    return value == on;
  emitError(UnknownLoc::get(root->getContext()))
      << "unknown " << name << " '" << value << "'; expected '" << off
      << "' or '" << on << "'";
  return failure();
}

namespace {
/// A stage that is a pass only so that IR printing and timing show it.
struct Stage final : PassWrapper<Stage, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Stage)

  Stage(StringRef name, std::function<LogicalResult(ModuleOp)> body)
      : name(name), body(std::move(body)) {}

  StringRef getName() const override { return name; }
  void runOnOperation() override {
    if (failed(body(getOperation())))
      signalPassFailure();
  }

  StringRef name;
  std::function<LogicalResult(ModuleOp)> body;
};

struct PipelinePass final : impl::PipelineBase<PipelinePass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    registerDialect(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<bool> saturate =
        parseSwitch(module, "overflow", overflow, "ieee", "saturate");
    FailureOr<bool> flush =
        parseSwitch(module, "denormals", denormals, "preserve", "flush");
    if (failed(saturate) || failed(flush) ||
        failed(Target::applyOption(target, module)))
      return signalPassFailure();

    OpPassManager passes(ModuleOp::getOperationName());
    auto addStage = [&](StringRef name, auto body) {
      passes.addPass(std::make_unique<Stage>(name, body));
    };
    addStage("GatherKernels", [&](ModuleOp module) {
      return gatherKernels(module, emulateUnsupportedFloatTypes);
    });
    // Before the schedule to save it work, and after it because fusing linalg
    // ops and unrolling vectors bring more casts together.
    FoldCastsOptions folding = {mergeTruncations, overflow};
    passes.addPass(createFoldCasts(folding));
    addStage("ScheduleTensors", scheduleTensors);
    addStage("LowerToLoops", lowerToLoops);
    addStage("UnrollVectors", unrollVectors);
    passes.addPass(createFoldCasts(folding));
    passes.addPass(createFormMix({assumeUnitInterval, /*target=*/""}));
    addStage("FuseProducts", fuseProducts);
    addStage("FactorScales", factorScales);
    addStage("LowerKernels", lowerKernels);
    passes.addPass(createCSEPass());
    addStage("OutlineExpansions", outlineExpansions);
    addStage("EmulateFloats", [&](ModuleOp module) {
      return emulateFloats(module, {*saturate, *flush, /*mayEmitSpirv=*/true});
    });
    addStage("ExpandMath", expandMath);
    passes.addPass(createCSEPass());
    // Again, for the chains of small floats that stayed in f32.
    addStage("FuseProducts", fuseProducts);
    addStage("ConvertKernels", convertKernels);
    passes.addPass(createFloatControls());
    passes.addPass(createUpdateVce());
    if (failed(runPipeline(passes, module)))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::spirv_ext
