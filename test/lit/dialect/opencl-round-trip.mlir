// RUN: spirv-ext-translate --serialize-spirv %s -o %t.spv
// RUN: spirv-val --target-env opencl2.2 %t.spv
// RUN: spirv-dis %t.spv | FileCheck %s --check-prefix=BINARY
// RUN: spirv-dis %t.spv | not grep Location
// RUN: spirv-ext-translate --deserialize-spirv %t.spv | FileCheck %s
// RUN: spirv-ext-translate --deserialize-spirv %t.spv | not grep location

spirv.module Physical64 OpenCL requires #spirv.vce<v1.0, [Kernel, Addresses], []> {
  spirv.func @main(%x: f32, %n: vector<2xi32>) "None" {
    // BINARY: OpExtInst {{.*}} mix
    //  CHECK: spirv.CL.mix
    %0 = spirv.CL.mix %x, %x, %x : f32
    // BINARY: OpExtInst {{.*}} fabs
    //  CHECK: spirv.CL.fabs
    %1 = spirv.CL.fabs %x : f32
    // BINARY: OpExtInst {{.*}} fmod
    //  CHECK: spirv.CL.fmod
    %2 = spirv.CL.fmod %x, %1 : f32
    // BINARY: OpExtInst {{.*}} clz
    //  CHECK: spirv.CL.clz %{{.+}} : vector<2xi32>
    %3 = spirv.CL.clz %n : vector<2xi32>
    // The Kernel capability alone allows this mode, which stock MLIR can say too.
    //  CHECK: spirv.FAdd {{.*}}#spirv.fastmath_mode<NotNaN>
    %4 = spirv.FAdd %x, %x {spirv_ext.fastmath_mode = #spirv_ext.fastmath_mode<NotNaN>} : f32
    spirv.Return
  }
  spirv.EntryPoint "Kernel" @main
}
