// RUN: spirv-ext-opt %s --spirv-ext-convert-to-spirv | FileCheck %s --check-prefixes=CF,TENSOR,ALL
// RUN: spirv-ext-opt %s --spirv-ext-convert-to-spirv=dialects=cf | FileCheck %s --check-prefix=CF
// RUN: spirv-ext-opt %s --spirv-ext-convert-to-spirv=dialects=func | FileCheck %s --check-prefix=FUNC
// RUN: spirv-ext-opt %s --spirv-ext-convert-to-spirv=dialects=tensor \
// RUN:   | FileCheck %s --check-prefix=TENSOR

//      CF: func @switch
//     ALL:   %[[LABEL:.+]] = spirv.Constant -1 : i8
//     ALL:   spirv.IEqual %arg2, %[[LABEL]]
//      CF:   spirv.BranchConditional %{{.+}}, ^[[EXIT:bb[0-9]]](%{{.+}} : i8), ^bb1
//      CF:   spirv.BranchConditional %{{.+}}, ^[[EXIT]](%{{.+}} : i8), ^bb2
//      CF:   spirv.Branch ^[[EXIT]](%{{.+}} : i8)
//    FUNC: spirv.func @switch(%arg0: i8, %arg1: i8, %arg2: i8) -> i8
//    FUNC:   cf.switch
// FUNC-NEXT:   default: ^bb1(%{{.+}} : i8)
func.func @switch(%x: f8E4M3, %y: f8E4M3, %flag: i8) -> f8E4M3 {
  cf.switch %flag : i8, [default: ^exit(%x : f8E4M3), -1: ^exit(%y : f8E4M3), 3: ^exit(%y : f8E4M3)]
^exit(%r: f8E4M3):
  return %r : f8E4M3
}

// TENSOR: func @extract
// TENSOR:   %[[ARRAY:.+]] = spirv.Variable : !spirv.ptr<!spirv.array<6 x i8>, Function>
// TENSOR:   %[[ROW:.+]] = spirv.Constant 3 : i32
// TENSOR:   spirv.IMul %{{.+}}, %[[ROW]]
// TENSOR:   %[[AT:.+]] = spirv.AccessChain %[[ARRAY]]
// TENSOR:   spirv.Load "Function" %[[AT]] : i8
func.func @extract(%t: tensor<2x3xf8E4M3>, %i: index, %j: index) -> f8E4M3 {
  %x = tensor.extract %t[%i, %j] : tensor<2x3xf8E4M3>
  return %x : f8E4M3
}
