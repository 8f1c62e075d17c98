// RUN: spirv-ext-opt %s --spirv-ext-lower-reports | FileCheck %s
// RUN: spirv-ext-opt %s --spirv-ext-lower-reports --debug-only=spirv-ext-lower-reports 2>&1 \
// RUN:   | FileCheck %s --check-prefix=DEBUG

// DEBUG: checked: 2

gpu.module @kernels {
  // CHECK-LABEL: gpu.func @checked
  //  CHECK-SAME:   i1, %[[FLAG:.+]]: memref<262144xi32>)
  //  CHECK-SAME:   spirv_ext.note.assertions = ["'cf.assert' at line {{[0-9]+}} fails: false"]
  //  CHECK-SAME:   spirv_ext.note.prints = {{..}}"%d", i1
  //       CHECK:   memref.atomic_rmw addi %{{.+}}, %[[FLAG]]
  //       CHECK:   memref.atomic_rmw minu %{{.+}}, %[[FLAG]]
  gpu.func @checked(%holds: i1) kernel {
    gpu.printf "%d", %holds : i1
    cf.assert %holds, "false"
    gpu.return
  }

  // CHECK-LABEL: gpu.func @quiet() kernel
  gpu.func @quiet() kernel {
    gpu.return
  }
}
