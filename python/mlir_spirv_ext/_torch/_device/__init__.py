"""The PyTorch device "spirv"."""
