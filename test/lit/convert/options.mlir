// RUN: spirv-ext-opt %s --spirv-ext-convert-to-spirv=dialects=arith | FileCheck %s --check-prefix=ARITH
// RUN: spirv-ext-opt %s --spirv-ext-convert-to-spirv=dialects=func | FileCheck %s --check-prefix=FUNC
// RUN: spirv-ext-opt %s --spirv-ext-convert-to-spirv=emulate-unsupported-float-types=false \
// RUN:   | FileCheck %s --check-prefix=OFF
// RUN: not spirv-ext-opt %s 2>&1 \
// RUN:   --spirv-ext-convert-to-spirv='target=vulkan1.1 emulate-lt-32-bit-scalar-types=false' \
// RUN:   | FileCheck %s --check-prefix=NARROW
// RUN: not spirv-ext-opt %s --spirv-ext-convert-to-spirv=dialects=llvm 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: unknown dialect 'llvm'; expected some of arith, cf,
//  NARROW: error: {{.*}} uses 'f8E4M3', which the target cannot hold

// ARITH: func.func @small() -> f8E4M3
// ARITH:   spirv.Constant 56 : i8
//  FUNC: spirv.func @small() -> i8
//  FUNC:   arith.constant 1.0{{.*}} : f8E4M3
//   OFF: func.func @small() -> f8E4M3
//   OFF:   arith.constant 1.0{{.*}} : f8E4M3
func.func @small() -> f8E4M3 {
  %one = arith.constant 1.0 : f8E4M3
  return %one : f8E4M3
}

// OFF: spirv.func @wide
func.func @wide(%x: f32) -> f32 {
  return %x : f32
}
