// RUN: spirv-ext-opt %s --split-input-file --spirv-ext-gather-kernels --spirv-ext-normalize-input \
// RUN:   --spirv-ext-split-reductions --spirv-ext-form-dispatches | FileCheck %s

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

// -----

// The weights of a softmax, which a product also reads, are stored by the kernel that sums them.
// CHECK-LABEL: spirv_ext.program "stored_beside_its_sum"
//       CHECK:   spirv_ext.dispatch @stored_beside_its_sum_reduce
//       CHECK:   spirv_ext.dispatch @stored_beside_its_sum_matmul
//   CHECK-NOT:   spirv_ext.dispatch
//       CHECK:   spirv_ext.return
!scores = tensor<4x4096xf32>
!rows = tensor<4xf32>
!out = tensor<4x64xf32>
func.func @stored_beside_its_sum(%s: !scores, %v: tensor<4096x64xf32>, %start: !rows, %zero: !out) -> !out {
  %peaks = linalg.reduce { arith.maximumf } ins(%s : !scores) outs(%start : !rows) dimensions = [1]
  %spread = linalg.broadcast ins(%peaks : !rows) outs(%s : !scores) dimensions = [1]
  %powers = arith.subf %s, %spread : !scores
  %weights = math.exp %powers : !scores
  %none = arith.constant dense<0.0> : !rows
  %totals = linalg.reduce { arith.addf } ins(%weights : !scores) outs(%none : !rows) dimensions = [1]
  %sums = linalg.matmul ins(%weights, %v : !scores, tensor<4096x64xf32>) outs(%zero : !out) -> !out
  %divisors = linalg.broadcast ins(%totals : !rows) outs(%zero : !out) dimensions = [1]
  %r = arith.divf %sums, %divisors : !out
  return %r : !out
}

// -----

// A row that is gathered from a table still lies along memory, so a workgroup takes its whole norm.
// CHECK-LABEL: spirv_ext.program "norm_of_an_embedding"
//       CHECK:   spirv_ext.dispatch
//   CHECK-NOT:   spirv_ext.dispatch
//       CHECK:   spirv_ext.return
!tokens = tensor<2x4096xf32>
func.func @norm_of_an_embedding(%ids: tensor<2xi32>, %table: tensor<100x4096xf32>) -> !tokens {
  %empty = tensor.empty() : !tokens
  %x = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
                       iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<2xi32>) outs(%empty : !tokens) {
  ^gather(%id: i32, %unused: f32):
    %row = arith.index_cast %id : i32 to index
    %column = linalg.index 1 : index
    %element = tensor.extract %table[%row, %column] : tensor<100x4096xf32>
    linalg.yield %element : f32
  } -> !tokens
  %none = arith.constant dense<0.0> : tensor<2xf32>
  %totals = linalg.reduce { arith.addf } ins(%x : !tokens) outs(%none : tensor<2xf32>) dimensions = [1]
  %divisors = linalg.broadcast ins(%totals : tensor<2xf32>) outs(%empty : !tokens) dimensions = [1]
  %r = arith.divf %x, %divisors : !tokens
  return %r : !tokens
}
