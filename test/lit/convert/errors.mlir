// RUN: spirv-ext-opt %s --split-input-file --verify-diagnostics \
// RUN:   --spirv-ext-convert-to-spirv=target=vulkan1.1

func.func @not_emulated(%x: f8E5M2) -> f8E5M2 {
  // expected-error @below {{run spirv-ext-emulate-floats first}}
  %y = arith.addf %x, %x : f8E5M2
  return %y : f8E5M2
}

// -----

func.func @no_int64(%x: i32) {
  // expected-error @below {{uses 'i64', which the target cannot hold}}
  %y = arith.extsi %x : i32 to i64
  return
}

// -----

func.func @no_float64() {
  // expected-error @below {{uses 'vector<2xf64>', which the target cannot hold}}
  %y = arith.constant dense<1.0> : vector<2xf64>
  return
}

// -----

func.func @tensor(%x: tensor<4xi4>) {
  // expected-error @below {{use spirv-ext-pipeline}}
  %y = arith.extsi %x : tensor<4xi4> to tensor<4xi32>
  return
}

// -----

func.func @vector_store(%v: vector<4xf8E5M2>, %m: memref<4xf8E5M2>, %i: index) {
  // expected-error @below {{use spirv-ext-pipeline}}
  vector.store %v, %m[%i] : memref<4xf8E5M2>, vector<4xf8E5M2>
  return
}

// -----

func.func @narrow_atomic(%x: i8, %m: memref<4xi8>, %i: index) {
  // expected-error @below {{use spirv-ext-pipeline}}
  %old = memref.atomic_rmw addi %x, %m[%i] : (i8, memref<4xi8>) -> i8
  return
}

// -----

func.func @loses_nan(%x: f32) {
  // expected-error @below {{use spirv-ext-pipeline}}
  %y = gpu.subgroup_reduce maximumf %x : (f32) -> f32
  return
}
