// RUN: spirv-ext-opt %s --split-input-file --spirv-ext-split-reductions | FileCheck %s
// RUN: spirv-ext-opt %s --split-input-file --spirv-ext-split-reductions=sums=sequential \
// RUN:   | FileCheck %s --check-prefix=CHAIN

// A part is a group of the tree, and the second reduction begins a level higher.
// CHECK-LABEL: @one_long_sum
//       CHECK:   spirv_ext.note.part = 4096 : i64, spirv_ext.note.tree = 32
//       CHECK:   -> tensor<256xf32>
//       CHECK:   spirv_ext.note.tree = 128
// CHAIN-LABEL: @one_long_sum
//   CHAIN-NOT:   spirv_ext.note
func.func @one_long_sum(%x: tensor<1048576xf32>, %start: tensor<f32>) -> tensor<f32> {
  %sum = linalg.reduce {arith.addf} ins(%x : tensor<1048576xf32>) outs(%start : tensor<f32>) dimensions = [0]
  return %sum : tensor<f32>
}

// -----

// CHECK-LABEL: @rows_enough_to_fill_a_device
//   CHECK-NOT:   spirv_ext.note.part
//       CHECK:   spirv_ext.note.tree = 32
//   CHECK-NOT:   linalg.generic
!x = tensor<4096x65536xf32>
func.func @rows_enough_to_fill_a_device(%x: !x, %start: tensor<4096xf32>) -> tensor<4096xf32> {
  %sum = linalg.reduce {arith.addf} ins(%x : !x) outs(%start : tensor<4096xf32>) dimensions = [1]
  return %sum : tensor<4096xf32>
}

// -----

// CHECK-LABEL: @a_product_of_floats_stays_a_chain
//   CHECK-NOT:   spirv_ext.note
//       CHECK:   return
func.func @a_product_of_floats_stays_a_chain(%x: tensor<1048576xf32>, %start: tensor<f32>) -> tensor<f32> {
  %all = linalg.reduce {arith.mulf} ins(%x : tensor<1048576xf32>) outs(%start : tensor<f32>) dimensions = [0]
  return %all : tensor<f32>
}
