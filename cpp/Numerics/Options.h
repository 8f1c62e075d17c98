// The values of the options that several passes share.

#ifndef SPIRV_EXT_NUMERICS_OPTIONS_H
#define SPIRV_EXT_NUMERICS_OPTIONS_H

#include "Numerics/Formats/Format.h"

namespace mlir::spirv_ext {

/// Whether the option `name` has the value `on`; an error unless it is `off`.
FailureOr<bool> parseSwitch(MLIRContext *context, StringRef name,
                            StringRef value, StringRef off, StringRef on);

enum class Denormals { Preserve, Flush, Exact };
FailureOr<Denormals> parseDenormals(MLIRContext *context, StringRef text);

/// The formats whose overflow gives their largest finite value.
class Saturation {
public:
  /// Reads the option `overflow`.
  static FailureOr<Saturation> parse(MLIRContext *context, StringRef text);

  bool covers(const Format &format) const {
    return (upToEightBits && format.width() <= 8) ||
           llvm::is_contained(listed, &format);
  }

private:
  bool upToEightBits = false;
  SmallVector<const Format *> listed;
};

} // namespace mlir::spirv_ext

#endif
