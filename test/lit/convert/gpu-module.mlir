// Our passes between stock ones, on a kernel with stock's calling convention.
// RUN: spirv-ext-opt %s --spirv-ext-emulate-floats --spirv-ext-convert-to-spirv \
// RUN:   --spirv-lower-abi-attrs --spirv-ext-float-controls --spirv-ext-update-vce -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: spirv-ext-translate --serialize-spirv %t.mlir -o %t.spv
// RUN: spirv-val --target-env vulkan1.2 %t.spv

//      CHECK: spirv.module
// CHECK-SAME:   StorageBuffer8BitAccess
//      CHECK:   spirv.FAdd {{.*}} {no_contraction}
//      CHECK:   spirv.ExecutionMode @double "LocalSize", 8, 1, 1
gpu.module @kernels {
  gpu.func @double(%m: memref<8xf8E4M3FN>) kernel attributes {known_block_size = array<i32: 8, 1, 1>} {
    %i = gpu.thread_id x
    %x = memref.load %m[%i] : memref<8xf8E4M3FN>
    %y = arith.addf %x, %x : f8E4M3FN
    memref.store %y, %m[%i] : memref<8xf8E4M3FN>
    gpu.return
  }
}
