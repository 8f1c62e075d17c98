// The source of format-2-*.spv and their .safetensors files, which were compiled with external
// weights. Never compile those again. Between them, these kernels use every kind of step, a weight,
// a constant, an assertion and an update in place.

func.func @layers(%x: tensor<?x4xf32>, %count: index) -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %packed = arith.constant dense_resource<weight> : tensor<4x4xf8E4M3FN>
  %weight = arith.extf %packed : tensor<4x4xf8E4M3FN> to tensor<4x4xf32>
  %rows = tensor.dim %x, %c0 : tensor<?x4xf32>
  %zeros = tensor.splat %zero[%rows] : tensor<?x4xf32>
  %y = scf.for %layer = %c0 to %count step %c1 iter_args(%hidden = %x) -> tensor<?x4xf32> {
    %next = linalg.matmul ins(%hidden, %weight : tensor<?x4xf32>, tensor<4x4xf32>)
        outs(%zeros : tensor<?x4xf32>) -> tensor<?x4xf32>
    scf.yield %next : tensor<?x4xf32>
  }
  return %y : tensor<?x4xf32>
}

func.func @primes(%counts: tensor<1xi32>) -> tensor<?xi32> {
  %c0 = arith.constant 0 : index
  %four = arith.constant 4 : i32
  %all = arith.constant dense<[2, 3, 5, 7, 11, 13]> : tensor<6xi32>
  %count = tensor.extract %counts[%c0] : tensor<1xi32>
  %is_few = arith.cmpi sle, %count, %four : i32
  cf.assert %is_few, "too many"
  %size = arith.index_cast %count : i32 to index
  %some = tensor.extract_slice %all[0] [%size] [1] : tensor<6xi32> to tensor<?xi32>
  return %some : tensor<?xi32>
}

func.func @store(%cache: tensor<?x4xf32>, %row: tensor<4xf32>, %at: index) -> tensor<?x4xf32> {
  %new = tensor.insert_slice %row into %cache[%at, 0] [1, 4] [1, 1]
      : tensor<4xf32> into tensor<?x4xf32>
  return %new : tensor<?x4xf32>
}

func.func @layers_if(%x: tensor<?x4xf32>, %conditions: tensor<1xi1>) -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %condition = tensor.extract %conditions[%c0] : tensor<1xi1>
  %y = scf.if %condition -> tensor<?x4xf32> {
    %deep = func.call @layers(%x, %c2) : (tensor<?x4xf32>, index) -> tensor<?x4xf32>
    scf.yield %deep : tensor<?x4xf32>
  } else {
    scf.yield %x : tensor<?x4xf32>
  }
  return %y : tensor<?x4xf32>
}

{-#
  dialect_resources: {builtin: {weight: "0x01000000384000B830003844C03838000048B038"}}
#-}
