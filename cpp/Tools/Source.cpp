#include "Tools/Source.h"

#include "Dialect/Dialect.h"
#include "Input/ForeignDialects.h"
#include "Support/Limits.h"
#include "Target/Binary.h"
#include "Tools/Guard.h"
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

/// Where the brackets of `text` get too deep for MLIR's recursive parser.
static const char *findDeepNesting(StringRef text) {
  int64_t depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    StringRef rest = text.substr(i);
    if (rest.starts_with("//")) {
      i += std::min(rest.find_first_of("\r\n"), rest.size());
    } else if (rest[0] == '"') {
      for (++i; i < text.size() && text[i] != '"' && text[i] != '\n'; ++i)
        i += text[i] == '\\';
    } else if (rest.starts_with("->") || rest.starts_with("<=") ||
               rest.starts_with(">=")) {
      ++i;
    } else if (StringRef("([{<").contains(rest[0])) {
      // The generic form takes two brackets for each region.
      if (++depth > 4 * kMaxNesting)
        return rest.data();
    } else if (StringRef(")]}>").contains(rest[0])) {
      depth = std::max<int64_t>(depth - 1, 0);
    }
  }
  return nullptr;
}

std::unique_ptr<llvm::MemoryBuffer>
copyIfWithinLimits(StringRef contents, StringRef name, raw_ostream &errors) {
  if (int64_t(contents.size()) > kMaxSourceBytes) {
    errors << name << ": error: the source is larger than "
           << (kMaxSourceBytes >> 30) << " GiB\n";
    return nullptr;
  }
  contents.consume_front("\xEF\xBB\xBF");
  const char *deep =
      isBytecode({contents, name}) ? nullptr : findDeepNesting(contents);
  if (!deep)
    return llvm::MemoryBuffer::getMemBufferCopy(contents, name);
  StringRef before = contents.take_front(deep - contents.data());
  errors << name << ":" << before.count('\n') + 1 << ":"
         << before.size() - before.rfind('\n')
         << ": error: brackets are nested "
         << "more than " << 4 * kMaxNesting << " deep\n";
  return nullptr;
}

/// The release of MLIR that wrote `bytecode`; 0 if it does not say. It follows
/// four bytes of magic and one of the format's version, as in "MLIR22.1.8".
static unsigned producerOf(StringRef bytecode) {
  StringRef producer = bytecode.substr(5);
  unsigned major = 0;
  return producer.consume_front("MLIR") && !producer.consumeInteger(10, major)
             ? major
             : 0;
}

LogicalResult tryInChildIfBytecode(llvm::MemoryBufferRef input,
                                   MLIRContext &context) {
  if (!isBytecode(input))
    return success();
  LogicalResult result = tryInChild(input, context, [&] {
    // Never freed: the child exits, and a half-read block may not be freeable.
    return succeeded(readBytecodeFile(input, new Block, &context));
  });
  if (unsigned producer = producerOf(input.getBuffer());
      failed(result) && producer > LLVM_VERSION_MAJOR)
    emitError(FileLineColLoc::get(&context, input.getBufferIdentifier(), 0, 0))
        << "this bytecode is from MLIR " << producer
        << ", which is newer than this compiler's MLIR " << LLVM_VERSION_MAJOR
        << "; pass the module as text";
  return result;
}

OwningOpRef<ModuleOp>
parseSource(const std::shared_ptr<llvm::SourceMgr> &sources,
            MLIRContext &context) {
  // So that the attributes of our dialect are verified.
  context.loadDialect<SpirvExtDialect>();
  if (failed(tryInChildIfBytecode(
          *sources->getMemoryBuffer(sources->getMainFileID()), context)))
    return nullptr;
  return parseSourceFile<ModuleOp>(sources, &context);
}

FailureOr<std::string>
serializeSource(const std::shared_ptr<llvm::SourceMgr> &sources,
                MLIRContext &context) {
  OwningOpRef<ModuleOp> module = parseSource(sources, context);
  if (!module)
    return failure();
  return writeBinary(*module);
}

FailureOr<std::string> deserializeSource(const llvm::SourceMgr &sources,
                                         MLIRContext &context) {
  const llvm::MemoryBuffer &binary =
      *sources.getMemoryBuffer(sources.getMainFileID());
  std::string text;
  auto read = [&] {
    OwningOpRef<spirv::ModuleOp> module = readBinary(
        binary.getBuffer(),
        FileLineColLoc::get(&context, binary.getBufferIdentifier(), 0, 0));
    if (module)
      llvm::raw_string_ostream(text) << *module.get().getOperation();
    return bool(module);
  };
  if (failed(tryInChild(binary, context, read)) || !read())
    return failure();
  return text;
}

} // namespace mlir::spirv_ext
