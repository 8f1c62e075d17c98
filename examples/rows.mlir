// One f32 scale for each row, which puts the row's largest magnitude at the type's largest value.
// `tosa.cast` rounds to nearest for floats and integers alike, so !small may be i8 too.
!small = f8E4M3FN
#largest = 448.0 : f32

func.func @quantize(%x: tensor<?x?xf32>) -> (tensor<?x?x!small>, tensor<?xf32>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %largest = arith.constant #largest
  %rows = tensor.dim %x, %c0 : tensor<?x?xf32>

  %sizes = math.absf %x : tensor<?x?xf32>
  %zeros = tensor.splat %zero[%rows] : tensor<?xf32>
  %tops = linalg.reduce { arith.maximumf } ins(%sizes : tensor<?x?xf32>)
      outs(%zeros : tensor<?xf32>) dimensions = [1]
  %scales = linalg.map ins(%tops : tensor<?xf32>) outs(%zeros : tensor<?xf32>)
    (%top: f32, %_: f32) {
      %share = arith.divf %top, %largest : f32
      %is_blank = arith.cmpf oeq, %share, %zero : f32
      %scale = arith.select %is_blank, %one, %share : f32
      linalg.yield %scale : f32
    }

  %steps = linalg.broadcast ins(%scales : tensor<?xf32>) outs(%x : tensor<?x?xf32>) dimensions = [1]
  %scaled = arith.divf %x, %steps : tensor<?x?xf32>
  %elements = tosa.cast %scaled : (tensor<?x?xf32>) -> tensor<?x?x!small>
  return %elements, %scales : tensor<?x?x!small>, tensor<?xf32>
}

func.func @dequantize(%elements: tensor<?x?x!small>, %scales: tensor<?xf32>) -> tensor<?x?xf32> {
  %wide = tosa.cast %elements : (tensor<?x?x!small>) -> tensor<?x?xf32>
  %steps = linalg.broadcast ins(%scales : tensor<?xf32>) outs(%wide : tensor<?x?xf32>)
      dimensions = [1]
  %x = arith.mulf %wide, %steps : tensor<?x?xf32>
  return %x : tensor<?x?xf32>
}
