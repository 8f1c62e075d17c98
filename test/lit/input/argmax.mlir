// RUN: spirv-ext-opt %s --spirv-ext-normalize-input | FileCheck %s

#terms = affine_map<(d0) -> (d0)>
#total = affine_map<(d0) -> ()>
#best = {indexing_maps = [#terms, #total, #total], iterator_types = ["reduction"]}

// The first NaN, the best term before it, and then the body on that term.
// CHECK-LABEL: @torch
// CHECK: ["reduction"]
// CHECK: %[[NAN:.+]] = arith.minsi {{.+}} : i32
// CHECK-NEXT: linalg.yield %[[NAN]] : i32
// CHECK: ["reduction"]
// CHECK: %[[BEST:.+]] = arith.minsi {{.+}} : i64
// CHECK-NEXT: linalg.yield %[[BEST]] : i64
// CHECK-NOT: "reduction"
// CHECK: arith.cmpf ogt
// CHECK-NOT: "reduction"
func.func @torch(%x: tensor<?xf32>, %v: tensor<f32>, %p: tensor<index>) -> tensor<index> {
  %r:2 = linalg.generic #best ins(%x : tensor<?xf32>) outs(%v, %p : tensor<f32>, tensor<index>) {
  ^bb0(%term: f32, %best: f32, %at: index):
    %i = linalg.index 0 : index
    %next = arith.maximumf %term, %best : f32
    %better = arith.cmpf ogt, %term, %best : f32
    %where = arith.select %better, %i, %at : index
    linalg.yield %next, %where : f32, index
  } -> (tensor<f32>, tensor<index>)
  return %r#1 : tensor<index>
}

// CHECK-LABEL: @jax
// CHECK: ["reduction"]
// CHECK: %[[BEST:.+]] = arith.minsi {{.+}} : i64
// CHECK-NEXT: linalg.yield %[[BEST]] : i64
// CHECK-NOT: "reduction"
func.func @jax(%x: tensor<?xf32>, %v: tensor<f32>, %p: tensor<index>) -> tensor<index> {
  %r:2 = linalg.generic #best ins(%x : tensor<?xf32>) outs(%v, %p : tensor<f32>, tensor<index>) {
  ^bb0(%term: f32, %best: f32, %at: index):
    %i = linalg.index 0 : index
    %greater = arith.cmpf ogt, %best, %term : f32
    %nan = arith.cmpf une, %best, %best : f32
    %keeps = arith.ori %greater, %nan : i1
    %same = arith.cmpf oeq, %best, %term : f32
    %earlier = arith.cmpi slt, %at, %i : index
    %tie = arith.andi %same, %earlier : i1
    %stays = arith.ori %keeps, %tie : i1
    %next = arith.select %keeps, %best, %term : f32
    %where = arith.select %stays, %at, %i : index
    linalg.yield %next, %where : f32, index
  } -> (tensor<f32>, tensor<index>)
  return %r#1 : tensor<index>
}

// The value is the least term, and the index that of the last term above it.
// CHECK-LABEL: @left_alone
// CHECK: linalg.yield {{.+}} : i32, index
func.func @left_alone(%x: tensor<?xi32>, %v: tensor<i32>, %p: tensor<index>) -> tensor<index> {
  %r:2 = linalg.generic #best ins(%x : tensor<?xi32>) outs(%v, %p : tensor<i32>, tensor<index>) {
  ^bb0(%term: i32, %best: i32, %at: index):
    %i = linalg.index 0 : index
    %next = arith.minsi %term, %best : i32
    %better = arith.cmpi sgt, %term, %best : i32
    %where = arith.select %better, %i, %at : index
    linalg.yield %next, %where : i32, index
  } -> (tensor<i32>, tensor<index>)
  return %r#1 : tensor<index>
}
