// RUN: spirv-ext-opt %s --split-input-file --verify-diagnostics --spirv-ext-gather-kernels | FileCheck %s

// A weight stays a resource, and the input cannot forge a note.
// CHECK-LABEL: func.func @weight
// CHECK-NEXT: arith.constant dense_resource<w>
// CHECK-NEXT: tensor.empty() : tensor<2xi8>
func.func @weight() -> (tensor<2xi8>, tensor<2xi8>) {
  %w = arith.constant dense_resource<w> : tensor<2xi8>
  %e = tensor.empty() {spirv_ext.note.unread} : tensor<2xi8>
  return %w, %e : tensor<2xi8>, tensor<2xi8>
}
{-# dialect_resources: { builtin: { w: "0x010000000102" } } #-}

// -----

// CHECK-LABEL: gpu.func @table
// CHECK-NEXT: spirv_ext.data dense<[1, 2]> : tensor<2xi32> as memref<2xi32>
gpu.module @m {
  memref.global constant @g : memref<2xi32> = dense<[1, 2]>
  gpu.func @table() kernel {
    %g = memref.get_global @g : memref<2xi32>
    gpu.return
  }
}

// -----

gpu.module @m {
  memref.global constant @g : memref<100000000xi32> = dense<1>
  gpu.func @splat() kernel {
    // expected-error @below {{repeats one value over more than 64 MiB}}
    %g = memref.get_global @g : memref<100000000xi32>
    gpu.return
  }
}

// -----

func.func @program_op(%n: index) -> index {
  // expected-error @below {{is made by the pipeline}}
  %s = spirv_ext.size affine_map<()[n] -> (n)>[%n]
  return %s : index
}

// -----

// expected-error @below {{it has no rank}}
func.func @unranked(%x: tensor<*xf32>) -> tensor<*xf32> {
  return %x : tensor<*xf32>
}
