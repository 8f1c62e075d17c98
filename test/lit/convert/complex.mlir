// RUN: spirv-ext-opt %s --split-input-file --verify-diagnostics --spirv-ext-convert-to-spirv \
// RUN:   | FileCheck %s

// CHECK-LABEL: spirv.func @imaginary
//       CHECK:   spirv.CompositeExtract %{{.+}}[1 : i32] : vector<2xf32>
func.func @imaginary(%z: complex<f32>) -> f32 {
  %r = complex.im %z : complex<f32>
  return %r : f32
}

// -----

// CHECK-LABEL: spirv.func @arithmetic
//   CHECK-NOT:   complex.
//       CHECK:   spirv.FMul
//   CHECK-NOT:   complex.
//       CHECK:   spirv.ReturnValue
func.func @arithmetic(%z: complex<f32>) -> complex<f32> {
  %i = complex.constant [0.0 : f32, 1.0 : f32] : complex<f32>
  %turned = complex.mul %z, %z : complex<f32>
  %r = complex.add %turned, %i : complex<f32>
  return %r : complex<f32>
}

// -----

// An op of its dialects that has no pattern is an error, and never stays in a spirv.func.
func.func @bits(%z: complex<f32>) -> i64 {
  // expected-error @+1 {{'complex.bitcast'}}
  %r = complex.bitcast %z : complex<f32> to i64
  return %r : i64
}

// -----

func.func @assertion(%holds: i1) {
  // expected-error @+1 {{'cf.assert'}}
  cf.assert %holds, "false"
  return
}

// -----

func.func @print(%x: f32) {
  // expected-error @+1 {{'vector.print'}}
  vector.print %x : f32
  return
}
