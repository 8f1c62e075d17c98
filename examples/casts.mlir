// Casts between f32 and a small float. Any of the formats can stand here.
!small = f8E4M3FN

func.func @encode(%x: tensor<?xf32>) -> tensor<?x!small> {
  %y = arith.truncf %x : tensor<?xf32> to tensor<?x!small>
  return %y : tensor<?x!small>
}

func.func @decode(%x: tensor<?x!small>) -> tensor<?xf32> {
  %y = arith.extf %x : tensor<?x!small> to tensor<?xf32>
  return %y : tensor<?xf32>
}
