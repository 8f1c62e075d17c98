// RUN: spirv-ext-opt %s --split-input-file --verify-diagnostics --spirv-ext-check-types

func.func @accepted(%z: tensor<2xcomplex<f32>>, %w: tensor<4xi2>) -> tensor<2xf32> {
  %size = arith.constant 9223372036854775807 : index
  %later = arith.constant dense_resource<later> : tensor<2xf32>
  return %later : tensor<2xf32>
}

// -----

// expected-error @below {{memory cannot hold 'i3'}}
func.func @odd_width(%x: tensor<4xi3>) {
  return
}

// -----

// expected-error @below {{the parts of a complex number must be floats}}
func.func @gaussian(%z: tensor<2xcomplex<i32>>) {
  return
}

// -----

func.func @elided() {
  // expected-error @below {{has lost its elements}}
  %w = arith.constant dense_resource<__elided__> : tensor<2xf32>
  return
}

// -----

func.func @index_resource() {
  // expected-error @below {{use i32 or i64}}
  %w = arith.constant dense_resource<w> : tensor<2xindex>
  return
}

// -----

func.func @short_blob() {
  // expected-error @below {{needs a blob of 8 bytes, but has one of 4}}
  %w = arith.constant dense_resource<short> : tensor<2xf32>
  return
}
{-# dialect_resources: { builtin: { short: "0x0400000000000000" } } #-}

// -----

func.func @cast(%x: f32) {
  // expected-error @below {{unless it changes only the sign}}
  %i = builtin.unrealized_conversion_cast %x : f32 to i32
  return
}

// -----

gpu.module @m {
  gpu.func @large_index() kernel {
    // expected-error @below {{does not fit the 32 bits of 'index'}}
    %n = arith.constant 3000000000 : index
    gpu.return
  }
}
