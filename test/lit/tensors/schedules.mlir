// RUN: spirv-ext-opt %s --split-input-file --spirv-ext-gather-kernels --spirv-ext-normalize-input \
// RUN:   --spirv-ext-split-reductions --spirv-ext-form-dispatches --spirv-ext-plan-buffers \
// RUN:   --spirv-ext-generate-kernels | FileCheck %s

// CHECK-LABEL: spirv_ext.program "square"
//       CHECK:   schedule = "tiles"
!m = tensor<256x256xf32>
func.func @square(%a: !m, %b: !m, %c: !m) -> !m {
  %r = linalg.matmul ins(%a, %b : !m, !m) outs(%c : !m) -> !m
  return %r : !m
}

// -----

// The host picks by the count of rows: a few, some, or many.
// CHECK-LABEL: spirv_ext.program "any_rows"
//       CHECK:   schedule = "few-lines"
//       CHECK:   schedule = "tiles"
//       CHECK:   schedule = "tiles"
!m = tensor<?x256xf32>
func.func @any_rows(%a: !m, %b: tensor<256x256xf32>, %c: !m) -> !m {
  %r = linalg.matmul ins(%a, %b : !m, tensor<256x256xf32>) outs(%c : !m) -> !m
  return %r : !m
}

// -----

// CHECK-LABEL: spirv_ext.program "one_long_sum"
//       CHECK:   schedule = "rows"
//       CHECK:   schedule = "rows"
func.func @one_long_sum(%x: tensor<1048576xf32>, %start: tensor<f32>) -> tensor<f32> {
  %sum = linalg.reduce {arith.addf} ins(%x : tensor<1048576xf32>) outs(%start : tensor<f32>) dimensions = [0]
  return %sum : tensor<f32>
}
