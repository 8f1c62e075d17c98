"""The backend `spirv_ext` of `torch.compile`. Only PyTorch's entry point imports this."""
