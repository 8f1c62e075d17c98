"""The combinations of a front end, a layer and shapes that the front end itself gets wrong."""

from fnmatch import fnmatch

# Each pattern of a case's name, with the layers that take the place of its braces.
UNEXPORTABLE = {
    # torch-mlir lowers it only to TOSA.
    "torch-{}-*": "fp8_scaled_mm",
    # torch.export fixes a size, or torch-mlir needs static ones.
    "to*-{}-dynamic": """
    experts grid_sample group_norm index_pairs last_token max_pool1d pad_reflect take_along_dim
    """,
    # torch-mlir has no lowering to TOSA.
    "tosa-{}-*": """
    atan2 cache_index_copy complex_multiply complex_parts complex_rotary cumprod dequantize_int4
    embedding_bag hyperbolic index_add index_put_add int_bits kthvalue local_response_norm
    max_pool2d_indices nonzero rfft roll scatter_add scatter_amax upsample_nearest
    """,
    # Its lowering to TOSA needs static sizes, or at most one that is not.
    "tosa-{}-dynamic": """
    adaptive_avg_pool2d amax_amin arange argsort avg_pool1d bce_with_logits bf16_casts
    bf16_matmul bf16_softmax bilinear bucketize cache_append cat chunk_unbind constants conv1d
    conv1d_depthwise conv2d_strided conv_transpose1d cross_entropy cumsum cumsum_positions
    diag_embed diagonal diff einsum embedding encoder_layer f16_matmul fp8_dequantize fp8_e5m2
    fp8_saturating gather gelu_tanh global_avg_pool glu gru_cell im2col index_negative index_put
    index_select instance_norm int32_arithmetic int_casts layer_norm layer_norm_2d linear_3d
    llama_block logcumsumexp lstm lstm_cell masked_attention matmul matmul_broadcast max_pool3d
    mean mean_pooling mse_l1 multihead_attention nll_ignoring normalize one_hot outer
    pad_circular pad_replicate permute_flatten pixel_shuffle quantize_int8 repeat
    repeat_interleave rotary scatter scatter_value sdpa sdpa_biased sdpa_causal sdpa_grouped
    slice_assign slice_chain slice_clamped slice_negative slice_open slice_step smooth_l1
    softmax sort sort_descending split split_heads squeeze_expand stack topk tril_triu
    uint8_to_float upsample_bicubic upsample_bilinear upsample_corners var_std windows
    """,
    # JAX needs static sizes, or IREE does not lower the dynamic form of a StableHLO op.
    "jax-{}-dynamic": """
    associative_scan attention_causal attention_grouped cache_update cache_update_clamped
    conv2d_depthwise conv2d_grouped cross_entropy cummax_reversed cumprod cumsum cumsum_rows
    decode_step dense_3d dropout embedding fft index_pairs max_pool median mlp_gradient nonzero
    pad_interior pad_modes reshape_transpose rfft rotary scan_reversed scan_rnn searchsorted
    slice_assign slice_steps slices swap_in_loop take_along_axis take_out_of_bounds tile_repeat
    uint32_arithmetic
    """,
}

# These export, but the MLIR does not say what PyTorch computes.
WRONG = {
    "torch-gelu_tanh-*",  # It has 0.797724 for the root of 2 / pi, which is 0.797885.
    "torch-broadcast_at_run_time-dynamic",  # It asserts that dynamic sizes are equal.
    "tosa-int_arithmetic-*",  # It subtracts in 32 bits.
    "tosa-max_pool2d-dynamic",  # It drops the padding after the last row and column.
    "tosa-pad_negative-*",  # TOSA has no negative padding.
    "tosa-uint8_*",  # It reads the bytes as signed.
}

# The static form is "minilm", at a more usual length.
NEEDLESS = {"model-minilm_any_length-static"}


def is_left_out(name):
    unexportable = (
        pattern.format(layer)
        for pattern, layers in UNEXPORTABLE.items()
        for layer in layers.split()
    )
    return any(fnmatch(name, pattern) for pattern in (*unexportable, *WRONG, *NEEDLESS))
