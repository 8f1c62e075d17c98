// RUN: spirv-ext-opt %s --spirv-ext-gather-kernels --spirv-ext-lower-to-loops -o %t.loops
// RUN: FileCheck %s --check-prefix LOOPS < %t.loops
// RUN: spirv-ext-opt %t.loops --spirv-ext-unroll-vectors -o %t.unrolled
// RUN: FileCheck %s --check-prefix UNROLLED < %t.unrolled
// RUN: spirv-ext-opt %t.unrolled --spirv-ext-lower-kernels -o %t.words
// RUN: FileCheck %s --check-prefix WORDS < %t.words
// RUN: spirv-ext-opt %t.words --spirv-ext-write-description --spirv-ext-convert-kernels \
// RUN:   | FileCheck %s --check-prefix CONVERTED

//     LOOPS: scf.for
// LOOPS-NOT: affine.

// UNROLLED-COUNT-4: arith.addf %{{.+}}, %{{.+}} : f32
//    UNROLLED-NEXT: vector.from_elements

//     WORDS: spirv.Load "StorageBuffer" %{{.+}} : vector<4xi32>
// WORDS-NOT: vector.store

//     CONVERTED: spirv.module
// CONVERTED-NOT: arith.
//     CONVERTED: spirv.EntryPoint "GLCompute" @double
//     CONVERTED: spirv.ExecutionMode @double "LocalSize", 1, 1, 1
gpu.module @m {
  gpu.func @double(%x: memref<8x4xf32>) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
    %c0 = arith.constant 0 : index
    affine.for %i = 0 to 8 {
      %row = vector.load %x[%i, %c0] : memref<8x4xf32>, vector<4xf32>
      %sum = arith.addf %row, %row : vector<4xf32>
      vector.store %sum, %x[%i, %c0] : memref<8x4xf32>, vector<4xf32>
    }
    gpu.return
  }
}
