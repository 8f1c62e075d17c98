// MLIR's serializer writes the lines of one file, and names only symbols. This
// adds the other files, and the names of parameters and of members.

#ifndef SPIRV_EXT_TARGET_DEBUGINFO_H
#define SPIRV_EXT_TARGET_DEBUGINFO_H

#include "Target/Words.h"

namespace mlir::spirv_ext {

class DebugInfo {
public:
  /// Takes the names out of `module`. If there are any, each location then has
  /// the number of a place in the source as its line.
  explicit DebugInfo(spirv::ModuleOp module);

  bool isWanted() const { return !names.empty(); }
  Words complete(ArrayRef<uint32_t> binary) const;

private:
  /// By the symbol of a function or of a variable.
  llvm::StringMap<ArrayAttr> names;
  llvm::MapVector<Location, unsigned> places;
};

} // namespace mlir::spirv_ext

#endif
