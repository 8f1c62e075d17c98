#include "Numerics/Options.h"

#include "mlir/AsmParser/AsmParser.h"

namespace mlir::spirv_ext {

FailureOr<bool> parseSwitch(MLIRContext *context, StringRef name,
                            StringRef value, StringRef off, StringRef on) {
  if (value == off || value == on)
    return value == on;
  emitError(UnknownLoc::get(context))
      << "unknown " << name << " '" << value << "'; expected '" << off
      << "' or '" << on << "'";
  return failure();
}

FailureOr<Denormals> parseDenormals(MLIRContext *context, StringRef text) {
  if (text == "preserve" || text == "flush" || text == "exact")
    return text == "preserve" ? Denormals::Preserve
           : text == "flush"  ? Denormals::Flush
                              : Denormals::Exact;
  return emitError(UnknownLoc::get(context))
         << "unknown denormals '" << text
         << "'; expected 'preserve', 'flush' or 'exact'";
}

FailureOr<Saturation> Saturation::parse(MLIRContext *context, StringRef text) {
  Saturation result;
  if (!text.consume_front("saturate:")) {
    FailureOr<bool> isOn =
        parseSwitch(context, "overflow", text, "ieee", "saturate");
    if (failed(isOn))
      return failure();
    result.upToEightBits = *isOn;
    return result;
  }
  for (StringRef name : llvm::split(text, ',')) {
    Type type;
    if (name = name.trim(); llvm::all_of(name, llvm::isAlnum)) {
      ScopedDiagnosticHandler quiet(context, [](Diagnostic &) {});
      type = parseType(name, context);
    }
    if (!type || !Format::ofSmall(type))
      return emitError(UnknownLoc::get(context))
             << "unknown format '" << name << "' in overflow; expected a float "
             << "type narrower than f32, as in 'saturate:f8E4M3FN'";
    result.listed.push_back(Format::of(type));
  }
  return result;
}

} // namespace mlir::spirv_ext
