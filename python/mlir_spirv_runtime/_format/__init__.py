"""What crosses the runtime's border: binaries, launch descriptions, weights and arrays."""
