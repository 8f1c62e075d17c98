#include "Dialect/Dialect.h"
#include "Target/Binary.h"
#include "Tools/Commands.h"
#include "Tools/CompileFlags.h"
#include "Tools/Diagnostics.h"
#include "Tools/Reports.h"
#include "Tools/Source.h"
#include "Tools/WeightStream.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Support/Timing.h"

#include <unistd.h>

namespace mlir::spirv_ext {

static LogicalResult compile(Source &source, CompileFlags flags,
                             const Invocation &invocation) {
  bool isChild = invocation.isChild;
  llvm::raw_fd_ostream report(isChild ? kReportDescriptor : STDERR_FILENO,
                              /*shouldClose=*/false);
  llvm::raw_fd_ostream explanation(isChild ? kRemarksDescriptor : STDERR_FILENO,
                                   /*shouldClose=*/false);
  DefaultTimingManager timing;
  timing.setEnabled(flags.printsTiming);
  timing.setOutput(
      createOutputStrategy(DefaultTimingManager::OutputFormat::Text, report));
  TimingScope total = timing.getRootScope();

  TimingScope parsing = total.nest("Parser");
  ModuleOp module = source.parse().release();
  if (!module)
    return failure();
  llvm::StringSet<> unsignedBlobs = findUnsignedBlobs(module);
  parsing.stop();

  PassManager passes(&source.context);
  passes.enableVerifier(flags.verifiesStages);
  passes.enableTiming(total);
  if (flags.printsStages || !flags.printedStages.empty())
    passes.enableIRPrinting(
        nullptr,
        [&](Pass *pass, Operation *) {
          return flags.printsStages ||
                 llvm::is_contained(flags.printedStages, pass->getArgument());
        },
        /*printModuleScope=*/false,
        /*printAfterOnlyOnChange=*/flags.printsStages,
        /*printAfterOnlyOnFailure=*/false, report);
  if (!flags.reproducer.empty())
    passes.enableCrashReproducerGeneration(flags.reproducer,
                                           flags.hasLocalReproducer);
  if (flags.printsStatistics)
    printStatistics(passes, report);
  if (flags.explains)
    printRemarks(source.context, explanation);
  if (flags.hasDebugInfo)
    source.nameArguments(module);
  passes.addPass(std::move(flags.pipeline));
  if (failed(passes.run(module)))
    return failure();

  TimingScope writing = total.nest("Verify and serialize");
  if (failed(verify(module)))
    return failure();
  FailureOr<std::string> binary = writeBinary(module);
  if (failed(binary))
    return failure();
  if (!isChild && module->hasAttr(kWeightsAttr)) {
    // Nothing is destroyed, and so printed, once Python has the process.
    writing.stop();
    total.stop();
    timing.print();
    report.flush();
    explanation.flush();
    return saveThroughPython(module, unsignedBlobs, *binary, flags.output,
                             invocation.arguments.front());
  }
  if (failed(writeWeights(module, unsignedBlobs, kWeightsDescriptor)))
    return failure();
  return writeFile(flags.output, *binary);
}

int compileMain(const Invocation &invocation) {
  CompileFlags flags = parseCompileFlags(invocation);
  Buffer input = readInput(flags.input, invocation.nameOfStdin);
  if (!input)
    return 1;
  // Never freed, nor is the module: the process is about to end.
  Source &source = *new Source(std::move(input));
  DiagnosticPrinter printer(*source.manager, source.context);
  return failed(compile(source, std::move(flags), invocation));
}

} // namespace mlir::spirv_ext
