// RUN: spirv-ext-opt %s --spirv-ext-normalize-input | FileCheck %s

// CHECK-LABEL: @signs(%arg0: tensor<2xi8>) -> tensor<2xi8>
// CHECK-SAME: spirv_ext.note.declared = (tensor<2xui8>) -> tensor<2xi8>
// CHECK-NEXT: return %arg0
func.func @signs(%x: tensor<2xui8>) -> tensor<2xi8> {
  %r = builtin.unrealized_conversion_cast %x : tensor<2xui8> to tensor<2xi8>
  return %r : tensor<2xi8>
}

// CHECK-LABEL: @concat
// CHECK-NEXT: %[[EMPTY:.+]] = tensor.empty() {spirv_ext.note.unread} : tensor<5xf32>
// CHECK-NEXT: %[[FIRST:.+]] = tensor.insert_slice %arg0 into %[[EMPTY]][0] [2] [1]
// CHECK-NEXT: tensor.insert_slice %arg1 into %[[FIRST]][2] [3] [1]
func.func @concat(%x: tensor<2xf32>, %y: tensor<3xf32>) -> tensor<5xf32> {
  %r = tensor.concat dim(0) %x, %y : (tensor<2xf32>, tensor<3xf32>) -> tensor<5xf32>
  return %r : tensor<5xf32>
}

// A shape that is in sight is not read back from the device.
// CHECK-LABEL: @reshape
// CHECK-NOT: tensor.extract
// CHECK: tensor.expand_shape
func.func @reshape(%x: tensor<?xf32>, %n: i64) -> tensor<?x?xf32> {
  %open = arith.constant -1 : i64
  %shape = tensor.from_elements %n, %open : tensor<2xi64>
  %r = tensor.reshape %x(%shape) : (tensor<?xf32>, tensor<2xi64>) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}

// CHECK-LABEL: @folds_only_integers
// CHECK-DAG: arith.constant 6 : i32
// CHECK-DAG: arith.addf
func.func @folds_only_integers() -> (i32, f8E5M2) {
  %three = arith.constant 3 : i32
  %one = arith.constant 1.0 : f8E5M2
  %i = arith.addi %three, %three : i32
  %x = arith.addf %one, %one : f8E5M2
  return %i, %x : i32, f8E5M2
}

// CHECK-LABEL: @assertion
// CHECK: arith.cmpi slt, %arg0, %{{.+}} : i64
func.func @assertion(%id: i64, %size: index) {
  %i = arith.index_cast %id : i64 to index
  %inside = arith.cmpi slt, %i, %size : index
  cf.assert %inside, "outside"
  return
}

// CHECK-LABEL: @complex
// CHECK-NOT: complex
// CHECK: arith.negf %arg1
// CHECK-NEXT: return
func.func @complex(%re: f32, %im: f32) -> f32 {
  %z = complex.create %re, %im : complex<f32>
  %c = complex.conj %z : complex<f32>
  %r = complex.im %c : complex<f32>
  return %r : f32
}

// CHECK-LABEL: @scan
// CHECK: spirv_ext.update {{.+}} lanes %c3
// CHECK-COUNT-7: arith.addi {{.+}} : i32
func.func @scan(%x: tensor<3x8xi32>, %a: tensor<3xi32>) -> tensor<3x8xi32> {
  %r:2 = tm_tensor.scan dimension(1) inclusive(true) ins(%x : tensor<3x8xi32>)
      outs(%x, %a : tensor<3x8xi32>, tensor<3xi32>) {
  ^bb0(%p: i32, %q: i32):
    %s = arith.addi %p, %q : i32
    tm_tensor.yield %s : i32
  } -> tensor<3x8xi32>, tensor<3xi32>
  return %r#0 : tensor<3x8xi32>
}
