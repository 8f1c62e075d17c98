"""What `mlir_spirv_ext.torch` and the backend share. Importing this registers no device."""
