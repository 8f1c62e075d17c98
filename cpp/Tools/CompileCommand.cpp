#include "Pipeline/Pipeline.h"
#include "Target/Binary.h"
#include "Tools/Commands.h"
#include "Tools/CompileFlags.h"
#include "Tools/Crashes.h"
#include "Tools/Diagnostics.h"
#include "Tools/Safetensors.h"
#include "Tools/Source.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Support/Timing.h"
#include "llvm/Support/Path.h"

#include <unistd.h>

namespace mlir::spirv_ext {

static LogicalResult save(ModuleOp module, StringRef binary,
                          const std::string &path, bool isChild) {
  std::string header;
  FailureOr<SmallVector<StringRef>> weights = encodeWeights(module, header);
  if (failed(weights))
    return failure();
  SmallString<128> weightsPath(path);
  llvm::sys::path::replace_extension(weightsPath, "safetensors");
  SmallVector<OutputFile> files = {{path, {binary}}};
  if (isChild) {
    if (failed(writeDescriptor(kWeightsDescriptor, {"<weights>", *weights})))
      return failure();
  } else if (!weights->empty()) {
    if (!isReplaceable(path) || weightsPath == path) {
      printError("error: cannot save to '" + path +
                 "': the weights need a .safetensors file beside it\n");
      return failure();
    }
    files.push_back({weightsPath.str().str(), *weights});
  }
  return writeFiles(files);
}

static LogicalResult compile(Source &source, CompileFlags flags, bool isChild) {
  llvm::raw_fd_ostream report(isChild ? kReportDescriptor : STDERR_FILENO,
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
  parsing.stop();

  PassManager passes(&source.context);
  passes.enableVerifier(flags.verifiesStages);
  passes.enableTiming(total);
  if (flags.printsStages)
    passes.enableIRPrinting(
        nullptr, [](Pass *, Operation *) { return true; },
        /*printModuleScope=*/false,
        /*printAfterOnlyOnChange=*/true,
        /*printAfterOnlyOnFailure=*/false, report);
  passes.addPass(std::move(flags.pipeline));
  if (failed(passes.run(module)))
    return failure();

  TimingScope writing = total.nest("Verify and serialize");
  if (failed(verify(module)))
    return failure();
  FailureOr<std::string> binary = writeBinary(module);
  return failure(failed(binary) ||
                 failed(save(module, *binary, flags.output, isChild)));
}

int compileMain(const Invocation &invocation) {
  CompileFlags flags = parseCompileFlags(invocation);
  Buffer input = readInput(flags.input, invocation.nameOfStdin);
  if (!input)
    return 1;
  // Never freed, nor is the module: the process is about to end.
  Source &source = *new Source(std::move(input));
  DiagnosticPrinter printer(*source.manager, source.context);
  return failed(compile(source, std::move(flags), invocation.isChild));
}

} // namespace mlir::spirv_ext
