// RUN: spirv-ext-opt %s --split-input-file --spirv-ext-gather-kernels --spirv-ext-outline-launches \
// RUN:   | FileCheck %s

// A kernel takes each array once, and makes its views again.
// CHECK-LABEL: gpu.func @views_launch
//  CHECK-SAME:   (%[[X:.+]]: memref<8xi32>) kernel
//  CHECK-SAME:   known_block_size = array<i32: 64, 1, 1>
//       CHECK:   memref.subview %[[X]][4] [4] [1]
// CHECK-LABEL: func.func @views
//       CHECK:   spirv_ext.run @kernels::@views_launch
func.func @views(%x: memref<8xi32>) {
  %high = memref.subview %x[4] [4] [1] : memref<8xi32> to memref<4xi32, strided<[1], offset: 4>>
  scf.forall (%i) in (4) {
    %v = memref.load %x[%i] : memref<8xi32>
    memref.store %v, %high[%i] : memref<4xi32, strided<[1], offset: 4>>
  }
  return
}

// -----

// The threads of a workgroup share a trip's temporary, and wait once.
// CHECK-LABEL: gpu.func @shared_launch
//  CHECK-SAME:   known_block_size = array<i32: 40, 1, 1>
//       CHECK:   memref.alloc() : memref<40xi32, #gpu.address_space<workgroup>>
//   CHECK-NOT:   gpu.barrier
//       CHECK:   memref.store
//       CHECK:   gpu.barrier
//   CHECK-NOT:   gpu.barrier
//       CHECK:   gpu.return
func.func @shared(%x: memref<3x40xi32>) {
  scf.forall (%i) in (3) {
    %row = memref.subview %x[%i, 0] [1, 40] [1, 1]
        : memref<3x40xi32> to memref<40xi32, strided<[1], offset: ?>>
    %held = memref.alloc() : memref<40xi32>
    memref.copy %row, %held : memref<40xi32, strided<[1], offset: ?>> to memref<40xi32>
    scf.forall (%j) in (40) {
      %k = affine.apply affine_map<(j) -> (39 - j)>(%j)
      %v = memref.load %held[%k] : memref<40xi32>
      memref.store %v, %x[%i, %j] : memref<3x40xi32>
    }
  }
  return
}

// -----

//   CHECK-NOT: gpu.func
// CHECK-LABEL: func.func @left_alone
//       CHECK:   linalg.abs
func.func @left_alone(%x: memref<8xf32>) {
  linalg.abs ins(%x : memref<8xf32>) outs(%x : memref<8xf32>)
  return
}
