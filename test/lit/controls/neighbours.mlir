// RUN: spirv-ext-opt %s --spirv-ext-float-controls=target=vulkan1.4 | FileCheck %s

#fast = #arith.fastmath<fast>

spirv.module Logical GLSL450 {
  spirv.func @strict(%x: f32) -> f32 "None" {
    %y = spirv.FMul %x, %x : f32
    spirv.ReturnValue %y : f32
  }

  // CHECK-LABEL: @through_a_call_and_a_variable
  //       CHECK:   spirv.FAdd {{.*}}<NotNaN|NotInf|NSZ|AllowRecip>}
  //       CHECK:   spirv.FSub {{.*}}<NotNaN|NotInf|NSZ|AllowRecip|AllowContract|AllowReassoc|AllowTransform>}
  spirv.func @through_a_call_and_a_variable(%x: f32) -> f32 "None" {
    %cell = spirv.Variable : !spirv.ptr<f32, Function>
    %product = spirv.FunctionCall @strict(%x) : (f32) -> f32
    spirv.Store "Function" %cell, %product : f32
    %again = spirv.Load "Function" %cell : f32
    %sum = spirv.FAdd %again, %x {spirv_ext.fastmath = #fast} : f32
    %rest = spirv.FSub %sum, %x {spirv_ext.fastmath = #fast} : f32
    spirv.ReturnValue %rest : f32
  }

  // CHECK-LABEL: @keeps_what_both_allow
  //       CHECK:   spirv.FAdd {{.*}}<AllowContract>}
  spirv.func @keeps_what_both_allow(%x: f32) -> f32 "None" {
    %product = spirv.FMul %x, %x {spirv_ext.fastmath = #arith.fastmath<contract>} : f32
    %sum = spirv.FAdd %product, %x {spirv_ext.fastmath = #arith.fastmath<contract,reassoc>} : f32
    spirv.ReturnValue %sum : f32
  }
}
