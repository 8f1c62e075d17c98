// Small kernels that compilers get wrong, with the right answers; test_known_answers.py runs them.
//
// `given` is one argument and `gives` the result, as integers or the shortest decimals of f32
// values. `within` allows that many ULP; `options` go to `compile`. `f32 specials` marks f32
// arithmetic on NaN, inf or -0, of which `vulkan1.1` promises only the finite results.

// -----

// Each element of a dense 8-bit constant keeps its value.
// gives: 0.75 2.5 -3.75 14
func.func @constant_table() -> tensor<4xf8E4M3FN> {
  %result = arith.constant dense<[0.75, 2.5, -3.75, 14.0]> : tensor<4xf8E4M3FN>
  return %result : tensor<4xf8E4M3FN>
}

// -----

// Code 0xFF is a NaN, not -480.
// given: 1 -0.5 448 -nan 0.001953125
// gives: 1 -0.5 448 nan 0.001953125
func.func @widen_nan_with_sign_bit(%x: tensor<5xf8E4M3FN>) -> tensor<5xf32> {
  %result = arith.extf %x : tensor<5xf8E4M3FN> to tensor<5xf32>
  return %result : tensor<5xf32>
}

// -----

// A carry out of the subnormals, ties, the edge of overflow, and underflow.
// given: 0.015 1.0625 1.1875 464 465 -1e-09 0.0009765625
// gives: 0.015625 1 1.25 448 nan -0 0
func.func @narrow_at_the_edges(%x: tensor<7xf32>) -> tensor<7xf8E4M3FN> {
  %result = arith.truncf %x : tensor<7xf32> to tensor<7xf8E4M3FN>
  return %result : tensor<7xf8E4M3FN>
}

// -----

// Overflow and infinity clamp; NaN stays.
// given: 1e+09 -inf 61440 nan
// gives: 57344 -57344 57344 nan
// options: overflow=saturate
func.func @narrow_with_saturation(%x: tensor<4xf32>) -> tensor<4xf8E5M2> {
  %result = arith.truncf %x : tensor<4xf32> to tensor<4xf8E5M2>
  return %result : tensor<4xf8E5M2>
}

// -----

// A negative underflow must not become 0x80, which is this format's NaN.
// given: 1.125 -0.0009765625 192 3
// given: 1.125 0.25 2 -0.5
// gives: 1.25 0 nan -1.5
func.func @product_without_negative_zero(%x: tensor<4xf8E4M3FNUZ>, %y: tensor<4xf8E4M3FNUZ>)
    -> tensor<4xf8E4M3FNUZ> {
  %result = arith.mulf %x, %y : tensor<4xf8E4M3FNUZ>
  return %result : tensor<4xf8E4M3FNUZ>
}

// -----

// The first sum is rounded before the second is taken.
// given: 16 32 1
// given: 1 2 0.25
// gives: 16 32 1.5
func.func @sum_of_three(%x: tensor<3xf8E4M3FN>, %y: tensor<3xf8E4M3FN>) -> tensor<3xf8E4M3FN> {
  %step = arith.addf %x, %y : tensor<3xf8E4M3FN>
  %result = arith.addf %step, %y : tensor<3xf8E4M3FN>
  return %result : tensor<3xf8E4M3FN>
}

// -----

// From the least subnormal to the greatest number.
// given: 0.0625 1 28 -1
// gives: 0.0625 1 28 -1
func.func @widen_six_bits(%x: tensor<4xf6E3M2FN>) -> tensor<4xf32> {
  %result = arith.extf %x : tensor<4xf6E3M2FN> to tensor<4xf32>
  return %result : tensor<4xf32>
}

// -----

// Ties go to the even code, and the sign of zero stays.
// given: 0.75 1.25 2.5 5 -0.25000003 -0 100
// gives: 1 1 2 4 -0.5 -0 6
func.func @narrow_to_four_bits(%x: tensor<7xf32>) -> tensor<7xf4E2M1FN> {
  %result = arith.truncf %x : tensor<7xf32> to tensor<7xf4E2M1FN>
  return %result : tensor<7xf4E2M1FN>
}

// -----

// The mantissa is rounded, not cut off.
// given: 1.25 1.75 3.9 8
// gives: 1 2 4 8
func.func @narrow_to_power_of_two(%x: tensor<4xf32>) -> tensor<4xf8E8M0FNU> {
  %result = arith.truncf %x : tensor<4xf32> to tensor<4xf8E8M0FNU>
  return %result : tensor<4xf8E8M0FNU>
}

// -----

// Code 0 is an f32 subnormal, not zero; code 0xFF is NaN, not infinity.
// given: 5.877472e-39 1.1754944e-38 1 1.7014118e+38 nan
// gives: 5.877472e-39 1.1754944e-38 1 1.7014118e+38 nan
func.func @widen_power_of_two(%x: tensor<5xf8E8M0FNU>) -> tensor<5xf32> {
  %result = arith.extf %x : tensor<5xf8E8M0FNU> to tensor<5xf32>
  return %result : tensor<5xf32>
}

