// The product of matvec.mlir with a schedule written out: a workgroup for each row. Rows are cut
// into pieces of 16, so that every load is known to be aligned.
!small = f8E4M3FN

gpu.module @kernels {
  gpu.func @matvec(%matrix: memref<?x?x16x!small>, %x: memref<?x16xf32>, %y: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c0 = arith.constant 0 : index
    %zero = arith.constant 0.0 : f32
    %row = gpu.block_id x
    %thread = gpu.thread_id x
    %threads = gpu.block_dim x
    %pieces = memref.dim %x, %c0 : memref<?x16xf32>
    %mine = scf.for %piece = %thread to %pieces step %threads iter_args(%sum = %zero) -> f32 {
      %weights = vector.load %matrix[%row, %piece, %c0] : memref<?x?x16x!small>, vector<16x!small>
      %values = vector.load %x[%piece, %c0] : memref<?x16xf32>, vector<16xf32>
      %wide = arith.extf %weights : vector<16x!small> to vector<16xf32>
      %products = arith.mulf %wide, %values fastmath<contract> : vector<16xf32>
      %next = vector.reduction <add>, %products, %sum fastmath<contract> : vector<16xf32> into f32
      scf.yield %next : f32
    }
    %total = gpu.all_reduce add %mine uniform {} : (f32) -> f32
    %is_first = arith.cmpi eq, %thread, %c0 : index
    scf.if %is_first {
      memref.store %total, %y[%row] : memref<?xf32>
    }
    gpu.return
  }
}
