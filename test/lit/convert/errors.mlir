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
