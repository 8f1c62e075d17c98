#include "Pipeline/Pipeline.h"
#include "Target/Binary.h"
#include "Tools/Api.h"
#include "Tools/Guard.h"
#include "Tools/Source.h"
#include "mlir/CAPI/IR.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Support/Timing.h"

namespace mlir::spirv_ext::api {

void registerPasses() { spirv_ext::registerPasses(); }

void registerDialect(MlirDialectRegistry registry) {
  spirv_ext::registerDialect(*unwrap(registry));
}

using Sources = std::shared_ptr<llvm::SourceMgr>;

/// Runs `work` in a new context, and collects what it reports.
static Outcome inNewContext(
    const Source &source, bool isBinary,
    function_ref<FailureOr<std::string>(const Sources &, MLIRContext &)> work) {
  static const DialectRegistry &registry = *[] {
    auto *all = new DialectRegistry;
    registerEverything(*all);
    return all;
  }();
  Outcome outcome;
  llvm::raw_string_ostream errors(outcome.diagnostics);
  outcome.succeeded =
      succeeded(runGuarded(source.name, errors, [&]() -> LogicalResult {
        auto buffer =
            isBinary
                ? llvm::MemoryBuffer::getMemBuffer(source.contents, source.name)
                : copyIfWithinLimits(source.contents, source.name, errors);
        if (!buffer)
          return failure();
        auto sources = std::make_shared<llvm::SourceMgr>();
        sources->AddNewSourceBuffer(std::move(buffer), SMLoc());
        MLIRContext context(registry, MLIRContext::Threading::DISABLED);
        context.printOpOnDiagnostic(false);
        SourceMgrDiagnosticHandler handler(*sources, &context, errors);
        FailureOr<std::string> output = work(sources, context);
        if (succeeded(output))
          outcome.output = std::move(*output);
        return output;
      }));
  return outcome;
}

Outcome compile(const Source &source, const CompileOptions &options) {
  std::string report;
  decltype(Outcome::weights) weights;
  llvm::raw_string_ostream reportStream(report);
  Outcome outcome = inNewContext(
      source, /*isBinary=*/false,
      [&](const Sources &sources,
          MLIRContext &context) -> FailureOr<std::string> {
        DefaultTimingManager timing;
        timing.setEnabled(options.printTiming);
        timing.setOutput(createOutputStrategy(
            DefaultTimingManager::OutputFormat::Text, reportStream));
        TimingScope total = timing.getRootScope();

        TimingScope parsing = total.nest("Parser");
        OwningOpRef<ModuleOp> module = parseSource(sources, context);
        if (!module)
          return failure();
        parsing.stop();

        PassManager passes(&context);
        passes.enableVerifier(options.verifyStages);
        passes.enableTiming(total);
        if (options.printStages)
          passes.enableIRPrinting(
              nullptr, [](Pass *, Operation *) { return true; },
              /*printModuleScope=*/false,
              /*printAfterOnlyOnChange=*/true,
              /*printAfterOnlyOnFailure=*/false, reportStream);
        std::unique_ptr<Pass> pipeline = createPipelineWith(options.pipeline);
        if (!pipeline)
          return module->emitError("an option is unknown");
        passes.addPass(std::move(pipeline));
        if (failed(passes.run(*module)))
          return failure();
        TimingScope writing = total.nest("Verify and serialize");
        if (failed(verify(*module)))
          return failure();
        if (auto blobs = module.get()->getAttrOfType<ArrayAttr>(kWeightsAttr))
          for (auto blob : blobs.getAsRange<DenseResourceElementsAttr>())
            weights.emplace_back(
                blob.getRawHandle().getKey(),
                std::string(blob.getData().begin(), blob.getData().end()));
        return writeBinary(*module);
      });
  outcome.report = std::move(report);
  outcome.weights = std::move(weights);
  return outcome;
}

Outcome serialize(const Source &source) {
  return inNewContext(source, /*isBinary=*/false, serializeSource);
}

Outcome deserialize(const Source &source) {
  return inNewContext(source, /*isBinary=*/true,
                      [](const Sources &sources, MLIRContext &context) {
                        return deserializeSource(*sources, context);
                      });
}

} // namespace mlir::spirv_ext::api
