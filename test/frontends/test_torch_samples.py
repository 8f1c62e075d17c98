"""On PyTorch's own samples, each op is right, or is one that the docs list as refused."""

import case
import pytest
import torch
from torch_samples import judge, matches, ops_for

DTYPES = torch.float32, torch.bfloat16, torch.float16, torch.uint8, torch.int64, torch.bool
REFUSED = """
*cholesky* *lu lu_* linalg.lu_* *ldl* *qr* *solve* *inv *inv_ex pinverse linalg.pinv* *det *lstsq*
matrix_exp *matrix_rank* linalg.cond linalg.householder_product norm.nuc linalg.norm* *matrix_norm
i0 special.i[01]* *bessel* *airy* *kaiser *polynomial* igamma* histogram* hash_tensor _segment_*
*ctc_loss *fractional* *grid_sample grid_sampler_3d unique* *embedding *embedding_bag *chunked*
*sparse* _upsample_bilinear2d_aa
"""
# Some of their samples are in f64, whose functions Vulkan lacks.
IN_F64 = "*with_dtype float_power logspace*"
CASES = {
    f"{name}-{str(dtype).removeprefix('torch.')}": (op, dtype)
    for dtype in DTYPES
    for name, op in ops_for(dtype).items()
}


@pytest.mark.parametrize("name", [name for name in CASES if case.is_chosen(name, one_in=20)])
def test_an_op(vulkan, name):
    op, dtype = CASES[name]
    verdict, details = judge(op, dtype, 4 if case.RUNS_ALL else 1, dynamic=len(name) % 4 == 0)
    if verdict == "untraceable":
        pytest.skip("PyTorch cannot trace these samples whole")
    if verdict == "refused" and matches(op.full_name, f"{REFUSED} {IN_F64}"):
        assert "is not supported" in details or "has no f64 instruction" in details
    else:
        assert verdict == "right", details
