// Microscaling: blocks of 32 elements share a power-of-two scale.
!small = f8E4M3FN
// One over the largest power of two of the element type.
#shrink = 0.00390625 : f32

#element = affine_map<(block, i) -> (block, i)>
#block = affine_map<(block, i) -> (block)>
#each = affine_map<(block) -> (block)>

// The scale puts the block's largest magnitude in the type's top binade.
func.func private @scale_for(%largest: f32) -> f8E8M0FNU {
  %shrink = arith.constant #shrink
  %wanted = arith.mulf %largest, %shrink : f32
  %scale = arith.truncf %wanted toward_zero : f32 to f8E8M0FNU
  return %scale : f8E8M0FNU
}

func.func @quantize(%x: tensor<?x32xf32>) -> (tensor<?x32x!small>, tensor<?xf8E8M0FNU>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %blocks = tensor.dim %x, %c0 : tensor<?x32xf32>

  %zeros = tensor.splat %zero[%blocks] : tensor<?xf32>
  %largest = linalg.reduce ins(%x : tensor<?x32xf32>) outs(%zeros : tensor<?xf32>) dimensions = [1]
    (%value: f32, %so_far: f32) {
      %size = math.absf %value : f32
      %larger = arith.maximumf %so_far, %size : f32
      linalg.yield %larger : f32
    }

  %no_scales = tensor.empty(%blocks) : tensor<?xf8E8M0FNU>
  %scales = linalg.generic {indexing_maps = [#each, #each], iterator_types = ["parallel"]}
      ins(%largest : tensor<?xf32>) outs(%no_scales : tensor<?xf8E8M0FNU>) {
    ^bb0(%size: f32, %_: f8E8M0FNU):
      %scale = func.call @scale_for(%size) : (f32) -> f8E8M0FNU
      linalg.yield %scale : f8E8M0FNU
  } -> tensor<?xf8E8M0FNU>

  %no_elements = tensor.empty(%blocks) : tensor<?x32x!small>
  %elements = linalg.generic
      {indexing_maps = [#element, #block, #element], iterator_types = ["parallel", "parallel"]}
      ins(%x, %scales : tensor<?x32xf32>, tensor<?xf8E8M0FNU>)
      outs(%no_elements : tensor<?x32x!small>) {
    ^bb0(%value: f32, %scale: f8E8M0FNU, %_: !small):
      // The top binade reaches past the largest value, so the cast must clamp.
      %element = arith.scaling_truncf %value, %scale {spirv_ext.saturate} : f32, f8E8M0FNU to !small
      linalg.yield %element : !small
  } -> tensor<?x32x!small>
  return %elements, %scales : tensor<?x32x!small>, tensor<?xf8E8M0FNU>
}

func.func @dequantize(%elements: tensor<?x32x!small>, %scales: tensor<?xf8E8M0FNU>)
    -> tensor<?x32xf32> {
  %c0 = arith.constant 0 : index
  %blocks = tensor.dim %elements, %c0 : tensor<?x32x!small>
  %empty = tensor.empty(%blocks) : tensor<?x32xf32>
  %x = linalg.generic
      {indexing_maps = [#element, #block, #element], iterator_types = ["parallel", "parallel"]}
      ins(%elements, %scales : tensor<?x32x!small>, tensor<?xf8E8M0FNU>)
      outs(%empty : tensor<?x32xf32>) {
    ^bb0(%element: !small, %scale: f8E8M0FNU, %_: f32):
      %value = arith.scaling_extf %element, %scale : !small, f8E8M0FNU to f32
      linalg.yield %value : f32
  } -> tensor<?x32xf32>
  return %x : tensor<?x32xf32>
}
