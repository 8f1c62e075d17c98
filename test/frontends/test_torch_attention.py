"""`scaled_dot_product_attention` is the compiler's op, by each way in."""

import pytest
import token_bits
import torch
import transformers
from torch.nn import functional as F

from mlir_spirv_ext._torch import _runtime
from mlir_spirv_ext._torch._ops import attention as rules
from mlir_spirv_ext.torch import to_mlir

sdpa = F.scaled_dot_product_attention
Q, K = (2, 4, 5, 8), (2, 2, 7, 8)


def repeated(x):
    """As transformers does."""
    return x[:, :, None].expand(-1, -1, 2, -1, -1).reshape(2, 4, 7, 8)


# A function, its arguments' shapes, and a part of the op's text.
CASES = {
    "expanded-mask": (
        lambda q, k, m: sdpa(q, k, k, (m > -0.5).expand(2, 4, 5, 7), enable_gqa=True),
        [Q, K, (2, 1, 1, 7)],
        "f32, tensor<2x1x1x7xi1>)",
    ),
    "repeated-heads": (
        lambda q, k, v: sdpa(q, repeated(k), repeated(v), is_causal=True),
        [Q, K, K],
        "causal : (tensor<2x4x5x8xf32>, tensor<2x2x7x8xf32>, tensor<2x2x7x8xf32>",
    ),
    "only-keys-repeated": (
        lambda q, k, v: sdpa(q, repeated(k), v.repeat(1, 2, 1, 1)),
        [Q, K, K],
        "tensor<2x4x7x8xf32>, tensor<2x4x7x8xf32>",
    ),
    "three-dimensions": (
        lambda q, k, m: sdpa(q.transpose(0, 1), k, k, m.detach(), scale=0.7),
        [(5, 3, 8), (3, 7, 8), (7,)],
        "f32, tensor<1x1x1x7xf32>)",
    ),
    "five-dimensions": (
        lambda q, k, m: sdpa(q, k, k, m > -0.5),
        [(3, *Q), (2, 1, 7, 8), (3, 1, 1, 5, 7)],
        "(tensor<6x4x5x8xf32>, tensor<6x1x7x8xf32>",
    ),
    "narrow-values": (lambda *a: sdpa(*a, enable_gqa=True), [Q, K, (2, 2, 7, 3)], ""),
    "wide-values-across-memory": (
        lambda q, k, v: sdpa(q.mT, k, v, enable_gqa=True),
        [(2, 4, 8, 5), K, (2, 2, 7, 12)],
        "",
    ),
}


@pytest.fixture
def sources(monkeypatch):
    """Those that are compiled during a test."""
    seen, construct = [], _runtime.Function.__init__

    def record(self, source, options):
        seen.append(source)
        construct(self, source, options)

    monkeypatch.setattr(_runtime.Function, "__init__", record)
    return seen


def the_op(*sources):
    (line,) = [x for source in sources for x in source.splitlines() if "spirv_ext.attention" in x]
    return line


