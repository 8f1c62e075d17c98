// RUN: spirv-ext-opt %s --split-input-file --verify-diagnostics --spirv-ext-form-attention=matmul=fast | FileCheck %s

!x = tensor<1x64x8xf16>
!scores = tensor<1x64x64xf32>

// CHECK-LABEL: func.func @a_choice_of_zero_and_infinity_is_a_mask
//       CHECK:   spirv_ext.attention {{.*}} mask %{{[0-9]+}} {
func.func @a_choice_of_zero_and_infinity_is_a_mask(%x: !x, %is_kept: tensor<1x64x64xi1>, %scale: f32) -> !x {
  %zero = arith.constant dense<0.0> : !scores
  %least = arith.constant dense<0xFF800000> : !scores
  %bias = arith.select %is_kept, %zero, %least : tensor<1x64x64xi1>, !scores
  %r:2 = spirv_ext.attention %x, %x, %x scale %scale bias %bias
      : (!x, !x, !x, f32, !scores) -> (!x, tensor<1x64xf32>)
  return %r#0 : !x
}

// CHECK-LABEL: func.func @a_finite_bias_is_left_alone
//       CHECK:   spirv_ext.attention %arg0, %arg0, %arg0 scale %arg2 bias
func.func @a_finite_bias_is_left_alone(%x: !x, %is_kept: tensor<1x64x64xi1>, %scale: f32) -> !x {
  %zero = arith.constant dense<0.0> : !scores
  %least = arith.constant dense<-1.0e9> : !scores
  %bias = arith.select %is_kept, %zero, %least : tensor<1x64x64xi1>, !scores
  %r:2 = spirv_ext.attention %x, %x, %x scale %scale bias %bias
      : (!x, !x, !x, f32, !scores) -> (!x, tensor<1x64xf32>)
  return %r#0 : !x
}

// -----

func.func @no_heads(%x: tensor<4x8xf32>, %scale: f32) {
  // expected-error @below {{needs tensors of one rank, at least 3}}
  %r:2 = spirv_ext.attention %x, %x, %x scale %scale
      : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<4x8xf32>, f32) -> (tensor<4x8xf32>, tensor<4xf32>)
  return
}

// -----

!x = tensor<1x4x8xf64>
func.func @too_wide(%x: !x, %scale: f32) {
  // expected-error @below {{computes in f32, so it cannot take or give 'tensor<1x4x8xf64>'}}
  %r:2 = spirv_ext.attention %x, %x, %x scale %scale : (!x, !x, !x, f32) -> (!x, tensor<1x4xf32>)
  return
}
