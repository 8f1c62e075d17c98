// RUN: spirv-ext-opt %s --spirv-ext-update-vce=target=vulkan1.4 \
// RUN:   | spirv-ext-translate --serialize-spirv -o %t.spv
// RUN: spirv-val --target-env vulkan1.4 %t.spv
// RUN: spirv-ext-translate --deserialize-spirv %t.spv | FileCheck %s
// RUN: not spirv-ext-opt %s --spirv-ext-update-vce=target=vulkan1.2 2>&1 | FileCheck %s --check-prefix=LACKS

// LACKS: round-trip.mlir:{{[0-9]+}}:{{[0-9]+}}: error: {{.*}} needs the FloatControls2 capability, which the target lacks

//      CHECK: requires #spirv.vce<v1.2,
// CHECK-SAME: spirv_ext.requires = [#spirv_ext.capability<FloatControls2>, #spirv_ext.extension<SPV_KHR_float_controls2>]
spirv.module Logical GLSL450 {
  //      CHECK: spirv.func @main
  // CHECK-SAME: [#spirv_ext.fastmath_default<f32, None>, #spirv_ext.fastmath_default<f64, NotNaN|NSZ>]
  spirv.func @main() "None" attributes {spirv_ext.fastmath_defaults = [
      #spirv_ext.fastmath_default<f32, None>, #spirv_ext.fastmath_default<f64, NotNaN|NSZ>]} {
    %x = spirv.Constant 1.0 : f32
    %d = spirv.Constant 1.0 : f64
    %n = spirv.Constant 1 : i32
    // CHECK: spirv.FAdd {{.*}}#spirv_ext.fastmath_mode<AllowContract|AllowReassoc|AllowTransform>
    %0 = spirv.FAdd %x, %x {spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<AllowContract|AllowReassoc|AllowTransform>} : f32
    // CHECK: spirv.FMul {{.*}}#spirv_ext.fastmath_mode<None>
    %1 = spirv.FMul %d, %d {spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<None>} : f64
    // CHECK: spirv.FOrdLessThan {{.*}}#spirv_ext.fastmath_mode<NotNaN|NotInf>
    %2 = spirv.FOrdLessThan %x, %0 : f32 {spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<NotNaN|NotInf>}
    // CHECK: spirv.GL.Sqrt {{.*}}#spirv_ext.fastmath_mode<NSZ|AllowRecip>
    %3 = spirv.GL.Sqrt %x : f32 {spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<NSZ|AllowRecip>}
    // CHECK: spirv.GL.FindUMsb
    %4 = spirv.GL.FindUMsb %n : i32
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @main
  spirv.ExecutionMode @main "LocalSize", 1, 1, 1
}
