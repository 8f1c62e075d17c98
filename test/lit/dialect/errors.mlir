// RUN: spirv-ext-opt %s --split-input-file --verify-diagnostics

spirv.module Logical GLSL450 {
  spirv.func @f(%x: f32, %n: i32) "None" {
    // expected-error @below {{AllowTransform needs both AllowContract and AllowReassoc}}
    %0 = spirv.FAdd %x, %x {spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<AllowContract|AllowTransform>} : f32
    spirv.Return
  }
}

// -----

spirv.module Logical GLSL450 {
  spirv.func @f(%x: f32, %n: i32) "None" {
    // expected-error @below {{belongs on a SPIR-V instruction with a result, and a float operand or result}}
    %0 = spirv.IAdd %n, %n {spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<NSZ>} : i32
    spirv.Return
  }
}

// -----

spirv.module Logical GLSL450 {
  spirv.func @f(%x: f32, %n: i32) "None" {
    // expected-error @below {{cannot have both a fast-math mode and 'no_contraction'}}
    %0 = spirv.FAdd %x, %x {no_contraction, spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<NSZ>} : f32
    spirv.Return
  }
}

// -----

spirv.module Logical GLSL450 {
  spirv.func @f(%x: f32, %n: i32) "None" {
    // expected-error @below {{cannot have both a fast-math mode and 'fp_fast_math_mode'}}
    %0 = spirv.FAdd %x, %x {fp_fast_math_mode = #spirv.fastmath_mode<NSZ>, spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<NSZ>} : f32
    spirv.Return
  }
}

// -----

spirv.module Logical GLSL450 {
  spirv.func @f(%x: f32, %n: i32) "None" {
    // expected-error @below {{must be a #spirv_ext.fastmath_mode}}
    %0 = spirv.FAdd %x, %x {spirv_ext.fastmath_mode = #spirv_ext.capability<FloatControls2>} : f32
    spirv.Return
  }
}

// -----

spirv.module Logical GLSL450 requires #spirv.vce<v1.3, [Shader], []> {
  spirv.func @f(%x: f32, %n: i32) "None" {
    // expected-error @below {{needs the FloatControls2 capability, which the module does not declare}}
    %0 = spirv.FAdd %x, %x {spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<NSZ>} : f32
    spirv.Return
  }
}

// -----

spirv.module Physical64 OpenCL requires #spirv.vce<v1.2, [Kernel, Addresses], []> {
  spirv.func @f(%x: f32, %n: i32) "None" {
    // expected-error @below {{needs the FloatControls2 capability, which the module does not declare}}
    %0 = spirv.FAdd %x, %x {spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<AllowContract|AllowReassoc|AllowTransform>} : f32
    spirv.Return
  }
}

// -----

spirv.module Physical64 OpenCL requires #spirv.vce<v1.2, [Kernel, Addresses], []> {
  spirv.func @f(%x: f32, %n: i32) "None" {
    // expected-error @below {{needs the FloatControls2 capability, which the module does not declare}}
    %0 = spirv.FNegate %x {spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<NSZ>} : f32
    spirv.Return
  }
}

// -----

spirv.module Logical GLSL450 attributes {spirv.target_env = #spirv.target_env<#spirv.vce<v1.5, [Shader], []>, #spirv.resource_limits<>>} {
  spirv.func @f(%x: f32, %n: i32) "None" {
    // expected-error @below {{needs the FloatControls2 capability, which the target lacks}}
    %0 = spirv.FAdd %x, %x {spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<NSZ>} : f32
    spirv.Return
  }
}

// -----

