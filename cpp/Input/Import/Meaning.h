// Refuses what a module says about its meaning, where no stage would heed it.

#ifndef SPIRV_EXT_INPUT_IMPORT_MEANING_H
#define SPIRV_EXT_INPUT_IMPORT_MEANING_H

#include "Support/Mlir.h"

namespace mlir::spirv_ext {

/// Fails if the data layout around `function` gives `index` another width.
LogicalResult checkIndexWidth(Operation *function);

LogicalResult reportUnknownProperty(Location loc, OperationName op,
                                    StringRef name);

/// Finds the properties of a newer MLIR that an op's custom form printed among
/// its attributes. To this MLIR they look like a user's own marks, which do no
/// harm. But they have the name of a setting that other arithmetic has already.
class StraySettings {
public:
  explicit StraySettings(MLIRContext *context);

  LogicalResult check(Operation *op) const;

private:
  DenseSet<StringAttr> settings;
};

} // namespace mlir::spirv_ext

#endif
