// RUN: spirv-ext-opt %s --split-input-file --spirv-ext-gather-kernels --spirv-ext-normalize-input \
// RUN:   --spirv-ext-form-dispatches | FileCheck %s

// CHECK-LABEL: spirv_ext.program "elementwise_ops_fuse"
//       CHECK:   spirv_ext.check %{{.+}} "==" %
//       CHECK:   spirv_ext.dispatch
//   CHECK-NOT:   spirv_ext.dispatch
//       CHECK:   spirv_ext.return
func.func @elementwise_ops_fuse(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xbf16> {
  %sum = arith.addf %x, %y : tensor<?xf32>
  %r = arith.truncf %sum : tensor<?xf32> to tensor<?xbf16>
  return %r : tensor<?xbf16>
}

// -----

// CHECK-LABEL: spirv_ext.program "equal_layers_share_code"
//       CHECK:   spirv_ext.dispatch @[[LAYER:[a-z_0-9]+]](
//       CHECK:   spirv_ext.dispatch @[[LAYER]](
//       CHECK: func.func private @[[LAYER]](
//       CHECK:   linalg.matmul
//  CHECK-NEXT:   math.tanh
//   CHECK-NOT: func.func
!m = tensor<128x128xf32>
func.func @equal_layers_share_code(%x: !m, %v: !m, %w: !m) -> !m {
  %zero = arith.constant dense<0.0> : !m
  %p = linalg.matmul ins(%x, %v : !m, !m) outs(%zero : !m) -> !m
  %y = math.tanh %p : !m
  %q = linalg.matmul ins(%y, %w : !m, !m) outs(%zero : !m) -> !m
  %z = math.tanh %q : !m
  return %z : !m
}

// -----

// CHECK-LABEL: spirv_ext.program "size_from_data"
//       CHECK:   spirv_ext.read
//       CHECK:   spirv_ext.check %{{.+}} "<=" %
func.func @size_from_data(%x: tensor<?xf32>, %n: tensor<i32>) -> tensor<?xf32> {
  %count = tensor.extract %n[] : tensor<i32>
  %size = arith.index_cast %count : i32 to index
  %r = tensor.extract_slice %x[0] [%size] [1] : tensor<?xf32> to tensor<?xf32>
  return %r : tensor<?xf32>
}

// -----

// CHECK-LABEL: spirv_ext.program "offset_from_data"
//       CHECK:   spirv_ext.flag
//   CHECK-NOT:   spirv_ext.read
//       CHECK:   spirv_ext.return
func.func @offset_from_data(%x: tensor<?xf32>, %n: tensor<i32>) -> tensor<4xf32> {
  %first = tensor.extract %n[] : tensor<i32>
  %offset = arith.index_cast %first : i32 to index
  %r = tensor.extract_slice %x[%offset] [4] [1] : tensor<?xf32> to tensor<4xf32>
  return %r : tensor<4xf32>
}
