// RUN: spirv-ext-opt %s --spirv-ext-convert-to-spirv | FileCheck %s

module attributes {spirv.target_env = #spirv.target_env<#spirv.vce<v1.0,
    [Kernel, Addresses, Vector16], []>, #spirv.resource_limits<>>} {
// CHECK-LABEL: @opencl
//       CHECK:   spirv.CL.mix {{.*}} : f32
//       CHECK:   spirv.CL.mix {{.*}} : vector<3xf32>
//       CHECK:   spirv.CL.mix {{.*}} : vector<16xf32>
func.func @opencl(%s: f32, %three: vector<3xf32>, %sixteen: vector<16xf32>) {
  %0 = spirv_ext.mix %s, %s, %s : f32
  %1 = spirv_ext.mix %three, %three, %three : vector<3xf32>
  %2 = spirv_ext.mix %sixteen, %sixteen, %sixteen : vector<16xf32>
  return
}
}

// CHECK-LABEL: @vulkan
//  CHECK-NEXT:   %[[D:.+]] = spirv.FSub %arg1, %arg0
//  CHECK-NEXT:   %[[P:.+]] = spirv.FMul %[[D]], %arg2
//  CHECK-NEXT:   spirv.FAdd %arg0, %[[P]]
func.func @vulkan(%x: vector<2xf32>, %y: vector<2xf32>, %a: vector<2xf32>) -> vector<2xf32> {
  %r = spirv_ext.mix %x, %y, %a : vector<2xf32>
  return %r : vector<2xf32>
}
