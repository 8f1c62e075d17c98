// RUN: spirv-ext-opt %s --split-input-file --verify-diagnostics --spirv-ext-lower-tosa | FileCheck %s

// CHECK-LABEL: @broadcast
// CHECK-NOT: scf.if
// CHECK: cf.assert
// CHECK: %[[STRIDE:.+]] = arith.select
// CHECK: tensor.extract_slice %arg0[0] [4] [%[[STRIDE]]]
// CHECK-NOT: scf.if
// CHECK: arith.addf
func.func @broadcast(%x: tensor<?xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %r = tosa.add %x, %y : (tensor<?xf32>, tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

// CHECK-LABEL: @nothing_is_folded
// CHECK: arith.constant dense<1.000000e+04>
// CHECK: arith.truncf
func.func @nothing_is_folded() -> tensor<2xf8E4M3FN> {
  %k = "tosa.const"() <{values = dense<1.0e4> : tensor<2xf32>}> : () -> tensor<2xf32>
  %r = tosa.cast %k : (tensor<2xf32>) -> tensor<2xf8E4M3FN>
  return %r : tensor<2xf8E4M3FN>
}

// -----

// CHECK-LABEL: @unsigned_constant
// CHECK: arith.constant dense<[-1, 1]> : tensor<2xi8>
func.func @unsigned_constant() -> tensor<2xui8> {
  %k = "tosa.const"() <{values = dense<[255, 1]> : tensor<2xui8>}> : () -> tensor<2xui8>
  return %k : tensor<2xui8>
}

// -----

func.func @custom(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @below {{'tosa.custom' op is not supported}}
  %r = tosa.custom %x {operator_name = "a", domain_name = "b", implementation_attrs = ""}
      : (tensor<2xf32>) -> tensor<2xf32>
  return %r : tensor<2xf32>
}
