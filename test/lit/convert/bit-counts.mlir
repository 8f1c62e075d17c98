// RUN: spirv-ext-opt %s --spirv-ext-convert-to-spirv=target=vulkan1.2 | FileCheck %s
// RUN: spirv-ext-opt %s --spirv-ext-convert-to-spirv=target=opencl | FileCheck %s --check-prefix=CL

// CHECK-LABEL: @leading
//       CHECK:   %[[C31:.+]] = spirv.Constant 31 : i32
//       CHECK:   %[[TOP:.+]] = spirv.GL.FindUMsb %arg0 : i32
//       CHECK:   spirv.ISub %[[C31]], %[[TOP]] : i32
//       CHECK:   spirv.GL.FindUMsb %{{.+}} : i32
//       CHECK:   spirv.GL.FindUMsb %{{.+}} : vector<3xi32>
//    CL-LABEL: @leading
//          CL:   spirv.CL.clz %{{.+}} : i32
//          CL:   spirv.CL.clz %{{.+}} : i32
//          CL:   spirv.CL.clz %{{.+}} : vector<3xi32>
func.func @leading(%x: i32, %one: vector<1xi32>, %three: vector<3xi32>) {
  %0 = math.ctlz %x : i32
  %1 = math.ctlz %one : vector<1xi32>
  %2 = math.ctlz %three : vector<3xi32>
  return
}

// CHECK-LABEL: @other_widths
// CHECK-COUNT-2: spirv.GL.FindILsb %{{.+}} : i32
//       CHECK:   spirv.BitCount %{{.+}} : i32
//    CL-LABEL: @other_widths
//          CL:   spirv.CL.ctz %{{.+}} : i64
//          CL:   spirv.CL.popcount %{{.+}} : i8
func.func @other_widths(%long: i64, %byte: i8) {
  %0 = math.cttz %long : i64
  %1 = math.ctpop %byte : i8
  return
}