spirv.module Logical GLSL450 {
  // expected-error @below {{has two FPFastMathDefaults for 'f32'}}
  spirv.func @f() "None" attributes {spirv_ext.fastmath_defaults = [#spirv_ext.fastmath_default<f32, None>, #spirv_ext.fastmath_default<f32, NSZ>]} {
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @f
}

// -----

spirv.module Logical GLSL450 {
  // expected-error @below {{needs f16, f32 or f64, not 'vector<2xf32>'}}
  spirv.func @f() "None" attributes {spirv_ext.fastmath_defaults = [#spirv_ext.fastmath_default<vector<2xf32>, None>]} {
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @f
}

// -----

spirv.module Logical GLSL450 {
  // expected-error @below {{needs f16, f32 or f64, not 'i32'}}
  spirv.func @f() "None" attributes {spirv_ext.fastmath_defaults = [#spirv_ext.fastmath_default<i32, None>]} {
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @f
}

// -----

spirv.module Logical GLSL450 {
  // expected-error @below {{FPFastMathDefault cannot hold Fast}}
  spirv.func @f() "None" attributes {spirv_ext.fastmath_defaults = [#spirv_ext.fastmath_default<f32, Fast>]} {
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @f
}

// -----

spirv.module Logical GLSL450 {
  // expected-error @below {{AllowTransform needs both}}
  spirv.func @f() "None" attributes {spirv_ext.fastmath_defaults = [#spirv_ext.fastmath_default<f32, AllowReassoc|AllowTransform>]} {
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @f
}

// -----

spirv.module Logical GLSL450 {
  // expected-error @below {{FPFastMathDefault needs an entry point}}
  spirv.func @f() "None" attributes {spirv_ext.fastmath_defaults = [#spirv_ext.fastmath_default<f32, None>]} {
    spirv.Return
  }
}

// -----

spirv.module Logical GLSL450 attributes {spirv.target_env = #spirv.target_env<#spirv.vce<v1.5, [Shader], []>, #spirv.resource_limits<>>} {
  // expected-error @below {{FPFastMathDefault needs the FloatControls2 capability, which the target lacks}}
  spirv.func @f() "None" attributes {spirv_ext.fastmath_defaults = [#spirv_ext.fastmath_default<f32, None>]} {
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @f
}

// -----

spirv.module Logical GLSL450 {
  spirv.func @f() "None" attributes {spirv_ext.fastmath_defaults = [#spirv_ext.fastmath_default<f32, None>]} {
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @f
  // expected-error @below {{ContractionOff cannot be used in an entry point that has FPFastMathDefault}}
  spirv.ExecutionMode @f "ContractionOff"
}

// -----

spirv.module Logical GLSL450 {
  spirv.func @f() "None" attributes {spirv_ext.fastmath_defaults = [#spirv_ext.fastmath_default<f32, None>]} {
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @f
  // expected-error @below {{SignedZeroInfNanPreserve cannot be used in an entry point that has FPFastMathDefault}}
  spirv.ExecutionMode @f "SignedZeroInfNanPreserve", 16
}

// -----

spirv.module Logical GLSL450 {
  spirv.func @f() "None" attributes {spirv_ext.fastmath_defaults = [#spirv_ext.fastmath_default<f32, None>]} {
    spirv.FunctionCall @callee() : () -> ()
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @f
  spirv.func @callee() "None" {
    %x = spirv.Constant 1.0 : f32
    // expected-error @below {{NoContraction cannot be used in an entry point that has FPFastMathDefault}}
    %0 = spirv.FAdd %x, %x {no_contraction} : f32
    spirv.Return
  }
}

// -----

spirv.module Logical GLSL450 {
  spirv.func @f() "None" attributes {spirv_ext.fastmath_defaults = [#spirv_ext.fastmath_default<f32, None>]} {
    spirv.FunctionCall @callee() : () -> ()
    spirv.Return
  }
  spirv.EntryPoint "GLCompute" @f
  spirv.func @callee() "None" {
    %x = spirv.Constant 1.0 : f32
    // expected-error @below {{Fast cannot be used in an entry point that has FPFastMathDefault}}
    %0 = spirv.FAdd %x, %x {spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<Fast>} : f32
    spirv.Return
  }
}

// -----

// expected-error @below {{the FloatControls2 capability needs SPV_KHR_float_controls2}}
spirv.module Logical GLSL450 attributes {spirv_ext.requires = [#spirv_ext.capability<FloatControls2>]} {}

// -----

// expected-error @below {{SPV_KHR_float_controls2 needs SPIR-V 1.2 or later}}
spirv.module Logical GLSL450 requires #spirv.vce<v1.1, [Shader], []>
    attributes {spirv_ext.requires = [#spirv_ext.extension<SPV_KHR_float_controls2>]} {}

// -----

// expected-error @below {{requires SPV_KHR_float_controls2, which the target lacks}}
spirv.module Logical GLSL450 attributes {spirv_ext.requires = [#spirv_ext.extension<SPV_KHR_float_controls2>],
    spirv.target_env = #spirv.target_env<#spirv.vce<v1.5, [Shader], []>, #spirv.resource_limits<>>} {}

// -----

// expected-error @below {{belongs beside 'spirv.target_env'}}
module attributes {spirv_ext.target_env = [#spirv_ext.extension<SPV_KHR_float_controls2>]} {}

// -----

func.func @f(%x: f32) {
  %0 = spirv_ext.mix %x, %x, %x : f32
  // expected-error @below {{must be a unit attribute on a cast to a float}}
  %1 = arith.addf %x, %x {spirv_ext.saturate} : f32
  return
}
