// NVFP4: f4 elements, an f8E4M3FN scale for each 16, and one f32 scale for the tensor.
#element = affine_map<(block, i) -> (block, i)>
#block = affine_map<(block, i) -> (block)>
#each = affine_map<(block) -> (block)>

// The tensor's scale puts its largest magnitude at 6 × 448, the product of the two types' largest
// values. A block's scale then puts the block's largest magnitude at 6.
func.func @quantize(%x: tensor<?x16xf32>) -> (tensor<?x16xf4E2M1FN>, tensor<?xf8E4M3FN>, f32) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %six = arith.constant 6.0 : f32
  %both = arith.constant 2688.0 : f32
  %blocks = tensor.dim %x, %c0 : tensor<?x16xf32>

  %sizes = math.absf %x : tensor<?x16xf32>
  %none = tensor.splat %zero : tensor<f32>
  %top = linalg.reduce { arith.maximumf } ins(%sizes : tensor<?x16xf32>) outs(%none : tensor<f32>)
      dimensions = [0, 1]
  %largest = tensor.extract %top[] : tensor<f32>
  %share = arith.divf %largest, %both : f32
  %is_blank = arith.cmpf oeq, %share, %zero : f32
  %tensor_scale = arith.select %is_blank, %one, %share : f32
  %unit = arith.mulf %six, %tensor_scale : f32

  %zeros = tensor.splat %zero[%blocks] : tensor<?xf32>
  %tops = linalg.reduce { arith.maximumf } ins(%sizes : tensor<?x16xf32>)
      outs(%zeros : tensor<?xf32>) dimensions = [1]
  %no_scales = tensor.empty(%blocks) : tensor<?xf8E4M3FN>
  %scales = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
      ins(%tops : tensor<?xf32>) outs(%no_scales : tensor<?xf8E4M3FN>) {
    ^bb0(%size: f32, %_: f8E4M3FN):
      // No scale may round to 0, since the elements are divided by it.
      %least = arith.constant 0.001953125 : f32
      %wanted = arith.divf %size, %unit : f32
      %raised = arith.maximumf %wanted, %least : f32
      %scale = arith.truncf %raised {spirv_ext.saturate} : f32 to f8E4M3FN
      linalg.yield %scale : f8E4M3FN
  } -> tensor<?xf8E4M3FN>

  %no_elements = tensor.empty(%blocks) : tensor<?x16xf4E2M1FN>
  %elements = linalg.generic
      {indexing_maps = [#element, #block, #element], iterator_types = ["parallel", "parallel"]}
      ins(%x, %scales : tensor<?x16xf32>, tensor<?xf8E4M3FN>)
      outs(%no_elements : tensor<?x16xf4E2M1FN>) {
    ^bb0(%value: f32, %scale: f8E4M3FN, %_: f4E2M1FN):
      %block_scale = arith.extf %scale : f8E4M3FN to f32
      %step = arith.mulf %block_scale, %tensor_scale : f32
      %scaled = arith.divf %value, %step : f32
      %element = arith.truncf %scaled : f32 to f4E2M1FN
      linalg.yield %element : f4E2M1FN
  } -> tensor<?x16xf4E2M1FN>
  return %elements, %scales, %tensor_scale : tensor<?x16xf4E2M1FN>, tensor<?xf8E4M3FN>, f32
}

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
