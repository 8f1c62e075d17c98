// RUN: spirv-ext-opt %s --pass-pipeline='builtin.module(gpu.module(spirv-ext-guard-arithmetic))' | FileCheck %s
// RUN: spirv-ext-opt %s --pass-pipeline='builtin.module(gpu.module(spirv-ext-guard-arithmetic{denormals=flush}))' \
// RUN:   | FileCheck %s --check-prefix=FLUSH

//     FLUSH: gpu.module
// FLUSH-NOT: scf.if
gpu.module @kernels {
  // The device's instructions run first. One test then decides whether a careful copy must.
  //   CHECK-LABEL: @chain
  // CHECK-COUNT-4:   spirv_ext.native
  //         CHECK:   scf.if
  // CHECK-COUNT-4:     arith.{{addf|mulf}} %{{[^{]+}} : f32
  //     CHECK-NOT:   scf.if
  //         CHECK:   gpu.return
  gpu.func @chain(%x: f32, %y: f32, %out: memref<f32>) kernel {
    %a = arith.mulf %x, %y : f32
    %b = arith.addf %a, %x : f32
    %c = arith.mulf %b, %y : f32
    %d = arith.addf %c, %a : f32
    memref.store %d, %out[] : memref<f32>
    gpu.return
  }
}
