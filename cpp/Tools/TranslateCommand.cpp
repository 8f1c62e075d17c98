#include "Target/Binary.h"
#include "Tools/Commands.h"
#include "Tools/Diagnostics.h"
#include "Tools/Source.h"
#include "mlir/IR/AsmState.h"
#include "mlir/Support/Timing.h"
#include "mlir/Support/ToolUtilities.h"
#include "llvm/Support/CommandLine.h"

namespace mlir::spirv_ext {

namespace cl = llvm::cl;

static LogicalResult serialize(Source &source, raw_ostream &out) {
  OwningOpRef<ModuleOp> module = source.parse();
  if (!module)
    return failure();
  FailureOr<std::string> binary = writeBinary(*module);
  if (succeeded(binary))
    out << *binary;
  return binary;
}

static LogicalResult deserialize(Source &source, raw_ostream &out) {
  OwningOpRef<spirv::ModuleOp> module = source.deserialize();
  if (module)
    out << *module.get().getOperation();
  return success(bool(module));
}

int translateMain(const Invocation &invocation) {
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
  cl::AddExtraVersionPrinter([](raw_ostream &out) { out << kVersion; });
  cl::ParseCommandLineOptions(invocation.arguments.size(),
                              invocation.arguments.data(),
                              "SPIR-V translation\n");

  DefaultTimingManager timing;
  applyDefaultTimingManagerCLOptions(timing);
  auto *run = direction == Serialize ? serialize : deserialize;
  auto translate = [&](Buffer part, raw_ostream &out) -> LogicalResult {
    TimingScope scope = timing.getRootScope();
    // Never freed: a failed read of a damaged binary may leave it unfit to be.
    Source &source = *new Source(std::move(part));
    if (!verifyDiagnostics) {
      DiagnosticPrinter printer(*source.manager, source.context);
      return run(source, out);
    }
    SourceMgrDiagnosticVerifierHandler handler(*source.manager,
                                               &source.context);
    (void)run(source, out);
    return handler.verify();
  };
  return transformFile(readInput(from, invocation.nameOfStdin), to,
                       [&](Buffer input, raw_ostream &out) {
                         return splitAndProcessBuffer(
                             std::move(input), translate, out,
                             split ? kDefaultSplitMarker : "");
                       });
}

} // namespace mlir::spirv_ext
