// What Python can call. MLIR is built without exceptions and RTTI, and nanobind
// needs both, so only plain types and the C API's handles cross this header.

#ifndef SPIRV_EXT_TOOLS_API_H
#define SPIRV_EXT_TOOLS_API_H

#include "mlir-c/IR.h"

#include <string>
#include <string_view>
#include <vector>

namespace mlir::spirv_ext::api {

struct Source {
  /// MLIR text or bytecode, or a SPIR-V binary.
  std::string_view contents;
  /// What diagnostics call it.
  std::string name;
};

struct CompileOptions {
  /// The options of `spirv-ext-pipeline`, each a name and a value.
  std::vector<std::pair<std::string, std::string>> pipeline;
  bool printStages, printTiming, verifyStages;
};

struct Outcome {
  bool succeeded = false;
  std::string output, diagnostics;
  /// The stages and timing that the options asked for.
  std::string report;
  /// The name and the blob of each weight that stays out of the binary.
  std::vector<std::pair<std::string, std::string>> weights;
};

void registerPasses();
void registerDialect(MlirDialectRegistry registry);

// Each of these works in a context of its own, so any thread may call it.

Outcome compile(const Source &source, const CompileOptions &options);
Outcome serialize(const Source &source);
/// The output is MLIR text.
Outcome deserialize(const Source &source);

// The commands. Each parses LLVM's global options, so a process runs only one.

int optMain(const std::vector<std::string> &arguments,
            const std::string &version);
int translateMain(const std::vector<std::string> &arguments,
                  const std::string &version);

} // namespace mlir::spirv_ext::api

#endif
