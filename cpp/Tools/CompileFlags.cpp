// LLVM's own parser of flags would offer hundreds of LLVM's, and knows no exit
// status but 1.

#include "Tools/CompileFlags.h"

#include "Pipeline/Pipeline.h"
#include "Tools/Crashes.h"
#include "mlir/Pass/PassRegistry.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <unistd.h>

namespace mlir::spirv_ext {

namespace cl = llvm::cl;

constexpr StringLiteral kUsage =
    "usage: spirv-ext-compile [IN] [-o OUT.spv] [options]\n";

[[noreturn]] static void misuse(const Twine &message) {
  printError(kUsage + "spirv-ext-compile: error: " + message + "\n");
  _exit(2);
}

[[noreturn]] static void answer(StringRef text) {
  (llvm::outs() << text).flush();
  _exit(0);
}

static bool isSwitch(const cl::Option &option) {
  return option.getValueExpectedFlag() == cl::ValueOptional;
}

static std::string help(ArrayRef<cl::Option *> options) {
  std::string text = kUsage.str();
  llvm::raw_string_ostream out(text);
  auto describe = [&](const Twine &flag, StringRef meaning) {
    out << "  " << flag << "\n      " << meaning << "\n";
  };
  out << "\nCompile gpu.func kernels and public functions to "
         "SPIR-V.\n\n";
  describe("IN", "MLIR text or bytecode (default: -)");
  describe("-o OUT.spv", "The binary (default: -)");
  for (cl::Option *option : options)
    describe("--" + option->ArgStr +
                 (isSwitch(*option)          ? "[=true|false]"
                  : option->ValueStr.empty() ? " TEXT"
                                             : " " + option->ValueStr.str()),
             option->HelpStr);
  describe("-g", "The same as --debug-info");
  describe("--mlir-print-ir-after-all",
           "Print the IR after each stage that changes it");
  describe("--mlir-print-ir-after STAGE,...",
           "Print the IR after these stages");
  describe("--mlir-pass-pipeline-crash-reproducer FILE",
           "If a stage fails or crashes, write its input there, for "
           "spirv-ext-opt --run-reproducer");
  describe("--mlir-pass-pipeline-local-reproducer",
           "Write the input of just the stage that failed");
  describe("--mlir-pass-statistics", "Print what each stage counts");
  describe("--mlir-timing", "Time each stage");
  describe("--verify-each", "Verify the IR after each stage");
  describe("-h, --help, --version", "Print this page, or the version");
  return text;
}

/// A choice that ends in a colon is followed by more text.
static void checkChoice(const cl::Option &option, StringRef value) {
  StringRef choices = isSwitch(option) ? "true|false" : option.ValueStr;
  StringRef word = value.take_front(value.contains(':') ? value.find(':') + 1
                                                        : value.size());
  if (!choices.empty() && !llvm::is_contained(llvm::split(choices, '|'), word))
    misuse("--" + option.ArgStr + ": invalid choice: '" + value +
           "' (choose from " + choices + ")");
}

static bool isSameFile(StringRef a, StringRef b) {
  SmallString<128> first(a), second(b);
  llvm::sys::path::remove_dots(first);
  llvm::sys::path::remove_dots(second);
  return first == second ||
         (llvm::sys::fs::is_regular_file(a) && llvm::sys::fs::equivalent(a, b));
}

CompileFlags parseCompileFlags(const Invocation &invocation) {
  CompileFlags flags;
  SmallVector<cl::Option *> options;
  flags.pipeline = createPipelineAndOptions(options);
  SmallVector<StringRef> files;
  ArrayRef<const char *> rest = ArrayRef(invocation.arguments).drop_front();
  while (!rest.empty()) {
    StringRef argument = rest.consume_front();
    if (argument == "-g")
      argument = "--debug-info";
    StringRef name = argument.split('=').first;
    auto value = [&]() -> StringRef {
      if (name != argument)
        return argument.split('=').second;
      if (rest.empty())
        misuse(name + " needs a value");
      return rest.consume_front();
    };
    auto *option = llvm::find_if(options, [&](cl::Option *each) {
      return name.starts_with("--") && name.drop_front(2) == each->ArgStr;
    });
    if (option != options.end()) {
      StringRef text =
          isSwitch(**option) && name == argument ? "true" : value();
      // Python wants the pass's own words, which are a `CompileError`.
      if (!invocation.isChild)
        checkChoice(**option, text);
      (*option)->addOccurrence(0, (*option)->ArgStr, text);
      if (name == "--explain" || name == "--debug-info")
        (name == "--explain" ? flags.explains : flags.hasDebugInfo) =
            text == "true";
    } else if (argument == "--") {
      llvm::append_range(files, std::exchange(rest, {}));
    } else if (argument == "-" || !argument.starts_with("-")) {
      files.push_back(argument);
    } else if (argument.starts_with("-o")) {
      flags.output = name == "-o" ? value() : argument.drop_front(2);
    } else if (argument == "-h" || argument == "--help") {
      answer(help(options));
    } else if (argument == "--version") {
      answer(kVersion);
    } else if (argument == "--mlir-print-ir-after-all") {
      flags.printsStages = true;
    } else if (name == "--mlir-print-ir-after") {
      registerPasses();
      for (StringRef stage : llvm::split(value(), ',')) {
        if (stage != "cse" && !PassInfo::lookup(stage))
          misuse(name + ": no stage is called '" + stage + "'");
        flags.printedStages.push_back(stage.str());
      }
    } else if (name == "--mlir-pass-pipeline-crash-reproducer") {
      flags.reproducer = value();
    } else if (argument == "--mlir-pass-pipeline-local-reproducer") {
      flags.hasLocalReproducer = true;
    } else if (argument == "--mlir-pass-statistics") {
      flags.printsStatistics = true;
    } else if (argument == "--mlir-timing") {
      flags.printsTiming = true;
    } else if (argument == "--verify-each") {
      flags.verifiesStages = true;
    } else {
      misuse("unrecognized arguments: " + argument);
    }
  }
  if (files.size() > 1)
    misuse("unrecognized arguments: " + files[1]);
  if (!files.empty())
    flags.input = files.front();
  if (flags.output == "-" && isatty(STDOUT_FILENO))
    misuse("the output is binary: name a file with -o, or redirect it");
  if (flags.input != "-" && (isSameFile(flags.input, flags.output) ||
                             isSameFile(flags.input, flags.reproducer)))
    misuse("the output would replace the input");
  return flags;
}

} // namespace mlir::spirv_ext
