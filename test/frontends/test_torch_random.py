"""Random ops on the device: their bits, their state and their distributions."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from mlir_spirv_ext.torch import stochastic_round

COUNT = 100_000


def philox(counter, key):
    """Philox4x32-10 of Salmon and others, on arrays of uint64 that hold 32 bits each."""
    (a, b, c, d), (k, l) = counter, key
    for _ in range(10):
        p, q = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = q >> 32 ^ b ^ k, q % 2**32, p >> 32 ^ d ^ l, p % 2**32
        k, l = (k + 0x9E3779B9) % 2**32, (l + 0xBB67AE85) % 2**32
    return a, b, c, d


@pytest.mark.parametrize("api", ["vulkan", "opencl"])
def test_the_bits_are_philoxs(spirv, run_on, api):
    assert philox([0] * 4, [0] * 2) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    torch.spirv.set_device(run_on(api))
    seed, start = 0xFEDCBA9876543210, 2**32 - 1
    torch.spirv.set_rng_state(torch.tensor([seed, start], dtype=torch.uint64).view(torch.uint8))
    twice = torch.compile(
        lambda: [torch.rand(300, 7, device="spirv") for _ in range(2)], backend="spirv_ext"
    )
    for count, result in enumerate([*twice(), torch.rand(300, 7, device="spirv")], start):
        counter = np.arange(2100, dtype=np.uint64), 0, count % 2**32, count >> 32
        words = philox(counter, [seed % 2**32, seed >> 32])[0]
        assert result.flatten().tolist() == ((words >> 8) / 2**24).tolist()


@pytest.mark.parametrize("device", ["spirv", "cpu"])
def test_a_graph_follows_the_seed_and_the_state(spirv, device):
    run, x = torch.compile(F.dropout, backend="spirv_ext"), torch.ones(200, device=device)
    torch.manual_seed(5)
    first = run(x)
    with torch.random.fork_rng([0], device_type="spirv"):
        second = run(x)
    assert torch.equal(run(x), second) and not torch.equal(first, second)
    torch.manual_seed(5)
    assert torch.equal(run(x), first)


def test_a_checkpoint_draws_the_same_numbers_again(spirv):
    x = torch.ones(200, device="spirv", requires_grad=True)
    (y := checkpoint(F.dropout, x, use_reentrant=False)).sum().backward()
    assert torch.equal(x.grad, y)


def test_a_generator_of_the_cpu_leaves_the_devices_alone(spirv):
    state = torch.spirv.get_rng_state()
    generators = [torch.Generator().manual_seed(seed) for seed in (1, 1, 2)]
    first, same, other = (torch.rand(9, device="spirv", generator=each) for each in generators)
    assert torch.equal(first, same) and not torch.equal(first, other)
    assert torch.equal(torch.spirv.get_rng_state(), state)


WEIGHTS = torch.tensor([0.0, 1, 0, 3, 4, 0])


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: x.normal_(2, 3),
        lambda x: x.bfloat16().uniform_(),
        lambda x: x.exponential_(2),
        lambda x: x.long().random_(-3, 4),
        lambda x: F.dropout(x, 0.1),
        lambda x: WEIGHTS.to(x.device).multinomial(COUNT, replacement=True),
        lambda x: WEIGHTS.to(x.device).expand(COUNT, 6).multinomial(2)[:, 1],
    ],
)
def test_a_distribution_is_pytorchs(spirv, draw):
    ours, theirs = (
        draw(torch.ones(COUNT, device=each)).cpu().double().sort().values
        for each in ("spirv", "cpu")
    )
    # Kolmogorov and Smirnov's distance. The seed is fixed, so this cannot fail by chance.
    distance = torch.searchsorted(ours, theirs) - torch.searchsorted(theirs, theirs)
    assert distance.abs().max() < 3 * math.sqrt(COUNT)


def test_a_permutation_has_each_number_once(spirv):
    order = torch.randperm(5000, device="spirv").cpu()
    assert order.sort().values.tolist() == [*range(5000)]
    assert abs(np.corrcoef(order, range(5000))[0, 1]) < 0.05


@pytest.mark.parametrize(
    ("device", "dtype"), [("spirv", torch.bfloat16), ("cpu", torch.float8_e4m3fn)]
)
def test_stochastic_rounding_keeps_the_mean(spirv, device, dtype):
    step = torch.finfo(dtype).eps
    x = torch.tensor([[-1 - step / 8], [1.5]], device=device).expand(2, COUNT)
    torch.manual_seed(1)
    rounded = stochastic_round(x, dtype)
    assert (rounded.dtype, rounded.device) == (dtype, x.device)
    between, exact = rounded.cpu().double()
    assert between.unique().tolist() == [-1 - step, -1] and exact.unique().tolist() == [1.5]
    assert (between < -1).double().mean() == pytest.approx(1 / 8, abs=0.004)
    torch.manual_seed(1)
    compiled = torch.compile(stochastic_round, backend="spirv_ext", fullgraph=True)(x, dtype)
    assert torch.equal(compiled.cpu().float(), rounded.cpu().float())
    with pytest.raises(TypeError, match="dtype must be one of"):
        stochastic_round(x, torch.int8)
