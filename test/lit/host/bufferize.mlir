// RUN: spirv-ext-opt %s --spirv-ext-bufferize-loops | FileCheck %s

// Only the loop goes onto buffers.
// CHECK-LABEL: func.func @tiles
//       CHECK:   math.absf %{{.+}} : tensor<8xf32>
//       CHECK:   scf.forall (%{{.+}}) in (2) {
//       CHECK:     memref.subview
//       CHECK:   bufferization.to_tensor
func.func @tiles(%x: tensor<8xf32>) -> tensor<8xf32> {
  %sizes = math.absf %x : tensor<8xf32>
  %r = scf.forall (%i) in (2) shared_outs(%all = %x) -> tensor<8xf32> {
    %half = tensor.extract_slice %sizes[%i] [4] [2] : tensor<8xf32> to tensor<4xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %half into %all[%i] [4] [2] : tensor<4xf32> into tensor<8xf32>
    }
  }
  return %r : tensor<8xf32>
}

// No thread can hold what a trip needs here.
// CHECK-LABEL: func.func @large_temporary
//   CHECK-NOT:   memref
//       CHECK:   scf.for
//       CHECK:     tensor.insert_slice
func.func @large_temporary(%x: tensor<?xf32>, %y: tensor<2xf32>) -> tensor<2xf32> {
  %r = scf.forall (%i) in (2) shared_outs(%all = %y) -> tensor<2xf32> {
    %sizes = math.absf %x : tensor<?xf32>
    %one = tensor.extract_slice %sizes[%i] [1] [1] : tensor<?xf32> to tensor<1xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %one into %all[%i] [1] [1] : tensor<1xf32> into tensor<2xf32>
    }
  }
  return %r : tensor<2xf32>
}
