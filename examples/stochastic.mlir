// Stochastic rounding, with random bits that the same kernel makes. They are a hash of the seed and
// the element's index, so they do not depend on the device or on the schedule.
!small = f8E4M3FN

func.func @round(%x: tensor<?xf32>, %seed: i32) -> tensor<?x!small> {
  %c0 = arith.constant 0 : index
  %size = tensor.dim %x, %c0 : tensor<?xf32>
  %empty = tensor.empty(%size) : tensor<?x!small>
  %y = linalg.map ins(%x : tensor<?xf32>) outs(%empty : tensor<?x!small>)
    (%value: f32, %_: !small) {
      %c15 = arith.constant 15 : i32
      %golden = arith.constant 0x9E3779B1 : i32
      %first = arith.constant 0x7FEB352D : i32
      %second = arith.constant 0x846CA68B : i32
      %index = linalg.index 0 : index
      %counter = arith.index_cast %index : index to i32

      // Each product carries low bits up, and each shift carries them down again.
      %key = arith.muli %seed, %first : i32
      %0 = arith.muli %counter, %golden : i32
      %1 = arith.addi %0, %key : i32
      %2 = arith.shrui %1, %c15 : i32
      %3 = arith.xori %1, %2 : i32
      %4 = arith.muli %3, %first : i32
      %5 = arith.shrui %4, %c15 : i32
      %6 = arith.xori %4, %5 : i32
      %7 = arith.xori %6, %key : i32
      %bits = arith.muli %7, %second : i32

      %rounded = spirv_ext.stochastic_truncf %value, %bits : f32, i32 to !small
      linalg.yield %rounded : !small
    }
  return %y : tensor<?x!small>
}
