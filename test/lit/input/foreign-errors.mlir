// RUN: spirv-ext-opt %s --split-input-file --verify-diagnostics --spirv-ext-normalize-input

func.func @unknown(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{'iree_linalg_ext.im2col' op is not supported; have the front end decompose it}}
  %r = iree_linalg_ext.im2col strides = [1] ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

func.func @no_operands() -> tensor<4xf32> {
  // expected-error @below {{needs a tensor result for each of its 'outs'}}
  %r = "tm_tensor.sort"() : () -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

func.func @dimension(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{needs a 'dimension' of its tensors}}
  %r = tm_tensor.sort dimension(-1) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

func.func @region(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{needs a region that takes 'f32', 'f32' and yields 'i1'}}
  %r = tm_tensor.sort dimension(0) outs(%x : tensor<4xf32>) {
  ^bb0(%a: f32, %b: f32):
    tm_tensor.yield %a : f32
  } -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

func.func @cycle(%x: tensor<4xi1>) -> tensor<4xi1> {
  // expected-error @below {{needs a region}}
  %r = tm_tensor.sort dimension(0) outs(%x : tensor<4xi1>) {
  ^bb0(%a: i1, %b: i1):
    %c = arith.andi %c, %a : i1
    tm_tensor.yield %c : i1
  } -> tensor<4xi1>
  return %r : tensor<4xi1>
}

// -----

func.func @accumulator(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{an accumulator of one dimension less}}
  %r:2 = tm_tensor.scan dimension(0) inclusive(true) ins(%x : tensor<4xf32>)
      outs(%x, %x : tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>, tensor<4xf32>
  return %r#0 : tensor<4xf32>
}

// -----

func.func @map(%x: tensor<4xf32>, %i: tensor<4x1xi32>) -> tensor<4xf32> {
  // expected-error @below {{needs a 'dimension_map' of distinct dimensions}}
  %r = iree_linalg_ext.scatter dimension_map = [1] unique_indices(true)
      ins(%x, %i : tensor<4xf32>, tensor<4x1xi32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

func.func @depth(%x: tensor<4xf32>, %i: tensor<4x2xi32>) -> tensor<4xf32> {
  // expected-error @below {{as many indices as 'dimension_map' has entries}}
  %r = iree_linalg_ext.scatter dimension_map = [0] unique_indices(true)
      ins(%x, %i : tensor<4xf32>, tensor<4x2xi32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

func.func @top_k(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{an output for the values and the indices}}
  %r = tm_tensor.topk dimension(0) ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

func.func @fft(%x: tensor<4xf32>, %stage: index) -> tensor<4xf32> {
  // expected-error @below {{needs a constant stage, its coefficients}}
  %r:2 = iree_linalg_ext.fft ins(%stage : index) outs(%x, %x : tensor<4xf32>, tensor<4xf32>)
      : tensor<4xf32>, tensor<4xf32>
  return %r#0 : tensor<4xf32>
}
