#include "Tools/Properties.h"

#include "Input/Import/Meaning.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::spirv_ext {

namespace {
/// Cuts text that the parser has accepted into strings, names and single marks.
struct Tokens {
  StringRef rest;

  /// Empty at the end.
  StringRef next() {
    for (rest = rest.ltrim(); rest.starts_with("//"); rest = rest.ltrim())
      rest = rest.drop_until([](char c) { return c == '\n' || c == '\r'; });
    StringRef token = rest.take_front(length());
    rest = rest.drop_front(token.size());
    return token;
  }

  bool take(StringRef wanted) {
    Tokens ahead = *this;
    if (ahead.next() != wanted)
      return false;
    *this = ahead;
    return true;
  }

  /// Goes past the next comma or closing bracket that is not nested, and
  /// returns whether it was a comma. Angle brackets may be comparisons, but not
  /// outside other brackets.
  bool skipEntry() {
    int depth = 0, angles = 0;
    for (StringRef token = next(); !token.empty(); token = next()) {
      depth +=
          StringRef("([{").contains(token) - StringRef(")]}").contains(token);
      if (depth == 0)
        angles += (token == "<") - (token == ">");
      if (depth < 0 || (depth == 0 && angles == 0 && token == ","))
        return depth == 0;
    }
    return false;
  }

  void skipList(StringRef opening) {
    for (bool goesOn = take(opening); goesOn;)
      goesOn = skipEntry();
  }

private:
  size_t length() const {
    if (rest.starts_with("\"")) {
      size_t end = 0;
      do
        end = rest.find('"', end + 1);
      while (end != rest.npos &&
             (end - rest.take_front(end).rtrim('\\').size()) % 2 != 0);
      return end == rest.npos ? end : end + 1;
    }
    auto isInName = [](char c) {
      return llvm::isAlnum(c) || c == '_' || c == '.' || c == '$';
    };
    if (rest.starts_with("->"))
      return 2;
    if (rest.empty() || !(isInName(rest[0]) || rest[0] == '#'))
      return 1;
    return rest.find_if_not(isInName, 1);
  }
};

/// The names of the properties that the parser keeps.
class KnownProperties {
public:
  explicit KnownProperties(Operation *parsed) : parsed(parsed) {}

  bool contains(RegisteredOperationName op, StringRef name) {
    // The parser still takes the former names of two properties.
    if (name == "operand_segment_sizes" || name == "result_segment_sizes" ||
        llvm::is_contained(op.getAttributeNames(), name))
      return true;
    // A property that is no attribute shows only in an op that has it.
    auto [seen, isNew] = others.try_emplace(op);
    if (isNew)
      parsed->walk([&, &names = seen->second](Operation *each) {
        if (each->getName() == op)
          if (auto all = dyn_cast_if_present<DictionaryAttr>(
                  each->getPropertiesAsAttribute()))
            for (NamedAttribute property : all)
              names.insert(property.getName());
      });
    return seen->second.contains(name);
  }

private:
  Operation *parsed;
  DenseMap<OperationName, llvm::StringSet<>> others;
};
} // namespace

static StringRef unquoted(StringRef token) {
  return token.starts_with("\"") ? token.drop_front().drop_back() : token;
}

LogicalResult checkPropertiesKept(llvm::SourceMgr &sources, Operation *parsed) {
  const llvm::MemoryBuffer &file =
      *sources.getMemoryBuffer(sources.getMainFileID());
  MLIRContext *context = parsed->getContext();
  KnownProperties known(parsed);
  llvm::StringMap<Tokens> aliases;
  Tokens text{file.getBuffer()};
  for (StringRef token = text.next(); !token.empty(); token = text.next()) {
    if (token.starts_with("#") && text.take("="))
      aliases[token] = text;
    // The generic form is `"name"(operands)[successors] <{properties}>`.
    Tokens ahead = text;
    if (!token.starts_with("\"") || !Tokens(ahead).take("("))
      continue;
    ahead.skipList("(");
    ahead.skipList("[");
    std::optional<RegisteredOperationName> op =
        RegisteredOperationName::lookup(unquoted(token), context);
    if (!op || !ahead.take("<"))
      continue;
    while (Tokens(ahead).next().starts_with("#"))
      ahead = aliases.lookup(ahead.next());
    for (bool goesOn = ahead.take("{") && !ahead.take("}"); goesOn;
         goesOn = ahead.skipEntry()) {
      StringRef name = ahead.next();
      if (known.contains(*op, unquoted(name)))
        continue;
      auto [line, column] =
          sources.getLineAndColumn(SMLoc::getFromPointer(name.data()));
      return reportUnknownProperty(
          FileLineColLoc::get(context, file.getBufferIdentifier(), line,
                              column),
          *op, unquoted(name));
    }
  }
  return success();
}

} // namespace mlir::spirv_ext
