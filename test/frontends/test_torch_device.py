"""Tensors on "spirv" behave as those on the CPU do, in eager ops and in compiled graphs."""

import copy
import io
import pickle

import pytest
import torch
from support.spies import calls_of
from torch.nn import functional as F

from mlir_spirv_ext import _placement
from mlir_spirv_runtime import Kernel


def assert_same(results, expected, **settings):
    torch.testing.assert_close(results, expected, check_device=False, **settings)


def write_through_views(x):
    row, corner = x[1], x[2:, 3:]
    x[:, 2] += 1
    corner.copy_(x[:2, :2].t())
    x.diagonal().mul_(2)
    x.view(-1)[::3] = -1
    x.view(torch.uint8)[0, 3] = 64
    x.index_put_([torch.tensor([3])], torch.tensor(7.0))
    return x, row, corner, x[0].expand(2, 5) + x[::3], x.unfold(1, 3, 2).sum(-1)


def write_to_out(x):
    grown, values, indices = x.new_empty(0), x.new_empty(5), x.new_empty(5, dtype=torch.int64)
    torch.add(x, 2, out=grown), torch.max(x, 0, out=(values, indices))
    return grown, values, indices, x.flatten().clone().resize_(30)[:20]


def odd_storages(x):
    octets = x.view(torch.uint8).flatten()[:11].clone()
    octets[4:8].view(torch.int32).add_(1)
    z = torch.complex(x, x + 1)
    z.conj().imag[0].fill_(3)
    return octets, octets[:8].view(torch.int32) + 1, z.conj() * z, z.conj().imag.clone()


@pytest.mark.parametrize(
    "function",
    [
        write_through_views,
        write_to_out,
        odd_storages,
        lambda x: (
            x.t() * 2.5,
            x[x > 0],
            x[:0] + 1,
            x[1, 2].item(),
            x.t().bfloat16(),
            x.long() / 2,
        ),
        lambda x: (
            x.t() @ x,
            F.layer_norm(x, [5]),
            torch.cat([x, x[:1]]),
            x.argmax(1),
            x.t().contiguous(),
        ),
    ],
)
def test_eager_ops_have_the_cpus_values_and_strides(spirv, function):
    x = torch.randn(4, 5)
    results, expected = function(spirv(x)), function(x)
    assert_same(results, expected)
    for result, wanted in zip(results, expected, strict=True):
        if torch.is_tensor(result) and result.numel():
            assert (result.device.type, result.stride()) == ("spirv", wanted.stride())


def test_one_program_serves_all_sizes_and_numbers(spirv, monkeypatch):
    compiles = calls_of(monkeypatch, _placement, "compile_cached")
    for rows, columns, weight in (2, 3, 0.25), (3, 3, 0.75), (700, 129, 1e-3):
        x, y = torch.randn(2, rows, columns).double()
        assert_same(spirv(x).lerp_(spirv(y), weight).amax(0), x.lerp(y, weight).amax(0))
    assert len(compiles) == 2


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (torch.linalg.inv, NotImplementedError, "aten.linalg_inv_ex is not supported"),
        (lambda x: x + torch.ones(3), RuntimeError, "same device.*aten.add"),
        (lambda x: x @ x[:2], RuntimeError, r"\[3, 3\] X \[2, 3\]"),
        (lambda x: x.long().add_(0.5), RuntimeError, "can't be cast"),
        (lambda x: x[0].add_(x), RuntimeError, "broadcast shape"),
        (lambda x: x[0].expand(3, 3).add_(1), RuntimeError, "single memory location"),
        (lambda x: x[torch.tensor([3])].cpu(), IndexError, r"out of range \(aten.index\)"),
        (lambda x: (-x).multinomial(1).cpu(), RuntimeError, "probabilities must be"),
        (lambda x: x.to("spirv:1"), RuntimeError, "there is no spirv:1"),
    ],
)
def test_an_error_names_its_cause_and_loses_nothing(spirv, function, error, message):
    x = spirv(torch.eye(3))
    with pytest.raises(error, match=message):
        function(x)
    assert_same(x, torch.eye(3))


def test_a_write_out_of_range_changes_no_other_element(spirv):
    x = spirv(torch.zeros(3))
    x[torch.tensor([3])] = 1
    with pytest.raises(IndexError):
        torch.spirv.synchronize()
    assert x.tolist() == [0, 0, 0]


def test_tied_weights_and_views_survive_moving_saving_and_copying(spirv):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    model[1].weight = model[0].weight
    expected = copy.deepcopy(model.state_dict())
    assert model.to("spirv")[1].weight is model[0].weight
    state, file = model.state_dict() | {"row": model[0].weight.detach()[1]}, io.BytesIO()
    torch.save(state, file)
    on_cpu = torch.load(io.BytesIO(file.getvalue()), map_location="cpu")
    for loaded in torch.load(io.BytesIO(file.getvalue())), copy.deepcopy(state), on_cpu:
        assert_same({name: loaded[name] for name in expected}, expected)
        assert loaded["row"].is_spirv == (loaded is not on_cpu)
        loaded["row"].zero_()
        assert not loaded["1.weight"][1].any()
    assert_same(pickle.loads(pickle.dumps(state["row"])), expected["0.weight"][1])
    model.load_state_dict(loaded, strict=False)
    assert not model[0].weight[1].any()


def test_memory_is_counted_and_given_back(spirv):
    before = torch.spirv.memory_allocated()
    view = torch.ones(1 << 20, device="spirv")[5:]
    assert torch.spirv.memory_allocated() - before == 4 << 20
    del view
    assert torch.spirv.memory_allocated() == before


def test_a_graph_moves_nothing_and_updates_its_cache_in_place(spirv, monkeypatch):
    def step(cache, position, x, weight):
        cache.index_copy_(0, position, x @ weight.t())
        return (total := cache.sum(0, keepdim=True).t()), total[1:], weight[1]

    given = torch.zeros(1 << 16, 4), torch.tensor([7]), torch.randn(1, 3), torch.randn(3, 4).t()
    resident, run = spirv(given), torch.compile(step, backend="spirv_ext", fullgraph=True)
    row, expected = resident[0][7], step(*given)
    launches, moved = calls_of(monkeypatch, Kernel, "submit"), torch.spirv.bytes_transferred()
    torch.spirv.reset_peak_memory_stats()
    results = run(*resident)
    assert len(launches) == 1 and torch.spirv.bytes_transferred() == moved
    assert torch.spirv.max_memory_allocated() - torch.spirv.memory_allocated() < given[0].nbytes / 2
    assert_same((row, *results), (given[0][7], *expected))
    results[0].zero_(), results[2].zero_()
    assert not results[1].any() and not resident[3][1].any()


def test_a_graph_takes_and_changes_parts_of_tensors(spirv):
    def step(x, scale, counts):
        counts += 1
        return x.mul_(scale).sum(0), counts * 2

    run = torch.compile(step, backend="spirv_ext", fullgraph=True, dynamic=True)
    whole, scale, counts = torch.randn(6, 7), torch.randn(7), torch.zeros(2)
    resident = spirv(whole)
    for start in 0, 2:
        part = slice(start, 3 + start), slice(1, 4 + start)
        expanded = scale[: 3 + start].expand(3, -1), spirv(scale)[: 3 + start].expand(3, -1)
        expected = step(whole[part], expanded[0], counts.clone())
        assert_same(run(resident[part], expanded[1], counts), expected)
    assert_same(resident, whole)
    assert counts.tolist() == [2, 2]
