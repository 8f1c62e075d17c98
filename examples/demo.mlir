// Functions on tensors: the compiler chooses how threads share the work.

func.func @quantize(%x: tensor<?xf32>) -> tensor<?xf8E4M3FN> {
  %y = arith.truncf %x : tensor<?xf32> to tensor<?xf8E4M3FN>
  return %y : tensor<?xf8E4M3FN>
}

func.func @dequantize(%x: tensor<?xf8E4M3FN>) -> tensor<?xf32> {
  %y = arith.extf %x : tensor<?xf8E4M3FN> to tensor<?xf32>
  return %y : tensor<?xf32>
}

// Rounds after the product, and again after the sum.
func.func @multiply_add(%a: tensor<?xf8E4M3FN>, %b: tensor<?xf8E4M3FN>,
                        %c: tensor<?xf8E4M3FN>) -> tensor<?xf8E4M3FN> {
  %product = arith.mulf %a, %b : tensor<?xf8E4M3FN>
  %sum = arith.addf %product, %c : tensor<?xf8E4M3FN>
  return %sum : tensor<?xf8E4M3FN>
}
