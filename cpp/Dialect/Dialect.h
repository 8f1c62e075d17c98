#ifndef SPIRV_EXT_DIALECT_DIALECT_H
#define SPIRV_EXT_DIALECT_DIALECT_H

#include "Support/Mlir.h"

#include "Dialect/Dialect.h.inc"
#include "Dialect/Enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "Dialect/Attributes.h.inc"
#define GET_OP_CLASSES
#include "Dialect/Ops.h.inc"

namespace mlir::spirv_ext {

// docs/dialect.md describes these attributes.
constexpr StringLiteral kSaturateAttr = "spirv_ext.saturate";
constexpr StringLiteral kNativeAttr = "spirv_ext.native";
constexpr StringLiteral kSignClearAttr = "spirv_ext.sign_clear";
constexpr StringLiteral kFlagsAttr = "spirv_ext.fastmath";
constexpr StringLiteral kModeAttr = "spirv_ext.fastmath_mode";
constexpr StringLiteral kDefaultsAttr = "spirv_ext.fastmath_defaults";
constexpr StringLiteral kRequiresAttr = "spirv_ext.requires";
constexpr StringLiteral kTargetAttr = "spirv_ext.target_env";
constexpr StringLiteral kLaunchAttr = "spirv_ext.launch";
constexpr StringLiteral kWeightsAttr = "spirv_ext.weights";
constexpr StringLiteral kDebugAttr = "spirv_ext.debug_info";

// The SPIR-V dialect's own decorations.
constexpr StringLiteral kNoContractionAttr = "no_contraction";
constexpr StringLiteral kStockModeAttr = "fp_fast_math_mode";

/// Adds `spirv_ext`, and our additions to the SPIR-V dialect.
void registerDialect(DialectRegistry &registry);

struct OpenCLInstruction {
  StringLiteral opName;
  uint32_t number;
  bool isBinary;
};
/// The ops of OpenCLOps.td.
ArrayRef<OpenCLInstruction> addedOpenCLInstructions();

} // namespace mlir::spirv_ext

#endif
