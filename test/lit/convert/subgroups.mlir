// With `dialects=gpu` a whole kernel is converted, and as stock converts it.
// RUN: spirv-ext-opt %s --spirv-ext-convert-to-spirv=dialects=gpu | FileCheck %s
// RUN: mlir-opt %s --convert-gpu-to-spirv | FileCheck %s

!buffer = memref<256xf16, #spirv.storage_class<StorageBuffer>>
!A = !gpu.mma_matrix<16x16xf16, "AOp">
!B = !gpu.mma_matrix<16x16xf16, "BOp">
!C = !gpu.mma_matrix<16x16xf16, "COp">

module attributes {spirv.target_env = #spirv.target_env<#spirv.vce<v1.6,
    [Shader, Float16, StorageBuffer16BitAccess, CooperativeMatrixKHR, GroupNonUniformRotateKHR],
    [SPV_KHR_cooperative_matrix, SPV_KHR_subgroup_rotate]>, #spirv.resource_limits<>>} {
  gpu.module @kernels {
    // CHECK-LABEL: spirv.func @product
    //       CHECK:   spirv.GroupNonUniformRotateKHR <Subgroup>
    // CHECK-COUNT-2: spirv.KHR.CooperativeMatrixLoad
    //       CHECK:   spirv.KHR.CooperativeMatrixMulAdd
    //       CHECK:   spirv.KHR.CooperativeMatrixStore
    gpu.func @product(%m: !buffer, %x: f16) kernel attributes {
        spirv.entry_point_abi = #spirv.entry_point_abi<workgroup_size = [32, 1, 1]>} {
      %i = arith.constant 0 : index
      %next, %valid = gpu.rotate %x, 1, 16 : f16
      %a = gpu.subgroup_mma_load_matrix %m[%i] {leadDimension = 16 : index} : !buffer -> !A
      %b = gpu.subgroup_mma_load_matrix %m[%i] {leadDimension = 16 : index} : !buffer -> !B
      %c = gpu.subgroup_mma_constant_matrix %next : !C
      %d = gpu.subgroup_mma_compute %a, %b, %c : !A, !B -> !C
      gpu.subgroup_mma_store_matrix %d, %m[%i] {leadDimension = 16 : index} : !C, !buffer
      gpu.return
    }
  }
}
