// Both commands write their output only once all went well, so that a failure
// leaves an existing file as it was.

#include "Tools/Api.h"
#include "Tools/Guard.h"
#include "Tools/Source.h"
#include "mlir/IR/AsmState.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Support/Timing.h"
#include "mlir/Support/ToolUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/ToolOutputFile.h"

namespace mlir::spirv_ext::api {

namespace cl = llvm::cl;

static std::vector<char *>
prepareCommandLine(const std::vector<std::string> &arguments,
                   const std::string &version) {
  cl::AddExtraVersionPrinter([version](raw_ostream &out) {
    out << "mlir-spirv-ext " << version << "\n";
  });
  std::vector<char *> pointers;
  for (const std::string &argument : arguments)
    pointers.push_back(const_cast<char *>(argument.c_str()));
  return pointers;
}

using Buffer = std::unique_ptr<llvm::MemoryBuffer>;

/// Returns the exit status.
static int
transformFile(StringRef from, StringRef to, bool isBinary,
              function_ref<LogicalResult(Buffer, raw_ostream &)> transform) {
  std::string problem, output;
  Buffer input = openInputFile(from, &problem);
  if (!input) {
    llvm::errs() << "error: " << problem << "\n";
    return 1;
  }
  std::string name = input->getBufferIdentifier().str();
  if (!isBinary &&
      !(input = copyIfWithinLimits(input->getBuffer(), name, llvm::errs())))
    return 1;
  llvm::raw_string_ostream stream(output);
  LogicalResult result = runGuarded(
      name, llvm::errs(), [&] { return transform(std::move(input), stream); });
  // Tests of split input read what the parts that succeeded printed.
  if (failed(result) && to != "-")
    return 1;

  std::error_code error;
  llvm::raw_fd_ostream file(to, error);
  if (!error) {
    (file << output).flush();
    error = file.error();
    file.clear_error();
  }
  if (error)
    llvm::errs() << "error: cannot write '" << to << "': " << error.message()
                 << "\n";
  return failed(result) || error;
}

int optMain(const std::vector<std::string> &arguments,
            const std::string &version) {
  std::vector<char *> argv = prepareCommandLine(arguments, version);
  registerAllPasses();
  DialectRegistry registry;
  registerEverything(registry);
  auto [from, to] = registerAndParseCLIOptions(
      argv.size(), argv.data(), "MLIR optimizer with the spirv-ext passes\n",
      registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses()) {
    LogicalResult listed =
        MlirOptMain(argv.size(), argv.data(), from, to, registry);
    llvm::outs().flush();
    return failed(listed);
  }
  return transformFile(
      from, to, /*isBinary=*/false, [&](Buffer input, raw_ostream &out) {
        MLIRContext trial(registry, MLIRContext::Threading::DISABLED);
        trial.allowUnregisteredDialects();
        if (failed(tryInChildIfBytecode(*input, trial)))
          return failure();
        return MlirOptMain(out, std::move(input), registry, config);
      });
}

int translateMain(const std::vector<std::string> &arguments,
                  const std::string &version) {
  enum Direction { Serialize, Deserialize };
  static cl::OptionCategory ours("Translation");
  static cl::opt<Direction> direction(
      cl::desc("Direction"), cl::Required, cl::cat(ours),
      cl::values(
          clEnumValN(Serialize, "serialize-spirv", "MLIR to a SPIR-V binary"),
          clEnumValN(Deserialize, "deserialize-spirv",
                     "A SPIR-V binary to MLIR")));
  static cl::opt<std::string> from(cl::Positional, cl::desc("<input file>"),
                                   cl::init("-"), cl::cat(ours));
  static cl::opt<std::string> to("o", cl::desc("Output file"), cl::init("-"),
                                 cl::cat(ours));
  static cl::opt<bool> split(
      "split-input-file", cl::cat(ours),
      cl::desc("Translate each part between '// -----' lines"));
  static cl::opt<bool> verifyDiagnostics(
      "verify-diagnostics", cl::cat(ours),
      cl::desc("Check the diagnostics against the 'expected-*' comments"));
  static cl::opt<bool> noImplicitModule(
      "no-implicit-module", cl::cat(ours),
      cl::desc(
          "Accepted as by mlir-translate; the module is found either way"));
  registerAsmPrinterCLOptions();
  registerMLIRContextCLOptions();
  registerDefaultTimingManagerCLOptions();
  cl::HideUnrelatedOptions(ours);
  std::vector<char *> argv = prepareCommandLine(arguments, version);
  cl::ParseCommandLineOptions(argv.size(), argv.data(), "SPIR-V translation\n");

  DialectRegistry registry;
  registerEverything(registry);
  DefaultTimingManager timing;
  applyDefaultTimingManagerCLOptions(timing);
  auto translate = [&](Buffer part, raw_ostream &out) -> LogicalResult {
    TimingScope scope = timing.getRootScope();
    MLIRContext context(registry, MLIRContext::Threading::DISABLED);
    context.printOpOnDiagnostic(false);
    auto sources = std::make_shared<llvm::SourceMgr>();
    sources->AddNewSourceBuffer(std::move(part), SMLoc());
    auto run = [&]() -> LogicalResult {
      FailureOr<std::string> output =
          direction == Serialize ? serializeSource(sources, context)
                                 : deserializeSource(*sources, context);
      if (succeeded(output))
        out << *output;
      return output;
    };
    if (!verifyDiagnostics) {
      SourceMgrDiagnosticHandler handler(*sources, &context);
      return run();
    }
    SourceMgrDiagnosticVerifierHandler handler(*sources, &context);
    (void)run();
    return handler.verify();
  };
  return transformFile(
      from, to, direction == Deserialize, [&](Buffer input, raw_ostream &out) {
        return splitAndProcessBuffer(std::move(input), translate, out,
                                     split ? kDefaultSplitMarker : "");
      });
}

} // namespace mlir::spirv_ext::api
