// RUN: spirv-ext-opt %s --spirv-ext-fold-casts | FileCheck %s --check-prefixes=CHECK,KEPT
// RUN: spirv-ext-opt %s --spirv-ext-fold-casts=merge-truncations | FileCheck %s --check-prefixes=CHECK,MERGED

// CHECK-LABEL: @round_trip
//  CHECK-NEXT:   return %arg0
func.func @round_trip(%x: f8E5M2) -> f8E5M2 {
  %wide = arith.extf %x : f8E5M2 to f32
  %y = arith.truncf %wide : f32 to f8E5M2
  return %y : f8E5M2
}

// CHECK-LABEL: @saturation_changes_infinity
//  CHECK-NEXT:   arith.extf
//  CHECK-NEXT:   arith.truncf
func.func @saturation_changes_infinity(%x: f8E5M2) -> f8E5M2 {
  %wide = arith.extf %x : f8E5M2 to f32
  %y = arith.truncf %wide {spirv_ext.saturate} : f32 to f8E5M2
  return %y : f8E5M2
}

// CHECK-LABEL: @one_extension
//  CHECK-NEXT:   arith.extf %arg0 fastmath<nnan> : vector<4xf8E4M3FN> to vector<4xf16>
//  CHECK-NEXT:   return
func.func @one_extension(%x: vector<4xf8E4M3FN>) -> vector<4xf16> {
  %wide = arith.extf %x : vector<4xf8E4M3FN> to vector<4xf32>
  %y = arith.truncf %wide fastmath<nnan> : vector<4xf32> to vector<4xf16>
  return %y : vector<4xf16>
}

// CHECK-LABEL: @one_truncation
//  CHECK-NEXT:   arith.truncf %arg0 upward : bf16 to f8E5M2
func.func @one_truncation(%x: bf16) -> f8E5M2 {
  %wide = arith.extf %x : bf16 to f32
  %y = arith.truncf %wide upward : f32 to f8E5M2
  return %y : f8E5M2
}

// CHECK-LABEL: @negative_zero_is_lost
//  CHECK-NEXT:   arith.extf
//  CHECK-NEXT:   arith.truncf
func.func @negative_zero_is_lost(%x: f4E2M1FN) -> f4E2M1FN {
  %wide = arith.extf %x : f4E2M1FN to f8E4M3FNUZ
  %y = arith.truncf %wide : f8E4M3FNUZ to f4E2M1FN
  return %y : f4E2M1FN
}

// CHECK-LABEL: @directed
//  CHECK-NEXT:   arith.truncf %arg0 downward : f32 to f8E4M3FN
func.func @directed(%x: f32) -> f8E4M3FN {
  %half = arith.truncf %x downward : f32 to f16
  %y = arith.truncf %half downward : f16 to f8E4M3FN
  return %y : f8E4M3FN
}

// CHECK-LABEL: @nearest
//   KEPT-NEXT:   arith.truncf %arg0 : f32 to f16
// MERGED-NEXT:   arith.truncf %arg0 : f32 to f8E4M3FN
func.func @nearest(%x: f32) -> f8E4M3FN {
  %half = arith.truncf %x : f32 to f16
  %y = arith.truncf %half : f16 to f8E4M3FN
  return %y : f8E4M3FN
}

// CHECK-LABEL: @contract
//  CHECK-NEXT:   arith.truncf %arg0 fastmath<contract> : f32 to f8E4M3FN
func.func @contract(%x: f32) -> f8E4M3FN {
  %half = arith.truncf %x fastmath<contract> : f32 to f16
  %y = arith.truncf %half fastmath<contract> : f16 to f8E4M3FN
  return %y : f8E4M3FN
}

// A module is a graph region, where this is valid.
// CHECK: arith.extf
%wide = arith.extf %half : f16 to f32
%half = arith.truncf %wide : f32 to f16
