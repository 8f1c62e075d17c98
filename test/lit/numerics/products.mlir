// RUN: spirv-ext-opt %s --spirv-ext-fuse-products | FileCheck %s --check-prefix FUSED
// RUN: spirv-ext-opt %s --spirv-ext-fuse-products --spirv-ext-factor-scales | FileCheck %s

gpu.module @m {
  // FUSED-LABEL: @strict_product
  //  FUSED-NEXT:   arith.mulf
  //  FUSED-NEXT:   arith.addf
  func.func @strict_product(%a: f32, %b: f32) -> f32 {
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %p, %b fastmath<contract> : f32
    return %s : f32
  }

  //   FUSED-LABEL: @block
  // FUSED-COUNT-4:   math.fma

  //   CHECK-LABEL: @block
  //         CHECK:   %[[SCALE:.+]] = arith.extf %arg1 : f8E8M0FNU to f32
  //         CHECK:   %[[SUM:.+]] = math.fma %{{.+}}, %[[SCALE]], %arg2
  //         CHECK:   return %[[SUM]]
  func.func @block(%e: f4E2M1FN, %scale: f8E8M0FNU, %x: f32) -> f32 {
    %w = arith.scaling_extf %e, %scale fastmath<fast> : f4E2M1FN, f8E8M0FNU to f32
    %p1 = arith.mulf %w, %x fastmath<fast> : f32
    %s1 = arith.addf %x, %p1 fastmath<fast> : f32
    %p2 = arith.mulf %w, %x fastmath<fast> : f32
    %s2 = arith.addf %s1, %p2 fastmath<fast> : f32
    %p3 = arith.mulf %w, %x fastmath<fast> : f32
    %s3 = arith.addf %s2, %p3 fastmath<fast> : f32
    %p4 = arith.mulf %w, %x fastmath<fast> : f32
    %s4 = arith.addf %s3, %p4 fastmath<fast> : f32
    return %s4 : f32
  }
}
