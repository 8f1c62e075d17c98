// RUN: spirv-ext-opt %s --spirv-ext-emulate-floats | FileCheck %s
// RUN: not spirv-ext-opt %s --spirv-ext-emulate-floats=overflow=wrap 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OPTION

// OPTION: unknown overflow 'wrap'; expected 'ieee' or 'saturate'

// CHECK-LABEL: func.func @no_flag_is_added
//   CHECK-NOT:   fastmath
//       CHECK:   return
func.func @no_flag_is_added(%x: f8E4M3) -> f8E4M3 {
  %y = arith.addf %x, %x : f8E4M3
  return %y : f8E4M3
}

// CHECK-LABEL: func.func @checks_are_dropped
//   CHECK-NOT:   arith.select
//       CHECK:   arith.mulf {{.*}} fastmath<nnan,ninf> : f32
//   CHECK-NOT:   {{arith.select|fastmath}}
//       CHECK:   return
func.func @checks_are_dropped(%x: f8E4M3) -> f8E4M3 {
  %y = arith.mulf %x, %x fastmath<nnan,ninf> : f8E4M3
  return %y : f8E4M3
}

// CHECK-LABEL: func.func @chain_stays_wide
//       CHECK:   %[[PRODUCT:.+]] = arith.mulf {{.*}} fastmath<contract> : f32
//       CHECK:   arith.addf %[[PRODUCT]], {{.*}} fastmath<contract> : f32
func.func @chain_stays_wide(%a: f8E4M3FN, %b: f8E4M3FN) -> f8E4M3FN {
  %product = arith.mulf %a, %b fastmath<contract> : f8E4M3FN
  %sum = arith.addf %product, %b fastmath<contract> : f8E4M3FN
  return %sum : f8E4M3FN
}

// CHECK-LABEL: func.func @strict_producer_rounds
//       CHECK:   %[[PRODUCT:.+]] = arith.mulf
//   CHECK-NOT:   arith.addf %[[PRODUCT]], {{.*}} fastmath
//       CHECK:   return
func.func @strict_producer_rounds(%a: f8E4M3FN, %b: f8E4M3FN) -> f8E4M3FN {
  %product = arith.mulf %a, %b : f8E4M3FN
  %sum = arith.addf %product, %b fastmath<contract> : f8E4M3FN
  return %sum : f8E4M3FN
}
