// RUN: spirv-ext-opt %s --split-input-file --verify-diagnostics \
// RUN:   --spirv-ext-set-precision='fastmath=nsz accumulate=f32 demote-f64=true' | FileCheck %s

// CHECK-LABEL: @dot
// CHECK: arith.extf %arg1 : tensor<f16> to tensor<f32>
// CHECK: arith.mulf {{.+}} fastmath<nsz> : f32
// CHECK: arith.addf {{.+}} fastmath<nsz> : f32
// CHECK: arith.truncf {{.+}} : tensor<f32> to tensor<f16>
func.func @dot(%x: tensor<8xf16>, %start: tensor<f16>) -> tensor<f16> {
  %r = linalg.dot ins(%x, %x : tensor<8xf16>, tensor<8xf16>) outs(%start : tensor<f16>) -> tensor<f16>
  return %r : tensor<f16>
}

// -----

module attributes {spirv.target_env = #spirv.target_env<#spirv.vce<v1.3, [Shader], []>, #spirv.resource_limits<>>} {
  // CHECK-LABEL: @demoted
  // CHECK-NEXT: math.sqrt %arg0 fastmath<nnan,nsz> : f32
  // CHECK-NEXT: return
  func.func @demoted(%x: f32) -> f32 {
    %wide = arith.extf %x : f32 to f64
    %root = math.sqrt %wide fastmath<nnan> : f64
    %r = arith.truncf %root : f64 to f32
    return %r : f32
  }
}

// -----

module attributes {spirv.target_env = #spirv.target_env<#spirv.vce<v1.3, [Shader], []>, #spirv.resource_limits<>>} {
  func.func @bits(%x: f32) -> i64 {
    %wide = arith.extf %x : f32 to f64
    // expected-error @below {{needs the bits of an f64}}
    %r = arith.bitcast %wide : f64 to i64
    return %r : i64
  }
}
