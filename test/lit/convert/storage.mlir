// RUN: spirv-ext-opt %s --split-input-file --spirv-ext-convert-to-spirv | FileCheck %s

module attributes {spirv.target_env = #spirv.target_env<#spirv.vce<v1.3,
    [Shader, Int8, StorageBuffer8BitAccess], [SPV_KHR_8bit_storage]>, #spirv.resource_limits<>>} {

// CHECK-LABEL: spirv.func @signature
// CHECK-COUNT-8: : i8
//  CHECK-SAME: -> vector<4xi8>
func.func @signature(%a: f8E5M2, %b: f8E4M3, %c: f8E3M4, %d: f8E4M3FN, %e: f8E5M2FNUZ,
                     %f: f8E4M3FNUZ, %g: f8E4M3B11FNUZ, %h: f8E8M0FNU,
                     %v: vector<4xf8E5M2>) -> vector<4xf8E5M2> {
  return %v : vector<4xf8E5M2>
}

// CHECK-LABEL: spirv.func @constants
//       CHECK:   spirv.Constant 56 : i8
//       CHECK:   spirv.Constant 127 : i8
//       CHECK:   spirv.Constant dense<[64, -64]> : vector<2xi8>
//       CHECK:   spirv.Constant dense<60> : tensor<6xi8> : !spirv.array<6 x i8>
func.func @constants() {
  %0 = arith.constant 1.0 : f8E4M3
  %1 = arith.constant 1.0 : f8E8M0FNU
  %2 = arith.constant dense<[1.0, -1.0]> : vector<2xf8E4M3FNUZ>
  %3 = arith.constant dense<1.0> : tensor<2x3xf8E5M2>
  return
}

// CHECK-LABEL: spirv.func @memory
//  CHECK-SAME:   !spirv.ptr<!spirv.struct<(!spirv.array<8 x i8, stride=1> [0])>, StorageBuffer>
//       CHECK:   %[[X:.+]] = spirv.Load "StorageBuffer" %{{.+}} : i8
//       CHECK:   spirv.Store "StorageBuffer" %{{.+}}, %[[X]] : i8
func.func @memory(%m: memref<8xf8E4M3, #spirv.storage_class<StorageBuffer>>, %i: index, %j: index) {
  %x = memref.load %m[%i] : memref<8xf8E4M3, #spirv.storage_class<StorageBuffer>>
  memref.store %x, %m[%j] : memref<8xf8E4M3, #spirv.storage_class<StorageBuffer>>
  return
}

// CHECK-LABEL: spirv.func @branches
//       CHECK:   spirv.Branch ^{{.+}}(%{{.+}} : i8)
func.func @branches(%x: f8E3M4) -> f8E3M4 {
  cf.br ^next(%x : f8E3M4)
^next(%y: f8E3M4):
  return %y : f8E3M4
}

// CHECK-LABEL: spirv.func @loop_and_call
//       CHECK:   spirv.mlir.loop
//       CHECK:     spirv.FunctionCall @branches(%{{.+}}) : (i8) -> i8
func.func @loop_and_call(%x: f8E3M4, %from: index, %to: index) -> f8E3M4 {
  %r = scf.for %i = %from to %to step %to iter_args(%y = %x) -> f8E3M4 {
    %z = func.call @branches(%y) : (f8E3M4) -> f8E3M4
    scf.yield %z : f8E3M4
  }
  return %r : f8E3M4
}

// CHECK-LABEL: spirv.func @table
//       CHECK:   spirv.Constant dense<[56, 64]> : tensor<2xi8>
//       CHECK:   spirv.Load "Function" %{{.+}} : i8
func.func @table(%i: index) -> f8E4M3FN {
  %t = arith.constant dense<[1.0, 2.0]> : tensor<2xf8E4M3FN>
  %x = tensor.extract %t[%i] : tensor<2xf8E4M3FN>
  return %x : f8E4M3FN
}

}

// -----

module attributes {spirv.target_env = #spirv.target_env<#spirv.vce<v1.3, [Shader], []>,
                                                        #spirv.resource_limits<>>} {

// CHECK-LABEL: spirv.func @constants_without_int8
//       CHECK:   spirv.Constant 56 : i32
//       CHECK:   spirv.Constant dense<[56, 184]> : vector<2xi32>
//       CHECK:   spirv.Constant dense<60> : tensor<4xi32> : !spirv.array<4 x i32>
func.func @constants_without_int8() {
  %0 = arith.constant 1.0 : f8E4M3
  %1 = arith.constant dense<[1.0, -1.0]> : vector<2xf8E4M3>
  %2 = arith.constant dense<1.0> : tensor<4xf8E5M2>
  return
}

// CHECK-LABEL: spirv.func @memory_without_int8
//  CHECK-SAME:   !spirv.array<2 x i32, stride=4>
//       CHECK:   spirv.ShiftRightArithmetic
//       CHECK:   spirv.AtomicAnd
//       CHECK:   spirv.AtomicOr
func.func @memory_without_int8(%m: memref<8xf8E4M3, #spirv.storage_class<StorageBuffer>>,
                               %i: index, %j: index) {
  %x = memref.load %m[%i] : memref<8xf8E4M3, #spirv.storage_class<StorageBuffer>>
  memref.store %x, %m[%j] : memref<8xf8E4M3, #spirv.storage_class<StorageBuffer>>
  return
}

// CHECK-LABEL: spirv.func @upper_bits_are_cleared
//  CHECK-SAME:   (%[[A:.+]]: i32, %[[B:.+]]: i32)
//       CHECK:   %[[SUM:.+]] = spirv.IAdd %[[A]], %[[B]]
//       CHECK:   %[[BYTE:.+]] = spirv.BitwiseAnd %[[SUM]], %cst255_i32
//       CHECK:   spirv.ConvertUToF %[[BYTE]]
func.func @upper_bits_are_cleared(%a: i8, %b: i8) -> f32 {
  %sum = arith.addi %a, %b : i8
  %r = arith.uitofp %sum : i8 to f32
  return %r : f32
}

// CHECK-LABEL: spirv.func @reduction_clears_them_too
// CHECK-COUNT-2: spirv.BitwiseAnd %{{.+}}, %cst255_i32
//       CHECK:   spirv.GL.UMax
func.func @reduction_clears_them_too(%v: vector<2xi8>) -> i8 {
  %r = vector.reduction <maxui>, %v : vector<2xi8> into i8
  return %r : i8
}

}

// -----

// Only a shader needs 8-bit storage.
module attributes {spirv.target_env = #spirv.target_env<#spirv.vce<v1.0, [Int8], []>,
    #spirv.resource_limits<>>} {

// CHECK-LABEL: spirv.func @no_shader
//  CHECK-SAME:   !spirv.ptr<!spirv.struct<(!spirv.array<8 x i8, stride=1> [0])>, StorageBuffer>
func.func @no_shader(%m: memref<8xf8E4M3, #spirv.storage_class<StorageBuffer>>) {
  return
}

// CHECK-LABEL: spirv.func @tensor_bitcast
//  CHECK-NEXT:   spirv.ReturnValue %arg0 : !spirv.array<4 x i8>
func.func @tensor_bitcast(%t: tensor<4xf8E5M2>) -> tensor<4xi8> {
  %bits = arith.bitcast %t : tensor<4xf8E5M2> to tensor<4xi8>
  return %bits : tensor<4xi8>
}

}
