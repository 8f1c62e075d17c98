// RUN: spirv-ext-opt %s --spirv-ext-split-complex | FileCheck %s

// CHECK-LABEL: gpu.func @choose
//   CHECK-NOT:   complex
//       CHECK:   arith.select %{{.+}} : f32
//   CHECK-NOT:   complex
gpu.module @m {
  gpu.func @choose(%c: i1, %x: f32, %y: f32, %out: memref<f32>) kernel {
    %a = complex.create %x, %y : complex<f32>
    %b = complex.create %y, %x : complex<f32>
    %z = arith.select %c, %a, %b : complex<f32>
    %r = complex.re %z : complex<f32>
    memref.store %r, %out[] : memref<f32>
    gpu.return
  }
}
