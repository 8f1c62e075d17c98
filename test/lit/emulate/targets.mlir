// RUN: spirv-ext-opt %s --spirv-ext-emulate-floats | FileCheck %s

// Each function follows its own target. Where a sum is known to round to
// nearest even, it alone rounds a subnormal.

// CHECK-LABEL: func.func @with_float_controls
//   CHECK-NOT:   arith.mulf
//       CHECK:   return
func.func @with_float_controls(%x: f32) -> f16 attributes {
    spirv.target_env = #spirv.target_env<#spirv.vce<v1.3,
      [Shader, SignedZeroInfNanPreserve, RoundingModeRTE],
      [SPV_KHR_float_controls]>, #spirv.resource_limits<>>} {
  %y = arith.truncf %x : f32 to f16
  return %y : f16
}

// CHECK-LABEL: func.func @without_float_controls
//       CHECK:   arith.mulf
func.func @without_float_controls(%x: f32) -> f16 attributes {
    spirv.target_env = #spirv.target_env<#spirv.vce<v1.3, [Shader], []>,
      #spirv.resource_limits<>>} {
  %y = arith.truncf %x : f32 to f16
  return %y : f16
}
