// RUN: spirv-ext-opt %s --spirv-ext-form-mix=target=vulkan1.2 | FileCheck %s --check-prefixes=CHECK,GL
// RUN: spirv-ext-opt %s --spirv-ext-form-mix=target=opencl | FileCheck %s --check-prefixes=CHECK,CL,PROVED
// RUN: spirv-ext-opt %s --spirv-ext-form-mix='target=opencl assume-unit-interval' \
// RUN:   | FileCheck %s --check-prefixes=CHECK,CL,ASSUMED

//  CHECK-LABEL: @difference
//      GL-NEXT:   spirv.GL.FMix {{.*}} %arg0 : f32, %arg1 : f32, %arg2 : f32
// ASSUMED-NEXT:   spirv.CL.mix %arg0, %arg1, %arg2
//  PROVED-NEXT:   arith.subf
func.func @difference(%x: f32, %y: f32, %a: f32) -> f32 {
  %d = arith.subf %y, %x fastmath<fast> : f32
  %p = arith.mulf %a, %d fastmath<fast> : f32
  %r = arith.addf %p, %x fastmath<fast> : f32
  return %r : f32
}

// CHECK-LABEL: @weights_with_a_clamp
//       CHECK:   %[[A:.+]] = math.clampf
//     GL-NEXT:   spirv.GL.FMix {{.*}} %arg0 : vector<4xf32>, %arg1 : vector<4xf32>, %[[A]]
//     CL-NEXT:   spirv.CL.mix %arg0, %arg1, %[[A]]
//  CHECK-NEXT:   return
func.func @weights_with_a_clamp(%x: vector<4xf32>, %y: vector<4xf32>, %t: vector<4xf32>) -> vector<4xf32> {
  %zero = arith.constant dense<0.0> : vector<4xf32>
  %one = arith.constant dense<1.0> : vector<4xf32>
  %a = math.clampf %t to [%zero, %one] : vector<4xf32>
  %rest = arith.subf %one, %a fastmath<fast> : vector<4xf32>
  %p = arith.mulf %rest, %x fastmath<fast> : vector<4xf32>
  %q = arith.mulf %y, %a fastmath<fast> : vector<4xf32>
  %r = arith.addf %q, %p fastmath<fast> : vector<4xf32>
  return %r : vector<4xf32>
}

// CHECK-LABEL: @few_flags_with_minnum
//          GL:   arith.addf
//          CL:   spirv.CL.mix
func.func @few_flags_with_minnum(%x: f32, %y: f32, %t: f32) -> f32 {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %positive = arith.maxnumf %t, %zero : f32
  %a = arith.minnumf %positive, %one : f32
  %d = arith.subf %y, %x fastmath<contract,afn> : f32
  %p = arith.mulf %d, %a fastmath<contract,afn> : f32
  %r = arith.addf %x, %p fastmath<contract,afn> : f32
  return %r : f32
}

// CHECK-LABEL: @constant_outside
//          GL:   spirv.GL.FMix
//      PROVED:   arith.addf
func.func @constant_outside(%x: f32, %y: f32) -> f32 {
  %a = arith.constant 1.5 : f32
  %d = arith.subf %y, %x fastmath<fast> : f32
  %p = arith.mulf %d, %a fastmath<fast> : f32
  %r = arith.addf %x, %p fastmath<fast> : f32
  return %r : f32
}

// CHECK-LABEL: @one_op_is_strict
//   CHECK-NOT:   spirv
func.func @one_op_is_strict(%x: f32, %y: f32) -> f32 {
  %a = arith.constant 0.5 : f32
  %d = arith.subf %y, %x : f32
  %p = arith.mulf %d, %a fastmath<fast> : f32
  %r = arith.addf %x, %p fastmath<fast> : f32
  return %r : f32
}
