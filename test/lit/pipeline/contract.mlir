// RUN: spirv-ext-opt %s --split-input-file --spirv-ext-pipeline=target=vulkan1.4 | FileCheck %s

// CHECK-LABEL: spirv.func @both_allow_it
//   CHECK-NOT:   spirv.FMul
//       CHECK:   spirv.GL.Fma
func.func @both_allow_it(%a: f32, %b: f32) -> f32 {
  %product = arith.mulf %a, %b fastmath<contract> : f32
  %r = arith.subf %b, %product fastmath<contract> : f32
  return %r : f32
}

// -----

// CHECK-LABEL: spirv.func @strict_product
//       CHECK:   spirv.FMul %{{[0-9]+}}, %{{[0-9]+}} : f32
//       CHECK:   spirv.FAdd
func.func @strict_product(%a: f32, %b: f32) -> f32 {
  %product = arith.mulf %a, %b : f32
  %r = arith.addf %b, %product fastmath<fast> : f32
  return %r : f32
}
