"""`torch.autocast("spirv")`: products take narrow operands, and ops that need range take f32."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from . import internals

_NARROW = """addbmm addmm addmv addr baddbmm bmm conv1d conv2d conv3d conv_transpose1d
conv_transpose2d conv_transpose3d convolution einsum gru_cell linalg_multi_dot linalg_vecdot linear
lstm_cell matmul mm mv prelu rnn_relu_cell rnn_tanh_cell scaled_dot_product_attention"""
_WIDE = """acos asin binary_cross_entropy binary_cross_entropy_with_logits cdist cosh
cosine_embedding_loss cosine_similarity cross_entropy_loss cumprod cumsum dist erfinv exp expm1
group_norm hinge_embedding_loss huber_loss kl_div l1_loss layer_norm linalg_matrix_norm
linalg_vector_norm log log10 log1p log2 log_softmax logsumexp margin_ranking_loss mse_loss
multi_margin_loss multilabel_margin_loss native_layer_norm nll_loss nll_loss2d norm pdist
poisson_nll_loss pow prod reciprocal renorm rms_norm rsqrt sinh smooth_l1_loss soft_margin_loss
softmax softplus sum tan triplet_margin_loss"""
# These take only operands of one dtype.
_WIDEST = "bilinear cross dot grid_sampler index_put linalg_cross scatter_add tensordot vdot"

_aten_kernels = torch.library.Library("aten", "IMPL")
_fallbacks = torch.library.Library("_", "IMPL")


def _is_cast(x: Any) -> bool:
    is_float = x.dtype in (torch.float16, torch.bfloat16, torch.float32)
    return is_float and x.device.type == internals.NAME


def _widest(arguments: Any) -> Any:
    dtypes = {x.dtype for x in tree_leaves(arguments) if torch.is_tensor(x) and _is_cast(x)}
    return dtypes.pop() if len(dtypes) == 1 else torch.float32


@internals.opaque
def _cast_and_call(op: Any, choose: Callable[[Any], Any], *args: Any, **kwargs: Any) -> Any:
    dtype = choose(args)
    with internals.without_autocast():
        args, kwargs = tree_map_only(
            torch.Tensor, lambda x: x.to(dtype) if _is_cast(x) else x, (args, kwargs)
        )
        return op(*args, **kwargs)


def register() -> None:
    _fallbacks.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    policies: dict[str, Callable[[Any], Any]] = {
        _NARROW: lambda _: torch.get_autocast_dtype(internals.NAME),
        _WIDE: lambda _: torch.float32,
        _WIDEST: _widest,
    }
    for names, choose in policies.items():
        for name in names.split():
            for op in internals.overloads(f"aten::{name}"):
                if not internals.schema(op).is_mutable:
                    kernel = partial(_cast_and_call, op, choose)
                    _aten_kernels.impl(op, kernel, "AutocastPrivateUse1")
