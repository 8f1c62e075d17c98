// The executable is spirv-ext-compile. Python also runs it for other jobs, with
// private arguments ahead of the rest.

#include "Pipeline/Pipeline.h"
#include "Tools/Commands.h"
#include "Tools/Diagnostics.h"
#include "Tools/Source.h"
#include "mlir/Pass/PassRegistry.h"

#include <csignal>
#include <sys/prctl.h>
#include <unistd.h>

// Upstream's list of dialects also registers code generators for other GPUs,
// which would bring all of LLVM. The linker takes these in their place.
namespace mlir {
namespace NVVM {
void registerNVVMTargetInterfaceExternalModels(DialectRegistry &) {}
} // namespace NVVM
namespace ROCDL {
void registerROCDLTargetInterfaceExternalModels(DialectRegistry &) {}
} // namespace ROCDL
namespace xevm {
void registerXeVMTargetInterfaceExternalModels(DialectRegistry &) {}
} // namespace xevm
} // namespace mlir

using namespace mlir;
using namespace mlir::spirv_ext;

/// Runs a pipeline for the bindings of another MLIR. The generic form is the
/// one that changes least between releases, and needs no dialect to be read.
static int passesMain(const Invocation &invocation) {
  registerPasses();
  Buffer input = readInput("-", invocation.nameOfStdin);
  if (!input)
    return 1;
  Source source(std::move(input));
  DiagnosticPrinter printer(*source.manager, source.context);
  // Other ops of that MLIR pass through, if it printed them in generic form.
  source.context.allowUnregisteredDialects();
  OwningOpRef<ModuleOp> module = source.parse();
  FailureOr<OpPassManager> pipeline =
      parsePassPipeline(invocation.arguments.back());
  if (!module || failed(pipeline))
    return 1;
  PassManager passes(&source.context);
  static_cast<OpPassManager &>(passes) = std::move(*pipeline);
  if (failed(passes.run(*module)))
    return 1;
  std::string text;
  llvm::raw_string_ostream stream(text);
  module->print(stream, OpPrintingFlags()
                            .printGenericOpForm()
                            .enableDebugInfo()
                            .elideLargeResourceString(0));
  return failed(writeFile("-", text));
}

int main(int count, const char **arguments) {
  Invocation invocation;
  invocation.arguments.assign(arguments, arguments + count);
  StringRef job = "compile";
  for (; invocation.arguments.size() > 1;
       invocation.arguments.erase(invocation.arguments.begin() + 1)) {
    StringRef argument = invocation.arguments[1];
    if (argument.consume_front("--private-job=")) {
      job = argument;
    } else if (argument.consume_front("--private-name=")) {
      invocation.nameOfStdin = argument;
    } else if (argument.consume_front("--private-parent=")) {
      invocation.isChild = true;
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (argument != std::to_string(getppid()))
        return 1;
    } else {
      break;
    }
  }
  // All output is flushed by then, and the destructors only take time.
  _exit(job == "translate" ? translateMain(invocation)
        : job == "passes"  ? passesMain(invocation)
                           : compileMain(invocation));
}
