"""The backend means what eager PyTorch does, in the cases that its own samples leave out."""

import case
import pytest
import torch
from torch import inf, nan, tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_leaves

BYTES = tensor([3, 130, 250, 77], dtype=torch.uint8)
SPECIAL = tensor([[2, nan, 7, -0.0], [-inf, 9, 9, inf], [1e-3, -7.5, 1e10, 0]])
GRID = torch.arange(24.0).view(4, 6)
FP8 = torch.float8_e4m3fn


def assign(x, index, value):
    x = x.clone()
    x[index] = value
    return x


def through_views(x):
    y = x.t() * 2
    y[1].add_(1)
    y.diagonal(1).neg_()
    return y.as_strided((3, 2), (2, 7), 1) + 0, y


# The results of these are exact.
EXACT = {
    "uint8 widens": (lambda x: (x / 255, x * 0.5, x.sum(), torch.cat([x, GRID[0]])), BYTES),
    "uint8 orders": (lambda x: (x.sort(), x.topk(2), x.max(), x // 3, x > 200, x >> 1), BYTES),
    "f16 steps": (
        lambda x: (x.histc(100, -10, 10), F.soft_margin_loss(x, x.flip(0))),
        torch.linspace(-9, 9, 300).half(),
    ),
    "uint8 and int8": (lambda x: (x + x.char(), x.maximum(x.char()), x.char() // 3), BYTES),
    "wide unsigned": (lambda x: x.float(), tensor([2**32 - 1, 5]).to(torch.uint32)),
    "int64 division": (
        lambda x: (x // 1000, x % -7, x**2),
        tensor([1_700_000_000_123_456_999, -5]),
    ),
    "shifts": (lambda x: (x << x, -x >> x), tensor([1, 31, 32, 99], dtype=torch.int32)),
    "float division": (lambda x: (x // 0.1, x.fmod(3), x % -2), tensor([1, -7.5, 1e10])),
    "NaN": (
        lambda x: (x.clamp(0, 1), x.relu(), x.max(1), x.argmin(1), x.sort(stable=True)),
        SPECIAL,
    ),
    "NaN in windows": (
        lambda x: (F.max_pool2d(x[None], 2, 1, 1), x.cummax(1), x.median(1)),
        SPECIAL,
    ),
    "casts": (lambda x: (x.to(torch.uint8), x.bool(), x.half()), tensor([-1.5, 300.7, 0])),
    "negative indices": (
        lambda x, i: (x[i], assign(x, i, 9), x.index_put([i], x[0], True)),
        GRID,
        tensor([0, -1]),
    ),
    "f16 sums": (
        lambda x: (x.mean(), F.adaptive_avg_pool2d(x, 1), x / 1e5),
        torch.full((1, 64, 64), 20.0).half(),
    ),
    "f16 norms": (lambda x: (x.norm(), x.var(), x == 0.1), tensor([300, 400, 0.1]).half()),
    "bf16 numbers": (lambda x: (x + 0.1, x * 0.1, x.cumsum(0)), torch.arange(999).bfloat16()),
    "fused products": (lambda x: x @ x.t(), tensor([[1 + 2**-12, 0], [-1, 1]])),
    "bits": (
        lambda x: [x.view(t) for t in (torch.int32, torch.uint8, torch.int64, torch.cfloat)],
        GRID,
    ),
    "bytes as fp8": (lambda x: (x.view(FP8).float(), x.view(torch.float32)), BYTES),
    "fp8": (
        lambda x: [x.to(t).float() for t in (FP8, torch.float8_e5m2, torch.float8_e8m0fnu)],
        SPECIAL,
    ),
    "fp4 pairs": (lambda x: x.view(torch.float4_e2m1fn_x2)[1:].view(torch.uint8) + 1, BYTES),
    "empty": (lambda x: (x.sum(0), x.t() @ x, torch.cat([x, GRID]), x + 1), GRID[:0]),
    "masks": (lambda x: (x[x > 9], x[x[:, 0] > 5].sum(0), assign(x, x > 20, x[0, :3])), GRID),
    "sizes from data": (
        lambda x: (x.unique(), x.bincount(), x.repeat_interleave(x)),
        tensor([2, 0, 2, 3]),
    ),
    "numbers from data": (lambda x, n: (x.select(1, n.item()), x * n.item()), GRID, tensor(2)),
    "writes to views": (through_views, GRID),
    "layouts": (lambda x: (x.t() + 1, (x + 1)[1:, ::2], x.sum(0).expand(3, 6), x[2]), GRID),
}


@pytest.mark.parametrize(
    ("name", "dynamic"),
    [(name, False) for name in EXACT] + [(name, True) for name in EXACT if case.is_chosen(name, 3)],
)
def test_exact_results(compiled, name, dynamic):
    function, *inputs = EXACT[name]
    results = compiled(function, fullgraph=True, dynamic=dynamic)(*inputs)
    for result, expected in zip(*map(tree_leaves, (results, function(*inputs))), strict=True):
        torch.testing.assert_close(
            result, expected, rtol=0, atol=0, equal_nan=True, check_stride=True
        )


LINE = torch.linspace(-7.3, 30, 999)
ODDS = torch.cat([torch.linspace(0, 1, 99), 10.0 ** -torch.arange(1, 37)])
CLOSE = {
    "gamma": (lambda x: (x.lgamma(), x.digamma(), x.abs().polygamma(2)), LINE),
    "erf": (
        lambda x, p: (torch.special.erfcx(x), torch.special.ndtri(p), (-p).erfinv()),
        LINE,
        ODDS,
    ),
    "long FFT": (lambda x: torch.fft.irfft(torch.fft.rfft(x, norm="ortho") * 1j), LINE.sin()),
    "antialiasing": (
        lambda x: F.interpolate(x[None, None], (3, 9), mode="bicubic", antialias=True),
        GRID,
    ),
    "masked rows": (
        lambda x: F.scaled_dot_product_attention(x, x, x, x[..., :4] > 0.3),
        GRID[None, None] / 24,
    ),
}


@pytest.mark.parametrize("name", CLOSE)
def test_close_results(compiled, name):
    function, *inputs = CLOSE[name]
    results = compiled(function, fullgraph=True)(*inputs)
    torch.testing.assert_close(results, function(*inputs), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x, i: x[i], -4, -5),
        (lambda x, i: x[i], 3, 2**32 + 1),
        (lambda x, i: x.index_select(0, i), 3, -1),
        (lambda x, i: F.embedding(i, x), 3, 4),
        (lambda x, i: x.gather(1, i[None]), 5, 6),
        (lambda x, i: x.index_copy(0, i, x[:1]), 3, 4),
        (lambda x, i: x.scatter(0, i[None], 7), 3, 4),
        (lambda x, i: assign(x, i, 7), -1, 4),
        (lambda x, i: x.long() // i, 2, 0),
        (lambda x, i: torch._assert_async(i > 0, "not positive") or x + 1, 1, 0),
    ],
)
def test_an_error_in_the_data_is_eager_pytorchs(compiled, function, good, bad):
    run = compiled(function, fullgraph=True)
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(GRID, tensor([bad]))
    with pytest.raises(eager.type, match="out of range|ZeroDivision|not positive"):
        run(GRID, tensor([bad]))
    assert torch.equal(run(GRID, tensor([good])), function(GRID, tensor([good])))


def test_results_that_share_memory_still_do(compiled):
    def views(x, start):
        y = x * 2
        return y, y[start], x[start : start + 2]

    run, x = compiled(views, fullgraph=True), GRID.clone()
    for start in 0, 1, 2:  # It is dynamic from the second call on.
        whole, row, rows = run(x, start)
        row.fill_(-1)
        assert torch.equal(whole, assign(x * 2, start, -1))
        assert rows.data_ptr() == x[start].data_ptr() and rows.shape == (2, 6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_products_with_int8_and_int4_weights(compiled, dtype):
    def products(x, int8, scales, int4, groups):
        return torch._weight_int8pack_mm(x, int8, scales), torch._weight_int4pack_mm_for_cpu(
            x, int4, 32, groups
        )

    # A whole block of outputs and a part of one, and numbers whose sums are exact.
    int4 = torch._convert_weight_to_int4pack_for_cpu(
        torch.randint(16, (80, 64), dtype=torch.int32), 1
    )
    x, scales, groups = (torch.randint(-3, 4, s).to(dtype) for s in ((3, 64), (80,), (2, 80, 2)))
    inputs = x, torch.randint(-128, 128, (80, 64), dtype=torch.int8), scales, int4, groups
    torch.testing.assert_close(
        compiled(products, fullgraph=True)(*inputs), products(*inputs), rtol=0, atol=0
    )


def scaled_mm(x, y, x_scales, y_scales):
    return torch._scaled_mm(x, y.t(), x_scales, y_scales, out_dtype=torch.float32)


@pytest.mark.parametrize("shapes", [((), ()), ((16, 1), (1, 48))])
def test_products_of_fp8(compiled, shapes):
    x, y, scales = (
        torch.randn(16, 32).to(FP8),
        torch.randn(48, 32).to(FP8),
        [*map(torch.rand, shapes)],
    )
    expected = x.float() @ y.float().t() * scales[0] * scales[1]
    torch.testing.assert_close(compiled(scaled_mm, fullgraph=True)(x, y, *scales), expected)


def test_products_of_fp8_in_blocks_of_128(compiled):
    x, y = (torch.randint(-3, 4, (rows, 256)).to(FP8) for rows in (16, 256))
    x_scales, y_scales = 2.0 ** torch.randint(3, (16, 2)), 2.0 ** torch.randint(3, (2, 2))
    wide_x = x.float() * x_scales.repeat_interleave(128, 1)
    wide_y = y.float().t() * y_scales.kron(torch.ones(128, 128))
    assert torch.equal(
        compiled(scaled_mm, fullgraph=True)(x, y, x_scales, y_scales), wide_x @ wide_y
    )


@pytest.mark.parametrize(("block", "dtype"), [(16, FP8), (32, torch.float8_e8m0fnu)])
def test_products_of_fp4_in_blocks(compiled, block, dtype):
    from torch.testing._internal.common_quantized import to_blocked

    values = tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    matrices, packed, scales = [], [], []
    for rows in 130, 16:
        codes, powers = (
            torch.randint(16, (rows, 160)),
            2.0 ** torch.randint(-2, 3, (rows, 160 // block)),
        )
        matrices.append(torch.cat([values, -values])[codes] * powers.repeat_interleave(block, 1))
        packed.append((codes[:, ::2] + 16 * codes[:, 1::2]).byte().view(torch.float4_e2m1fn_x2))
        scales.append(to_blocked(powers).to(dtype))
    result = compiled(scaled_mm, fullgraph=True)(*packed, *scales)
    assert torch.equal(result, matrices[0] @ matrices[1].t())


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True),
        lambda: torch.nn.LSTM(4, 3, bias=False),
        lambda: torch.nn.GRU(4, 3),
        lambda: torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    ],
)
def test_layers_that_pytorch_runs_as_one_op(compiled, make):
    model, x = make().eval(), torch.randn(2, 3, 4)
    with torch._dynamo.config.patch(allow_rnn=True):
        torch.testing.assert_close(compiled(lambda x: model(x), fullgraph=True)(x), model(x))
