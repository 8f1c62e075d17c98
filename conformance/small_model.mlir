// A product, a norm, a GELU, a second product and a softmax, on any count of rows.
!hidden = tensor<?x160xf32>
!logits = tensor<?x72xf32>
!column = tensor<?xf32>

func.func @model(%x: tensor<?x96xf32>, %w: tensor<96x160xf32>, %v: tensor<160x72xf32>)
    -> (!hidden, !logits) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %x, %c0 : tensor<?x96xf32>

  %no_hidden = tensor.splat %zero[%rows] : !hidden
  %hidden = linalg.matmul ins(%x, %w : tensor<?x96xf32>, tensor<96x160xf32>)
      outs(%no_hidden : !hidden) -> !hidden

  %squares = arith.mulf %hidden, %hidden : !hidden
  %no_sums = tensor.splat %zero[%rows] : !column
  %sums = linalg.reduce { arith.addf } ins(%squares : !hidden) outs(%no_sums : !column)
      dimensions = [1]
  %spread = linalg.broadcast ins(%sums : !column) outs(%no_hidden : !hidden) dimensions = [1]
  %active = linalg.map ins(%hidden, %spread : !hidden, !hidden) outs(%no_hidden : !hidden)
    (%value: f32, %sum: f32, %_: f32) {
      %count = arith.constant 160.0 : f32
      %epsilon = arith.constant 1.0e-5 : f32
      %one = arith.constant 1.0 : f32
      %mean = arith.divf %sum, %count : f32
      %padded = arith.addf %mean, %epsilon : f32
      %factor = math.rsqrt %padded : f32
      %normal = arith.mulf %value, %factor : f32
      %erf = math.erf %normal : f32
      %gate = arith.addf %erf, %one : f32
      %gelu = arith.mulf %normal, %gate : f32
      linalg.yield %gelu : f32
    }

  %no_logits = tensor.splat %zero[%rows] : !logits
  %logits = linalg.matmul ins(%active, %v : !hidden, tensor<160x72xf32>)
      outs(%no_logits : !logits) -> !logits
  %shares = linalg.softmax dimension(1) ins(%logits : !logits) outs(%no_logits : !logits) -> !logits
  return %hidden, %shares : !hidden, !logits
}