// -----

// Each element is multiplied by its scale.
// given: 0.5 1.5 6 -6
// given: 1 2 0.25 8
// gives: 0.5 3 1.5 -48
func.func @apply_scale(%x: tensor<4xf4E2M1FN>, %y: tensor<4xf8E8M0FNU>) -> tensor<4xf32> {
  %result = arith.scaling_extf %x, %y : tensor<4xf4E2M1FN>, tensor<4xf8E8M0FNU> to tensor<4xf32>
  return %result : tensor<4xf32>
}

// -----

// Each element is divided by its scale, then rounded.
// given: 2 6.2 -0.5 0
// given: 1 2 0.25 8
// gives: 2 3 -2 0
func.func @remove_scale(%x: tensor<4xf32>, %y: tensor<4xf8E8M0FNU>) -> tensor<4xf8E4M3FN> {
  %result = arith.scaling_truncf %x, %y : tensor<4xf32>, tensor<4xf8E8M0FNU> to tensor<4xf8E4M3FN>
  return %result : tensor<4xf8E4M3FN>
}

// -----

// bf16 is not added as if it were f16, and its subnormals survive.
// given: 1 2 3 256 1.01019e-39
// given: 10 20 30 1 1.01019e-39
// gives: 11 22 33 256 2.020381e-39
func.func @brain_float_sum(%x: tensor<5xbf16>, %y: tensor<5xbf16>) -> tensor<5xbf16> {
  %result = arith.addf %x, %y : tensor<5xbf16>
  return %result : tensor<5xbf16>
}

// -----

// The pair of casts loses digits, so it must not fold away.
// given: 1.001 3.14159 -257 1e-39
// gives: 1 3.140625 -256 1.01019e-39
func.func @through_brain_float_and_back(%x: tensor<4xf32>) -> tensor<4xf32> {
  %step = arith.truncf %x : tensor<4xf32> to tensor<4xbf16>
  %result = arith.extf %step : tensor<4xbf16> to tensor<4xf32>
  return %result : tensor<4xf32>
}

// -----

// One rounding: the first input lies just above a tie.
// given: 16842753 -16842753 257 3
// gives: 1.6908288e+07 -1.6908288e+07 256 3
func.func @integer_to_brain_float(%x: tensor<4xi32>) -> tensor<4xbf16> {
  %result = arith.sitofp %x : tensor<4xi32> to tensor<4xbf16>
  return %result : tensor<4xbf16>
}

// -----

// Two roundings: f32 moves the same input onto the tie.
// given: 16842753 3
// gives: 1.6777216e+07 3
func.func @integer_to_brain_float_in_two_steps(%x: tensor<2xi32>) -> tensor<2xbf16> {
  %step = arith.sitofp %x : tensor<2xi32> to tensor<2xf32>
  %result = arith.truncf %step : tensor<2xf32> to tensor<2xbf16>
  return %result : tensor<2xbf16>
}

// -----

// f16 moves the first input onto a tie, so the casts must not merge.
// given: 1.0627441 3
// gives: 1 3
func.func @narrow_in_two_steps(%x: tensor<2xf32>) -> tensor<2xf8E4M3FN> {
  %step = arith.truncf %x : tensor<2xf32> to tensor<2xf16>
  %result = arith.truncf %step : tensor<2xf16> to tensor<2xf8E4M3FN>
  return %result : tensor<2xf8E4M3FN>
}

// -----

// Also where the target has no f16.
// given: 1 2 -3 5.9604645e-08
// gives: 1 2 -3 5.9604645e-08
func.func @widen_half(%x: tensor<4xf16>) -> tensor<4xf32> {
  %result = arith.extf %x : tensor<4xf16> to tensor<4xf32>
  return %result : tensor<4xf32>
}

// -----

// A directed rounding, with an overflow.
// given: 1.0001 -1.0009 2 70000
// gives: 1.0009766 -1 2 inf
func.func @narrow_to_half_upward(%x: tensor<4xf32>) -> tensor<4xf16> {
  %result = arith.truncf %x upward : tensor<4xf32> to tensor<4xf16>
  return %result : tensor<4xf16>
}

// -----

// MLIR's own folder aborts on this constant.
// gives: 6 6
func.func @narrow_constant_infinity() -> tensor<2xf4E2M1FN> {
  %infinity = arith.constant dense<0x7F800000> : tensor<2xf32>
  %result = arith.truncf %infinity : tensor<2xf32> to tensor<2xf4E2M1FN>
  return %result : tensor<2xf4E2M1FN>
}

// -----

// The top bit of the byte is no sign.
// given: 5 127 -128 -6
// gives: 5 127 128 250
func.func @unsigned_byte_to_float(%x: tensor<4xi8>) -> tensor<4xf32> {
  %result = arith.uitofp %x : tensor<4xi8> to tensor<4xf32>
  return %result : tensor<4xf32>
}

