// NVFP4: f4 elements, an f8E4M3FN scale for each 16, and one f32 scale for the tensor.
#element = affine_map<(block, i) -> (block, i)>
#block = affine_map<(block, i) -> (block)>

func.func @dequantize(%elements: tensor<?x16xf4E2M1FN>, %scales: tensor<?xf8E4M3FN>,
                      %tensor_scale: f32) -> tensor<?x16xf32> {
  %c0 = arith.constant 0 : index
  %blocks = tensor.dim %elements, %c0 : tensor<?x16xf4E2M1FN>
  %empty = tensor.empty(%blocks) : tensor<?x16xf32>
  %x = linalg.generic
      {indexing_maps = [#element, #block, #element], iterator_types = ["parallel", "parallel"]}
      ins(%elements, %scales : tensor<?x16xf4E2M1FN>, tensor<?xf8E4M3FN>)
      outs(%empty : tensor<?x16xf32>) {
    ^bb0(%element: f4E2M1FN, %scale: f8E4M3FN, %_: f32):
      // The scaling ops are for powers of two, so this multiplies.
      %wide = arith.extf %element : f4E2M1FN to f32
      %block_scale = arith.extf %scale : f8E4M3FN to f32
      %scaled = arith.mulf %wide, %block_scale : f32
      %value = arith.mulf %scaled, %tensor_scale : f32
      linalg.yield %value : f32
  } -> tensor<?x16xf32>
  return %x : tensor<?x16xf32>
}
