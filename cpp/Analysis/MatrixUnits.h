#ifndef SPIRV_EXT_ANALYSIS_MATRIXUNITS_H
#define SPIRV_EXT_ANALYSIS_MATRIXUNITS_H

#include "Analysis/Contraction.h"
#include "Analysis/NumberRange.h"
#include "Target/Target.h"

namespace mlir::spirv_ext {

using Units = spirv::CooperativeMatrixPropertiesKHRAttr;

/// The target's largest multiplication that takes some factors as they are, or
/// the reason why there is none.
struct UnitChoice {
  static UnitChoice of(linalg::LinalgOp op, const Contraction &contraction,
                       const Target &target);
  static UnitChoice of(AttentionOp op, const Target &target);

  Units units = nullptr;
  StringRef whyNot = "";
};

} // namespace mlir::spirv_ext

#endif