def gradients(function, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    weights = torch.linspace(-1, 1.5, y.numel()).view(y.shape).to(y.device, y.dtype)
    return [y, *torch.autograd.grad(y, inputs, weights, materialize_grads=True)]


def assert_close(results, expected, bound=1e-5):
    torch.testing.assert_close(
        results, expected, check_device=False, check_dtype=False, rtol=bound, atol=bound
    )


@pytest.mark.parametrize("name", CASES)
def test_a_graph_on_tensors_of_the_cpu(compiled, sources, name):
    function, shapes, text = CASES[name]
    inputs = [torch.randn(shape) for shape in shapes]
    result, expected = compiled(function, fullgraph=True)(*inputs), function(*inputs)
    assert_close(result, expected)
    assert result.stride() == expected.stride()
    assert text in the_op(*sources)
    assert text in the_op(to_mlir(function, inputs))


@pytest.mark.parametrize("name", ["five-dimensions", "narrow-values"])
def test_eager_calls_and_their_gradients(spirv, sources, name):
    function, shapes, _ = CASES[name]
    inputs = [torch.randn(shape) for shape in shapes]
    assert_close(gradients(function, spirv(inputs)), gradients(function, inputs))
    assert "x?x8xf32>, tensor<?x" in the_op(*sources)  # Any length, and one depth.


def test_what_a_mask_excludes_may_hold_anything(compiled):
    q, k, mask = torch.randn(Q), torch.randn(K), torch.arange(7).expand(5, 7) < 4
    expected = sdpa(q, k, k, mask, enable_gqa=True)
    k[:, :, 4:] = torch.nan
    assert_close(compiled(lambda q, k: sdpa(q, k, k, mask, enable_gqa=True))(q, k), expected)


def test_autocast_reaches_the_op(compiled, sources):
    x = torch.randn(Q)
    with torch.autocast("cpu"):
        assert_close(compiled(lambda x: sdpa(x, x, x))(x), sdpa(x, x, x), 2e-2)
    assert "(tensor<2x4x5x8xbf16>" in the_op(*sources)


def test_bad_shapes_raise_pytorchs_errors(spirv):
    q, k = spirv([torch.randn(Q), torch.randn(K)])
    for arguments in (q, k, k), (q, q, q[:, :, 1:]), (q, q, q, k > 0):
        with pytest.raises(RuntimeError, match="size|shape"):
            sdpa(*arguments)


@pytest.mark.parametrize(("dtype", "bound"), [(torch.bfloat16, 3e-2), (torch.float64, 1e-12)])
def test_gradients_in_other_types(opencl, dtype, bound):
    def function(q, k, v):
        return sdpa(q, k, v, is_causal=True, enable_gqa=True)

    torch.manual_seed(0)
    inputs = [torch.randn(shape).to(dtype) for shape in (Q, K, K)]
    run = torch.compile(function, backend="spirv_ext", options={"device": opencl})
    assert_close(gradients(run, inputs), gradients(function, [x.double() for x in inputs]), bound)


def test_a_backward_pass_that_takes_heads_in_turns_has_the_same_bits(vulkan, sources, monkeypatch):
    def function(q, k, v, mask):
        return sdpa(q, k, v, mask > -0.5, enable_gqa=True)

    torch.manual_seed(0)
    inputs, results = (
        [torch.randn(s) for s in ((2, 6, 5, 8), *[(2, 3, 7, 8)] * 2, (2, 1, 5, 7))],
        [],
    )
    for limit in rules._MOST_SCORES, 2 * 5 * 7:
        torch.compiler.reset()
        monkeypatch.setattr(rules, "_MOST_SCORES", limit)
        run = torch.compile(function, backend="spirv_ext", options={"device": vulkan})
        results.append(gradients(run, inputs))
    assert "2x6x5x7xf32" in sources[1] and "2x6x5x7xf32" not in sources[3]
    assert_close(results[0], gradients(function, inputs))
    assert_close(*results, 0)


@pytest.mark.parametrize(("api", "dtype"), [("vulkan", "float32"), ("opencl", "bfloat16")])
def test_a_token_has_the_same_bits_in_a_prompt_decoded_and_in_a_batch(spirv, run_on, api, dtype):
    torch.spirv.set_device(run_on(api))
    digests = {way: token_bits.digest(x) for way, x in token_bits.logits(dtype).items()}
    assert digests == dict.fromkeys(digests, token_bits.HASHES[dtype])


@torch.no_grad()
def test_a_llama_of_transformers_has_the_same_bits_with_and_without_a_cache(spirv):
    sizes = {"vocab_size": 50, "hidden_size": 64, "intermediate_size": 72, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        **sizes, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.2
    )
    model, tokens = transformers.LlamaForCausalLM(config).eval(), torch.randint(50, (1, 40))
    expected = model(tokens).logits
    run = torch.compile(model.to("spirv"), backend="spirv_ext", fullgraph=True, dynamic=False)
    prompt = run(spirv(tokens), use_cache=False).logits.cpu()
    assert_close(prompt, expected, 1e-4)
    cache = transformers.StaticCache(config, max_cache_len=64)
    cache.early_initialization(1, 2, 16, torch.float32, torch.device("spirv"))
    steps = [run(spirv(x.clone()), past_key_values=cache).logits.cpu() for x in tokens.split(1, 1)]
    assert_close(torch.cat(steps, 1), prompt, 0)
