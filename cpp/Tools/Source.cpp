#include "Tools/Source.h"

#include "Dialect/Dialect.h"
#include "Input/Import/ForeignDialects.h"
#include "Target/Binary.h"
#include "Tools/Crashes.h"
#include "Tools/Properties.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Config/llvm-config.h"

namespace mlir::spirv_ext {

void registerEverything(DialectRegistry &registry) {
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerDialect(registry);
  registerForeignDialects(registry);
}

Source::Source(Buffer input)
    : manager(std::make_shared<llvm::SourceMgr>()),
      context(MLIRContext::Threading::DISABLED) {
  manager->AddNewSourceBuffer(std::move(input), SMLoc());
  DialectRegistry registry;
  registerEverything(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
}

/// A newer MLIR may store more properties of an op than this one reads, and
/// nothing tells. The release that wrote bytecode follows four bytes of magic
/// and one of the format's version, as in "MLIR22.1.8".
static LogicalResult checkProducer(llvm::MemoryBufferRef bytecode,
                                   MLIRContext *context) {
  StringRef producer = bytecode.getBuffer().substr(5);
  unsigned major = 0;
  if (!producer.consume_front("MLIR") || producer.consumeInteger(10, major) ||
      major <= LLVM_VERSION_MAJOR)
    return success();
  return emitError(
             FileLineColLoc::get(context, bytecode.getBufferIdentifier(), 0, 0))
         << "this bytecode is from MLIR " << major
         << ", which is newer than this compiler's MLIR " << LLVM_VERSION_MAJOR
         << ", so pass the module as text";
}

/// Other encodings do no harm in a comment, so only a line with an error
/// counts.
static StringRef adviceOnText(llvm::SourceMgr &manager, Location location) {
  auto place = dyn_cast<FileLineColLoc>(location);
  unsigned id = manager.getMainFileID();
  const llvm::MemoryBuffer &text = *manager.getMemoryBuffer(id);
  if (!place || place.getFilename() != text.getBufferIdentifier())
    return "";
  const char *start =
      manager.FindLocForLineAndColumn(id, place.getLine(), 1).getPointer();
  StringRef line = StringRef(start, start ? text.getBufferEnd() - start : 0)
                       .split('\n')
                       .first;
  return llvm::json::isUTF8(line) && !line.contains('\0')
             ? ""
             : "; this is not UTF-8 text, so save the file as UTF-8";
}

OwningOpRef<ModuleOp> Source::parse() {
  // So that the attributes of our dialect are verified.
  context.loadDialect<SpirvExtDialect>();
  llvm::MemoryBufferRef input =
      *manager->getMemoryBuffer(manager->getMainFileID());
  bool isBinary = isBytecode(input);
  if (isBinary && failed(checkProducer(input, &context)))
    return nullptr;
  ScopedDiagnosticHandler advise(&context, [&](Diagnostic &diagnostic) {
    if (!isBinary && diagnostic.getSeverity() == DiagnosticSeverity::Error)
      diagnostic << adviceOnText(*manager, diagnostic.getLocation());
    return failure();
  });
  ReadingLimits limits(input.getBufferSize(), isBinary);
  OwningOpRef<ModuleOp> module = parseSourceFile<ModuleOp>(manager, &context);
  if (module && !isBinary && failed(checkPropertiesKept(*manager, *module)))
    return nullptr;
  return module;
}

void Source::nameArguments(ModuleOp module) {
  unsigned id = manager->getMainFileID();
  const llvm::MemoryBuffer &text = *manager->getMemoryBuffer(id);
  if (isBytecode(text))
    return;
  module.walk([&](FunctionOpInterface function) {
    for (BlockArgument argument : function.getFunctionBody().getArguments()) {
      auto place = dyn_cast<FileLineColLoc>(argument.getLoc());
      const char *start =
          place && place.getFilename() == text.getBufferIdentifier()
              ? manager
                    ->FindLocForLineAndColumn(id, place.getLine(),
                                              place.getColumn())
                    .getPointer()
              : nullptr;
      StringRef rest(start, start ? text.getBufferEnd() - start : 0);
      if (rest.consume_front("%"))
        argument.setLoc(
            NameLoc::get(StringAttr::get(&context, rest.take_until([](char c) {
                           return c == ':' || llvm::isSpace(c);
                         })),
                         place));
    }
  });
}

OwningOpRef<spirv::ModuleOp> Source::deserialize() {
  const llvm::MemoryBuffer &binary =
      *manager->getMemoryBuffer(manager->getMainFileID());
  Location file =
      FileLineColLoc::get(&context, binary.getBufferIdentifier(), 0, 0);
  ScopedDiagnosticHandler place(&context, [&](Diagnostic &diagnostic) {
    Diagnostic placed(file, diagnostic.getSeverity());
    placed << Twine(diagnostic.str());
    diagnostic = std::move(placed);
    return failure();
  });
  ReadingLimits limits(binary.getBufferSize(), /*isBinary=*/true);
  return readBinary(binary.getBuffer(), file);
}

} // namespace mlir::spirv_ext
