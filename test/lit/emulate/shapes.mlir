// RUN: spirv-ext-opt %s --spirv-ext-emulate-floats -o %t
// RUN: FileCheck %s < %t
// RUN: not grep -e arith.truncf -e scf.if %t

// CHECK-LABEL: func.func @bf16_widens_by_a_shift
//  CHECK-SAME:   (%[[X:.+]]: bf16)
//       CHECK:   %[[C16:.+]] = arith.constant 16 : i32
//       CHECK:   %[[BITS:.+]] = arith.bitcast %[[X]] : bf16 to i16
//       CHECK:   %[[WIDE:.+]] = arith.extui %[[BITS]] : i16 to i32
//       CHECK:   %[[HIGH:.+]] = arith.shli %[[WIDE]], %[[C16]] : i32
//       CHECK:   %[[Y:.+]] = arith.bitcast %[[HIGH]] : i32 to f32
//       CHECK:   return %[[Y]]
func.func @bf16_widens_by_a_shift(%x: bf16) -> f32 {
  %y = arith.extf %x : bf16 to f32
  return %y : f32
}

// CHECK-LABEL: func.func @vector
//       CHECK:   arith.mulf {{.*}} : vector<2x3xf32>
//       CHECK:   arith.bitcast {{.*}} : vector<2x3xi8> to vector<2x3xf8E5M2>
func.func @vector(%x: vector<2x3xf8E5M2>) -> vector<2x3xf8E5M2> {
  %y = arith.mulf %x, %x : vector<2x3xf8E5M2>
  return %y : vector<2x3xf8E5M2>
}

// CHECK-LABEL: func.func @dynamic_tensor
//       CHECK:   tensor.splat {{.*}} : tensor<?x4xi32>
//       CHECK:   arith.bitcast {{.*}} : tensor<?x4xi16> to tensor<?x4xbf16>
func.func @dynamic_tensor(%x: tensor<?x4xbf16>) -> tensor<?x4xbf16> {
  %y = arith.addf %x, %x : tensor<?x4xbf16>
  return %y : tensor<?x4xbf16>
}

// CHECK-LABEL: func.func @reduction
// CHECK-COUNT-2: arith.mulf {{.*}} : f32
//   CHECK-NOT:   vector.reduction
func.func @reduction(%x: vector<3xf4E2M1FN>) -> f4E2M1FN {
  %y = vector.reduction <mul>, %x : vector<3xf4E2M1FN> into f4E2M1FN
  return %y : f4E2M1FN
}

// A stock folder would abort on this constant.
// CHECK-LABEL: func.func @infinity_to_f4
//       CHECK:   arith.bitcast {{.*}} : i4 to f4E2M1FN
func.func @infinity_to_f4() -> f4E2M1FN {
  %infinity = arith.constant 0x7F800000 : f32
  %y = arith.truncf %infinity : f32 to f4E2M1FN
  return %y : f4E2M1FN
}

// CHECK-LABEL: func.func @left_alone
//  CHECK-NEXT:   arith.divf
//  CHECK-NEXT:   arith.select
//  CHECK-NEXT:   return
func.func @left_alone(%x: f32, %c: i1, %a: f8E5M2, %b: f8E5M2) -> (f32, f8E5M2) {
  %y = arith.divf %x, %x : f32
  %z = arith.select %c, %a, %b : f8E5M2
  return %y, %z : f32, f8E5M2
}

// CHECK-LABEL: func.func @named_op
//       CHECK:   linalg.generic
func.func @named_op(%x: tensor<4xf8E5M2>, %sum: tensor<f8E5M2>) -> tensor<f8E5M2> {
  %y = linalg.dot ins(%x, %x : tensor<4xf8E5M2>, tensor<4xf8E5M2>) outs(%sum : tensor<f8E5M2>) -> tensor<f8E5M2>
  return %y : tensor<f8E5M2>
}
