// The source of 0.1.0-vulkan1.2.spv and 0.1.0-opencl.spv. Never compile those again: they prove
// that later versions run what this one saved. Between them, these kernels use scalars, dynamic
// sizes, checks, constants, packed elements, a reduction and a caller's grid.

func.func @scale(%x: tensor<?xf32>, %factor: f32) -> (tensor<?xf8E4M3FN>, tensor<?xf4E2M1FN>) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %factors = tensor.splat %factor[%n] : tensor<?xf32>
  %scaled = arith.mulf %x, %factors : tensor<?xf32>
  %bytes = arith.truncf %scaled : tensor<?xf32> to tensor<?xf8E4M3FN>
  %nibbles = arith.truncf %scaled : tensor<?xf32> to tensor<?xf4E2M1FN>
  return %bytes, %nibbles : tensor<?xf8E4M3FN>, tensor<?xf4E2M1FN>
}

func.func @add(%a: tensor<?xbf16>, %b: tensor<?xbf16>) -> tensor<?xbf16> {
  %sum = arith.addf %a, %b : tensor<?xbf16>
  return %sum : tensor<?xbf16>
}

func.func @weigh(%x: tensor<5xi32>) -> tensor<5xi32> {
  %weights = arith.constant dense<[2, 3, 5, 7, 11]> : tensor<5xi32>
  %weighed = arith.muli %x, %weights : tensor<5xi32>
  return %weighed : tensor<5xi32>
}

func.func @total(%x: tensor<?xi32>) -> tensor<i32> {
  %zero = arith.constant dense<0> : tensor<i32>
  %total = linalg.reduce { arith.addi } ins(%x : tensor<?xi32>) outs(%zero : tensor<i32>)
      dimensions = [0]
  return %total : tensor<i32>
}

gpu.module @kernels {
  gpu.func @axpy(%a: f32, %x: memref<?xf8E5M2>, %y: memref<?xf32>) kernel
      attributes {known_block_size = array<i32: 8, 1, 1>} {
    %c0 = arith.constant 0 : index
    %i = gpu.global_id x
    %n = memref.dim %y, %c0 : memref<?xf32>
    %inside = arith.cmpi ult, %i, %n : index
    scf.if %inside {
      %narrow = memref.load %x[%i] : memref<?xf8E5M2>
      %wide = arith.extf %narrow : f8E5M2 to f32
      %old = memref.load %y[%i] : memref<?xf32>
      %product = arith.mulf %a, %wide fastmath<contract> : f32
      %new = arith.addf %product, %old fastmath<contract> : f32
      memref.store %new, %y[%i] : memref<?xf32>
    }
    gpu.return
  }
}
