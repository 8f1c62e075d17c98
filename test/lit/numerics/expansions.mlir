// RUN: spirv-ext-opt %s --spirv-ext-outline-expansions | FileCheck %s --check-prefix OUTLINED
// RUN: spirv-ext-opt %s --spirv-ext-emulate-floats-in-kernels | FileCheck %s --check-prefix EMULATED
// RUN: spirv-ext-opt %s --spirv-ext-expand-math | FileCheck %s --check-prefix EXPANDED

//         OUTLINED: func.func private @spirv_ext_exp
// OUTLINED-COUNT-2: call @spirv_ext_exp
//         OUTLINED: arith.truncf

//     EMULATED: math.exp
// EMULATED-NOT: arith.truncf
//     EMULATED: arith.bitcast %{{.+}} : i16 to bf16

// EXPANDED-NOT: math.exp
//     EXPANDED: arith.truncf
gpu.module @m {
  gpu.func @k(%x: f32, %out: memref<bf16>) kernel {
    %once = math.exp %x : f32
    %twice = math.exp %once : f32
    %r = arith.truncf %twice : f32 to bf16
    memref.store %r, %out[] : memref<bf16>
    gpu.return
  }
}
