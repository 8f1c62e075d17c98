// The quantization of mx.mlir with a schedule written out: a thread for each block.
// Launch ceil(blocks / 64) workgroups.
!small = f8E4M3FN
#shrink = 0.00390625 : f32

gpu.module @kernels {
  gpu.func @quantize(%x: memref<?x32xf32>, %elements: memref<?x32x!small>,
                     %scales: memref<?xf8E8M0FNU>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %c0 = arith.constant 0 : index
    %block = gpu.global_id x
    %blocks = memref.dim %x, %c0 : memref<?x32xf32>
    %exists = arith.cmpi ult, %block, %blocks : index
    scf.if %exists {
      %values = vector.load %x[%block, %c0] : memref<?x32xf32>, vector<32xf32>
      %sizes = math.absf %values : vector<32xf32>
      %largest = vector.reduction <maximumf>, %sizes : vector<32xf32> into f32
      %shrink = arith.constant #shrink
      %wanted = arith.mulf %largest, %shrink : f32
      %scale = arith.truncf %wanted toward_zero : f32 to f8E8M0FNU
      memref.store %scale, %scales[%block] : memref<?xf8E8M0FNU>

      %spread = vector.broadcast %scale : f8E8M0FNU to vector<32xf8E8M0FNU>
      %small = arith.scaling_truncf %values, %spread {spirv_ext.saturate}
          : vector<32xf32>, vector<32xf8E8M0FNU> to vector<32x!small>
      vector.store %small, %elements[%block, %c0] : memref<?x32x!small>, vector<32x!small>
    }
    gpu.return
  }
}
