// The source of format-3-*.spv and their .safetensors files, which were compiled with external
// weights. Never compile those again. They have a host function with a weight and an exact grid, a
// kernel that prints and asserts, and attention.

memref.global "private" constant @bias : memref<4xbf16> = dense_resource<bias>

// Exchanges the first `count` elements of two arrays, and adds the bias to the first.
func.func @exchange(%x: memref<4xbf16>, %y: memref<4xbf16>, %count: index) {
  %c1 = arith.constant 1 : index
  gpu.launch blocks(%bx, %i, %bz) in (%gx = %c1, %gy = %count, %gz = %c1)
      threads(%tx, %ty, %tz) in (%sx = %c1, %sy = %c1, %sz = %c1) {
    %a = memref.load %x[%i] : memref<4xbf16>
    %b = memref.load %y[%i] : memref<4xbf16>
    memref.store %b, %x[%i] : memref<4xbf16>
    memref.store %a, %y[%i] : memref<4xbf16>
    gpu.terminator
  }
  %bias = memref.get_global @bias : memref<4xbf16>
  linalg.add ins(%x, %bias : memref<4xbf16>, memref<4xbf16>) outs(%x : memref<4xbf16>)
  return
}

func.func @overwrite(%x: memref<?xi32>, %y: memref<?xi32>) {
  memref.copy %x, %y : memref<?xi32> to memref<?xi32>
  return
}

gpu.module @kernels {
  gpu.func @show(%x: f8E4M3FN, %n: i64) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
    gpu.printf "%.2f %d\n", %x, %n : f8E4M3FN, i64
    %is_number = arith.cmpf ord, %x, %x : f8E4M3FN
    cf.assert %is_number, "a NaN"
    gpu.return
  }
}

func.func @attend(%q: tensor<2x?x8xf32>, %k: tensor<1x?x8xf32>, %v: tensor<1x?x4xf32>)
    -> tensor<2x?x4xf32> {
  %scale = arith.constant 0.25 : f32
  %output, %log_sums = spirv_ext.attention %q, %k, %v scale %scale causal
      : (tensor<2x?x8xf32>, tensor<1x?x8xf32>, tensor<1x?x4xf32>, f32)
      -> (tensor<2x?x4xf32>, tensor<2x?xf32>)
  return %output : tensor<2x?x4xf32>
}

{-#
  dialect_resources: {builtin: {bias: "0x02000000803F004040408040"}}
#-}
