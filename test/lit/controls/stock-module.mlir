// The pass alone, on what stock passes make.
// RUN: mlir-opt %s --convert-gpu-to-spirv --spirv-lower-abi-attrs --spirv-update-vce -o %t.mlir

// RUN: spirv-ext-opt %t.mlir --spirv-ext-float-controls | spirv-ext-translate --serialize-spirv -o %t.spv
// RUN: spirv-val --target-env vulkan1.1 %t.spv
// RUN: spirv-dis %t.spv | FileCheck %s --check-prefix=PLAIN
// RUN: spirv-dis %t.spv | not grep Preserve

// RUN: spirv-ext-opt %t.mlir --spirv-ext-float-controls=target=vulkan1.2 --spirv-ext-float-controls \
// RUN:   | spirv-ext-translate --serialize-spirv -o %t.spv
// RUN: spirv-val --target-env vulkan1.2 %t.spv
// RUN: spirv-dis %t.spv | FileCheck %s --check-prefixes=MODES,PLAIN

// RUN: spirv-ext-opt %t.mlir --spirv-ext-float-controls=target=vulkan1.2 \
// RUN:   --spirv-ext-float-controls=target=vulkan1.4 --spirv-ext-float-controls \
// RUN:   | spirv-ext-translate --serialize-spirv -o %t.spv
// RUN: spirv-val --target-env vulkan1.4 %t.spv
// RUN: spirv-dis %t.spv | FileCheck %s --check-prefix=MASKS
// RUN: spirv-dis %t.spv | not grep NoContraction

// MODES: OpExecutionMode %square SignedZeroInfNanPreserve 32
// MODES-NEXT: OpExecutionMode %square RoundingModeRTE 32
// MODES-NOT: OpExecutionMode
// PLAIN: OpDecorate {{.*}} NoContraction
// MASKS: OpCapability FloatControls2
// MASKS: OpExecutionModeId %square FPFastMathDefault %float %uint_0

module attributes {gpu.container_module, spirv.target_env = #spirv.target_env<#spirv.vce<v1.3,
    [Shader], [SPV_KHR_storage_buffer_storage_class]>, #spirv.resource_limits<>>} {
  gpu.module @kernels {
    gpu.func @square(%m: memref<1xf32, #spirv.storage_class<StorageBuffer>>) kernel
        attributes {spirv.entry_point_abi = #spirv.entry_point_abi<workgroup_size = [1, 1, 1]>} {
      %c0 = arith.constant 0 : index
      %x = memref.load %m[%c0] : memref<1xf32, #spirv.storage_class<StorageBuffer>>
      %y = arith.mulf %x, %x : f32
      memref.store %y, %m[%c0] : memref<1xf32, #spirv.storage_class<StorageBuffer>>
      gpu.return
    }
  }
}
