// RUN: spirv-ext-opt %s --spirv-ext-pipeline=target=vulkan1.1 | spirv-ext-translate --serialize-spirv -o %t.spv
// RUN: spirv-val --target-env vulkan1.1 %t.spv
// RUN: spirv-ext-compile %s --target vulkan1.1 -o %t.direct.spv
// RUN: cmp %t.spv %t.direct.spv
// RUN: spirv-ext-translate --deserialize-spirv %t.spv | FileCheck %s

// A thread loads 128 bits and stores one word.
// CHECK: spirv_ext.launch = "{\22mlir_spirv_ext\22:1,
// CHECK: spirv.Load "StorageBuffer" %{{.+}} : vector<4xi32>
// CHECK: spirv.Store "StorageBuffer" %{{.+}} : i32
func.func @quantize(%x: tensor<?xf32>) -> tensor<?xf8E4M3FN> {
  %y = arith.truncf %x : tensor<?xf32> to tensor<?xf8E4M3FN>
  return %y : tensor<?xf8E4M3FN>
}
