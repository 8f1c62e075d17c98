#include "Tools/Diagnostics.h"

#include "Tools/Crashes.h"

namespace mlir::spirv_ext {

constexpr size_t kLineLimit = 400, kMaxLines = 60;

static StringRef around(StringRef line, size_t column) {
  return line.substr(column - std::min(column, kLineLimit / 4), kLineLimit / 2);
}

static std::string printable(StringRef line) {
  line.consume_front("<unknown>:0: ");
  std::string text = line.size() <= kLineLimit
                         ? line.str()
                         : (line.take_front(kLineLimit / 2) + " ... " +
                            line.take_back(kLineLimit / 2))
                               .str();
  // A binary has no lines and columns.
  if (size_t place = text.find(":0:0: "); place != text.npos)
    text.erase(place, 4);
  if (!llvm::json::isUTF8(text))
    text = llvm::json::fixUTF8(text);
  // A quoted line of a binary file must not drive the user's terminal.
  for (size_t i = 0; i < text.size(); ++i) {
    auto byte = uint8_t(text[i]);
    if (byte == 0xC2 && uint8_t(text[i + 1]) < 0xA0)
      text.replace(i, 2, "?");
    else if (byte < ' ' || byte == 0x7F)
      text[i] = '?';
  }
  return text;
}

/// The text must outlive the handler that writes to it, so it is a base.
struct Transcript {
  std::string text;
  llvm::raw_string_ostream stream{text};
};

struct DiagnosticPrinter::Handler final : Transcript,
                                          SourceMgrDiagnosticHandler {
  Handler(llvm::SourceMgr &sources, MLIRContext &context)
      : SourceMgrDiagnosticHandler(sources, &context, stream) {
    setHandler([this](Diagnostic &diagnostic) {
      // Warnings must not crowd out the error that follows them.
      bool isError = diagnostic.getSeverity() == DiagnosticSeverity::Error;
      size_t &count = isError ? errorLines : otherLines;
      if (count > kMaxLines)
        return;
      emitDiagnostic(diagnostic);
      print(count);
      text.clear();
    });
  }

  void print(size_t &count) {
    SmallVector<StringRef> lines;
    StringRef(text).rtrim('\n').split(lines, '\n');
    for (size_t i = 0; i < lines.size() && count <= kMaxLines; ++i) {
      // Of a long line of source, keep what the caret below it points to.
      if (lines[i].size() > kLineLimit && i + 1 < lines.size() &&
          lines[i + 1].ltrim(' ') == "^") {
        lines[i] = around(lines[i], lines[i + 1].size());
        lines[i + 1] = around(lines[i + 1], lines[i + 1].size());
      }
      printError((++count > kMaxLines ? "..." : printable(lines[i])) + "\n");
    }
  }

  size_t errorLines = 0, otherLines = 0;
};

DiagnosticPrinter::DiagnosticPrinter(llvm::SourceMgr &sources,
                                     MLIRContext &context)
    : handler(std::make_shared<Handler>(sources, context)) {}

} // namespace mlir::spirv_ext
