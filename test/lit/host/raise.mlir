// RUN: spirv-ext-opt %s --spirv-ext-raise-buffers | FileCheck %s

// A loop carries the array that it changes, and no other.
// CHECK-LABEL: func.func @rows
//  CHECK-SAME:   (%[[X:.+]]: tensor<4xf32>, %[[Y:.+]]: tensor<3x4xf32>) -> tensor<3x4xf32>
//  CHECK-SAME:   spirv_ext.note.changed = array<i32: 1>
//       CHECK:   %[[LAST:.+]] = scf.for %[[I:.+]] = {{.*}} iter_args(%[[OLD:.+]] = %[[Y]])
//       CHECK:     %[[ROW:.+]] = linalg.abs ins(%[[X]] : tensor<4xf32>)
//       CHECK:     %[[NEW:.+]] = tensor.insert_slice %[[ROW]] into %[[OLD]][%[[I]], 0]
//       CHECK:     scf.yield %[[NEW]]
//       CHECK:   return %[[LAST]]
func.func @rows(%x: memref<4xf32>, %y: memref<3x4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  scf.for %i = %c0 to %c3 step %c1 {
    %row = memref.subview %y[%i, 0] [1, 4] [1, 1]
        : memref<3x4xf32> to memref<4xf32, strided<[1], offset: ?>>
    linalg.abs ins(%x : memref<4xf32>) outs(%row : memref<4xf32, strided<[1], offset: ?>>)
  }
  return
}
