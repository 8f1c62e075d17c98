// A matrix of small floats times an f32 vector, summed in f32. `reassoc` lets a workgroup share
// each sum, and `contract` fuses the product into it.
!small = f8E4M3FN

func.func @matvec(%matrix: tensor<?x?x!small>, %x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %matrix, %c0 : tensor<?x?x!small>
  %zeros = tensor.splat %zero[%rows] : tensor<?xf32>
  %y = linalg.generic {
        indexing_maps = [affine_map<(row, k) -> (row, k)>, affine_map<(row, k) -> (k)>,
                         affine_map<(row, k) -> (row)>],
        iterator_types = ["parallel", "reduction"]}
      ins(%matrix, %x : tensor<?x?x!small>, tensor<?xf32>) outs(%zeros : tensor<?xf32>) {
    ^bb0(%weight: !small, %value: f32, %sum: f32):
      %wide = arith.extf %weight : !small to f32
      %product = arith.mulf %wide, %value fastmath<contract> : f32
      %next = arith.addf %sum, %product fastmath<reassoc,contract> : f32
      linalg.yield %next : f32
  } -> tensor<?xf32>
  return %y : tensor<?xf32>
}