// -----

// The sum wraps at eight bits before it is converted.
// given: 1 100 127 -128
// given: 1 100 1 -1
// gives: 2 -56 -128 127
func.func @byte_sum_to_float(%x: tensor<4xi8>, %y: tensor<4xi8>) -> tensor<4xf32> {
  %step = arith.addi %x, %y : tensor<4xi8>
  %result = arith.sitofp %step : tensor<4xi8> to tensor<4xf32>
  return %result : tensor<4xf32>
}

// -----

// Zeros come in from the left, even when the byte is held sign-extended.
// given: 64 -128 -16 -1
// given: 1 1 4 7
// gives: 32 64 15 1
func.func @logical_shift_of_byte(%x: tensor<4xi8>, %y: tensor<4xi8>) -> tensor<4xi8> {
  %result = arith.shrui %x, %y : tensor<4xi8>
  return %result : tensor<4xi8>
}

// -----

// One and one make zero.
// given: 0 1 1 0
// given: 0 1 0 1
// gives: 0 0 1 1
func.func @sum_of_bits(%x: tensor<4xi1>, %y: tensor<4xi1>) -> tensor<4xi1> {
  %result = arith.addi %x, %y : tensor<4xi1>
  return %result : tensor<4xi1>
}

// -----

// Zero has 32 of them.
// given: 0 1 256 -1
// gives: 32 31 23 0
func.func @leading_zeros_of_word(%x: tensor<4xi32>) -> tensor<4xi32> {
  %result = math.ctlz %x : tensor<4xi32>
  return %result : tensor<4xi32>
}

// -----

// Only the byte's own bits count.
// given: 0 1 16 -1
// gives: 8 7 3 0
func.func @leading_zeros_of_byte(%x: tensor<4xi8>) -> tensor<4xi8> {
  %result = math.ctlz %x : tensor<4xi8>
  return %result : tensor<4xi8>
}

// -----

// A driver must not reduce (a + b) - b to a.
// given: 1 1 1 3
// given: 1e+10 inf nan 2
// gives: 0 nan nan 3
// f32 specials
func.func @cancellation(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %step = arith.addf %x, %y : tensor<4xf32>
  %result = arith.subf %step, %y : tensor<4xf32>
  return %result : tensor<4xf32>
}

// -----

// A driver must not reduce a * 0 to 0.
// given: 2 -2 inf nan
// gives: 0 -0 nan nan
// f32 specials
func.func @product_with_zero(%x: tensor<4xf32>) -> tensor<4xf32> {
  %zero = arith.constant dense<0.0> : tensor<4xf32>
  %result = arith.mulf %x, %zero : tensor<4xf32>
  return %result : tensor<4xf32>
}

// -----

// NaN wins on either side, and +0 is above -0.
// given: nan 1 -0 0
// given: 1 nan 0 -0
// gives: nan nan 0 0
// f32 specials
func.func @maximum(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %result = arith.maximumf %x, %y : tensor<4xf32>
  return %result : tensor<4xf32>
}

// -----

// The least integer has no absolute value to go through.
// given: -2147483648 -2147483648 5 -7
// given: 3 10 -2147483648 3
// gives: -2 -8 5 -1
func.func @signed_remainder(%x: tensor<4xi32>, %y: tensor<4xi32>) -> tensor<4xi32> {
  %result = arith.remsi %x, %y : tensor<4xi32>
  return %result : tensor<4xi32>
}

// -----

// Exact even when the quotient is far past 2^24.
// given: -7.5 7.5 1e+10 5
// given: 2 -2 7 inf
// gives: -1.5 1.5 4 5
// f32 specials
func.func @float_remainder(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %result = arith.remf %x, %y : tensor<4xf32>
  return %result : tensor<4xf32>
}

// -----

// C's answers, where exp2(y * log2(x)) has none.
// given: 0 nan 1 -0
// given: 0 0 inf -1
// gives: 1 1 1 -inf
// f32 specials
func.func @special_powers(%x: tensor<4xf32>, %y: tensor<4xf32>) -> tensor<4xf32> {
  %result = math.powf %x, %y : tensor<4xf32>
  return %result : tensor<4xf32>
}

// -----

// 1 + x would round these inputs away.
// given: 1e-09 -3e-08 1e-05 1
// gives: 1e-09 -3e-08 9.99995e-06 0.6931472
// within: 4
func.func @logarithm_of_one_plus(%x: tensor<4xf32>) -> tensor<4xf32> {
  %result = math.log1p %x : tensor<4xf32>
  return %result : tensor<4xf32>
}

// -----

// Small inputs keep their relative accuracy.
// given: 0 1e-06 0.5 -2
// gives: 0 1.1283792e-06 0.5204999 -0.9953223
// within: 16
func.func @error_function(%x: tensor<4xf32>) -> tensor<4xf32> {
  %result = math.erf %x : tensor<4xf32>
  return %result : tensor<4xf32>
}
