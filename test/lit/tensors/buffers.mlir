// RUN: spirv-ext-opt %s --spirv-ext-gather-kernels --spirv-ext-normalize-input \
// RUN:   --spirv-ext-form-dispatches --spirv-ext-plan-buffers -o %t
// RUN: FileCheck %s < %t
// RUN: spirv-ext-opt %t --spirv-ext-generate-kernels -o %t.kernels
// RUN: FileCheck %s --check-prefix KERNELS < %t.kernels
// RUN: spirv-ext-opt %t.kernels --pass-pipeline='builtin.module( \
// RUN:   gpu.module(spirv-ext-unroll-vectors),spirv-ext-lower-kernels,spirv-ext-write-description)' \
// RUN:   | FileCheck %s --check-prefix DESCRIPTION

// A temporary is freed after its last use, and the result needs no copy.
// CHECK-LABEL: spirv_ext.program "twice"
//       CHECK:   %[[P:.+]] = memref.alloc
//       CHECK:   %[[Q:.+]] = memref.alloc
//  CHECK-NEXT:   spirv_ext.dispatch @{{.+}}(%[[P]], %arg1, %[[Q]])
//  CHECK-NEXT:   memref.dealloc %[[P]]
//  CHECK-NEXT:   spirv_ext.return[] %[[Q]]

//      KERNELS: gpu.func @[[KERNEL:[a-z_0-9]+]]({{.*}}memref<?xf32>) kernel
//      KERNELS:   scf.for
//  KERNELS-NOT: tensor.
//      KERNELS: spirv_ext.dispatch @kernels::@[[KERNEL]]({{.+}}) workgroups
//      KERNELS: spirv_ext.dispatch @kernels::@[[KERNEL]]({{.+}}) workgroups

//     DESCRIPTION: spirv_ext.launch = "{\22mlir_spirv_ext\22:2,
// DESCRIPTION-NOT: spirv_ext.program
!m = tensor<128x128xf32>
func.func @twice(%x: !m, %w: !m) -> !m {
  %zero = arith.constant dense<0.0> : !m
  %p = linalg.matmul ins(%x, %w : !m, !m) outs(%zero : !m) -> !m
  %q = linalg.matmul ins(%p, %w : !m, !m) outs(%zero : !m) -> !m
  return %q : !m
}
