#include "Tools/Api.h"

#include "Pipeline/Pipeline.h"
#include "Tools/Diagnostics.h"
#include "Tools/Source.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/CAPI/IR.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"

namespace mlir::spirv_ext::api {

void registerPasses() { spirv_ext::registerPasses(); }

void registerDialect(MlirDialectRegistry registry) {
  spirv_ext::registerDialect(*unwrap(registry));
}

/// Upstream's driver has no place for limits around its reader alone.
static bool isReadableWithinLimits(llvm::MemoryBufferRef bytecode) {
  Source &source = *new Source(llvm::MemoryBuffer::getMemBuffer(bytecode));
  DiagnosticPrinter printer(*source.manager, source.context);
  source.context.allowUnregisteredDialects();
  return bool(source.parse());
}

int optMain(const std::vector<std::string> &arguments,
            const std::string &version) {
  llvm::cl::AddExtraVersionPrinter([version](raw_ostream &out) {
    out << "mlir-spirv-ext " << version << "\n";
  });
  std::vector<char *> argv;
  for (const std::string &argument : arguments)
    argv.push_back(const_cast<char *>(argument.c_str()));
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
      readInput(from), to, [&](Buffer input, raw_ostream &out) {
        if (isBytecode(*input) && !isReadableWithinLimits(*input))
          return failure();
        return MlirOptMain(out, std::move(input), registry, config);
      });
}

} // namespace mlir::spirv_ext::api
