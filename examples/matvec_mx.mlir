// The product of matvec.mlir for a matrix in a microscaling format: each row is blocks of 32
// elements, with a scale for each block.
!small = f4E2M1FN

func.func @matvec(%elements: tensor<?x?x32x!small>, %scales: tensor<?x?xf8E8M0FNU>,
                  %x: tensor<?x32xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %elements, %c0 : tensor<?x?x32x!small>
  %zeros = tensor.splat %zero[%rows] : tensor<?xf32>
  %y = linalg.generic {
        indexing_maps = [affine_map<(row, block, i) -> (row, block, i)>,
                         affine_map<(row, block, i) -> (row, block)>,
                         affine_map<(row, block, i) -> (block, i)>,
                         affine_map<(row, block, i) -> (row)>],
        iterator_types = ["parallel", "reduction", "reduction"]}
      ins(%elements, %scales, %x : tensor<?x?x32x!small>, tensor<?x?xf8E8M0FNU>, tensor<?x32xf32>)
      outs(%zeros : tensor<?xf32>) {
    ^bb0(%element: !small, %scale: f8E8M0FNU, %value: f32, %sum: f32):
      %weight = arith.scaling_extf %element, %scale fastmath<reassoc,contract>
          : !small, f8E8M0FNU to f32
      %product = arith.mulf %weight, %value fastmath<reassoc,contract> : f32
      %next = arith.addf %sum, %product fastmath<reassoc,contract> : f32
      linalg.yield %next : f32
  } -> tensor<?xf32>
  return %y : tensor<?xf32>
}
