"""Running the steps of launch descriptions that are written here, apart from the compiler."""

import base64
import contextlib
import copy
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.descriptions import (
    RESULT,
    SCALAR,
    VECTOR,
    WIDE_PARAMETERS,
    N,
    allocate,
    binary_of,
    dispatch,
    kernel,
    load,
    paths_in,
)
from support.spies import calls_of

from mlir_spirv_runtime import (
    ArgumentValueError,
    Device,
    Error,
    KernelAssertionError,
    Program,
    ProgramError,
)
from mlir_spirv_runtime._drivers.vulkan import recordings
from mlir_spirv_runtime._execution import trace

X = np.arange(5, dtype=np.int32)
K = ["value", 1]
V0, V1 = ["var", 0], ["var", 1]


def chain(length):
    """Steps that add 1 to the argument `length` + 1 times, each into a temporary of its own."""
    steps, source = [], 0
    for buffer in range(2, 2 + length):
        steps += [allocate(buffer), dispatch("offset", [source, buffer], 1)]
        steps += [{"free": source}] * (source > 0)
        source = buffer
    return [*steps, allocate(1), dispatch("offset", [source, 1], 1)]


def counted_loop(trips, body):
    count_down = {"set": [[0, ["add", V0, -1]]]}
    return [{"set": [[0, trips]]}, {"loop": [], "while": V0, "do": [*body, count_down]}]


def check(left, relation, right):
    return {"check": {"left": left, "relation": relation, "right": right, "message": "checked"}}


def test_numbers_buffers_of_every_kind(device):
    steps = [
        allocate(5),
        dispatch("add", [0, 2, 5]),
        dispatch("require", [5, 4], 0),
        allocate(1),
        dispatch("add", [5, 3, 1]),
    ]
    f = load(
        device,
        steps,
        given={"w": 100 * X},
        constants=[base64.b64encode(10 * X).decode()],
        weights=[{"name": "w", "type": "i32", "shape": [5]}],
        assertions=["negative"],
        temporaries=1,
    )
    assert_array_equal(f(X), 111 * X, strict=True)


def test_a_long_chain_takes_two_temporaries(device):
    f = load(device, chain(3000), temporaries=3000)
    assert_array_equal(f(X), X + 3001)
    assert f._temporary_memory() == (512, 512)


def test_thousands_of_dispatches_that_all_differ(device):
    """They fill several submissions, and OpenCL's queue."""
    steps = [{"copy": 0, "to": 1}]
    for buffer in range(2, 2202):
        steps += [allocate(buffer), dispatch("fill", [buffer], buffer)]
    steps += [dispatch("add", [1, buffer, 1]) for buffer in range(2, 2202)]
    f = load(device, steps, temporaries=2200)
    for _ in range(2):
        assert_array_equal(f(X), X + sum(range(2, 2202)))


def test_kernels_and_calls_share_the_memory_of_temporaries(device):
    with Device.open(device.api) as fresh:
        kernels = [load(fresh, chain(3), temporaries=3) for _ in range(2)]
        for f in kernels:
            for size in (6400, 64, 640, 6400, 0):
                assert_array_equal(f(np.zeros(size, np.int32)), np.full(size, 4))
            assert f._temporary_memory() == (2 * 25600, 2 * 25600)
        # At most the argument, the result and two temporaries.
        assert fresh.memory[:2] == (0, 4 * 25600)


def test_temporaries_split_into_blocks(device):
    with Device.open(device.api) as fresh:
        fresh._connection.max_binding_bytes = 1024
        buffers = range(2, 8)
        steps = [allocate(1), dispatch("fill", [1], 0)]
        for buffer in buffers:
            steps += [allocate(buffer), dispatch("offset", [0, buffer], buffer)]
        steps += [dispatch("add", [1, buffer, 1]) for buffer in buffers]
        f, x = load(fresh, steps, temporaries=6), np.arange(192, dtype=np.int32)
        assert_array_equal(f(x), 6 * x + sum(buffers))
        assert f._temporary_memory() == (6 * 768, 6 * 768)


@pytest.mark.parametrize("reads", [False, True])
def test_random_lifetimes_never_collide(device, reads):
    generator = random.Random(1)
    steps, live, total = [allocate(1), dispatch("fill", [1], 0)], [], 0
    for buffer in range(2, 300):
        count = generator.choice([5, 64, 100, 700, 3000])
        steps += [allocate(buffer, count), dispatch("fill", [buffer], buffer, count=count)]
        live.append(buffer)
        while live and generator.random() < len(live) / 20:
            dead = live.pop(generator.randrange(len(live)))
            steps += [dispatch("add", [1, dead, 1]), {"free": dead}]
            total += dead
        if reads and buffer % 7 == 0:
            steps.append({"read": 1, "type": "i32", "into": 0})
    f = load(device, steps, temporaries=300, variables=1)
    for _ in range(2):
        assert f(X).tolist() == [total] * 5
    reserved, live_peak = f._temporary_memory()
    assert live_peak <= reserved <= (2 if reads else 1.2) * live_peak


def test_a_repeated_call_allocates_and_records_nothing(device, monkeypatch):
    f, x = load(device, chain(50), temporaries=50), device.to_device(X)
    f(x)
    driver = device._connection.resources.driver
    spied = [(driver, "create_buffer"), (recordings._Recording, "record"), (trace.Trace, "run")]
    calls = [calls_of(monkeypatch, owner, name) for owner, name in spied]
    for _ in range(3):
        assert_array_equal(f(x).numpy(), X + 51)
    assert calls == [[], [], []]


def test_a_new_scalar_is_traced_only_if_it_breaks_a_condition(device, monkeypatch):
    """Scalar 1 reaches a check and a parameter; scalar 2 is the grid, through two variables."""
    steps = [
        {"set": [[0, ["value", 2]]]},
        {"set": [[1, V0], [2, ["mul", K, 3]]]},
        check(["var", 2], "<=", 30),
        allocate(1),
        dispatch("fill", [1], 7),
        dispatch("offset", [1, 1], ["var", 2], count=V1),
    ]
    f = load(device, steps, arguments=[VECTOR, SCALAR, SCALAR], variables=3)
    traces = calls_of(monkeypatch, trace.Trace, "run")
    for k, size in [(1, 2), (-4, 2), (10, 2), (10, 4), (3, 0), (0, 4), (5, 0)]:
        assert f(X, k, size).tolist() == [7 + 3 * k] * size + [7] * (5 - size)
    with pytest.raises(ArgumentValueError, match=r"checked \(33 <= 30"):
        f(X, 11, 2)
    assert len(traces) == 3  # The first call, the first with no grid, and the one that fails.


def test_kernels_share_one_pipeline_for_each_entry_point(device, target, monkeypatch):
    kernels = (kernel(chain(4), name=name, temporaries=4) for name in "fg")
    loaded = device.load(Program(binary_of(*kernels, target=target)))
    calls = calls_of(monkeypatch, device._connection.resources.driver, "create_pipeline")
    assert_array_equal(loaded["f"](loaded["g"](X)[:3]), X[:3] + 10)
    assert len(calls) == 1


def test_each_dispatch_has_its_own_buffer_of_parameters(device):
    steps = [
        allocate(2),
        dispatch("wide", [2], *range(WIDE_PARAMETERS)),
        allocate(1),
        dispatch("wide", [1], *[K] * WIDE_PARAMETERS),
        dispatch("add", [1, 2, 1]),
    ]
    f = load(device, steps, arguments=[VECTOR, SCALAR], temporaries=1)
    for k in (3, -7, 3):
        assert f(X, k).tolist() == [780 + WIDE_PARAMETERS * k] * 5


def test_sets_and_moves_are_simultaneous(device):
    swap = [{"set": [[0, V1], [1, V0]]}, {"move": [[2, 3], [3, 2]]}]
    steps = [
        {"set": [[0, 10], [1, 20]]},
        {"copy": 0, "to": 2},
        allocate(3),
        dispatch("fill", [3], 7),
        {"if": K, "then": swap, "else": [{"set": [[1, 30]]}]},
        allocate(1),
        dispatch("offset", [2, 1], V1),
    ]
    f = load(device, steps, arguments=[VECTOR, SCALAR], temporaries=2, variables=2)
    assert_array_equal(f(X, -2), [17] * 5)
    assert_array_equal(f(X, 0), X + 30)


INCREMENT = [allocate(3), dispatch("offset", [2, 3], 1), {"free": 2}, {"move": [[2, 3]]}]


def test_a_long_loop_runs_in_pieces_after_all_its_checks(device, monkeypatch):
    monkeypatch.setattr(trace, "MAX_SEGMENT_DISPATCHES", 64)
    body = [allocate(3), dispatch("offset", [2, 3], V0), {"move": [[2, 3]]}]
    steps = [{"copy": 0, "to": 2}, *counted_loop(K, body), check(K, "<=", 1000)]
    steps.append({"copy": 2, "to": 1})
    f = load(device, steps, arguments=[VECTOR, SCALAR], temporaries=2, variables=1)
    runs = calls_of(monkeypatch, device._connection.driver(), "submit")
    with pytest.raises(ArgumentValueError, match=r"f: checked \(1001 <= 1000 is false"):
        f(X, 1001)
    assert not runs
    for trips in (0, 1000, 1000, 3):
        assert_array_equal(f(X, trips), X + trips * (trips + 1) // 2)
    assert max(len(launch.dispatches) for launch, _, _ in runs) == 64
    assert f._temporary_memory() == (2 * 768, 2 * 768)  # Each has room to grow.


def test_a_loop_on_data_records_its_segments_once(device, monkeypatch):
    """Counts a negative first element up to 0."""
    loop = {"loop": [{"read": 2, "type": "i32", "into": 0}], "while": V0, "do": INCREMENT * 10}
    f = load(device, [{"copy": 0, "to": 2}, loop, {"copy": 2, "to": 1}], temporaries=2, variables=1)
    records = calls_of(monkeypatch, recordings._Recording, "record")
    assert_array_equal(f(X - 200), X)
    assert len(records) < 8
    seconds = f.time(X - 30, repeat=2)
    assert len(seconds) == 2
    assert min(seconds) > 0


def test_a_growing_temporary_keeps_the_others(device):
    grow = [
        {"set": [[1, ["add", V1, 64]]]},
        allocate(3, V1),
        dispatch("fill", [3], -1, count=V1),
        dispatch("add", [2, 3, 2]),
        {"read": 3, "type": "i32", "into": 2},
    ]
    steps = [{"copy": 0, "to": 2}, {"set": [[1, 0]]}, *counted_loop(30, grow), {"copy": 2, "to": 1}]
    f = load(device, steps, temporaries=2, variables=3)
    assert_array_equal(f(X), X - 30)
    reserved, live_peak = f._temporary_memory()
    assert reserved <= 2 * live_peak


@pytest.mark.parametrize(
    ("element", "expected"),
    [("i1", 0), ("i2", -2), ("i4", 6), ("i8", -10), ("i16", 0x1F6), ("i64", 0x1F6 - (1 << 32))],
)
def test_reads_the_first_element_signed(device, element, expected):
    steps = [{"read": 0, "type": element, "into": 0}, check(V0, "==", 1)]
    f = load(device, steps, results=[], variables=1)
    with pytest.raises(ArgumentValueError, match=rf"\({expected} == 1"):
        f(np.array([0x1F6, -1], np.int32))


def test_the_shape_of_a_result_may_come_from_data(device):
    steps = [{"read": 0, "type": "i32", "into": 0}, allocate(1, V0)]
    steps.append(dispatch("fill", [1], 9, count=V0))
    f = load(device, steps, results=[{"type": "i32", "shape": [V0]}], variables=1)
    for size in (3, 0, 500):
        assert f(X + size).tolist() == [9] * size
    out = device.empty(3, np.int32)
    assert f(X + 3, out=out) is out
    assert out.numpy().tolist() == [9] * 3
    with pytest.raises(ArgumentValueError, match=r"out has shape \(3,\), but the result has \(4,"):
        f(X + 4, out=out)
    with pytest.raises(ArgumentValueError, match="f: out is too small"):
        f(X + 500, out=out)
    with pytest.raises(ArgumentValueError, match="negative size"):
        f(X - 1)


def test_the_first_failed_assertion_raises_and_the_kernel_stays_usable(device, monkeypatch):
    steps = [
        dispatch("require", [0, 2], 0),
        allocate(1),
        dispatch("offset", [0, 1], -10),
        dispatch("require", [1, 2], 1),
    ]
    f = load(device, steps, assertions=["below 0", "below 10"])
    for _ in range(2):
        with pytest.raises(KernelAssertionError, match="f: below 0"):
            f(X - 1)
        with pytest.raises(ArgumentValueError, match="f: below 10"):
            f.time(X)
        assert_array_equal(f(X + 10), X)
    if device.api == "vulkan":
        x = device.to_device(X + 10)
        device.synchronize()
        submissions = calls_of(monkeypatch, device._connection.driver()._queue, "flush")
        f(x)
        assert len(submissions) == 1


def test_a_failed_assertion_ends_an_endless_loop(device):
    before = [dispatch("require", [3, 2], 0), {"read": 3, "type": "i32", "into": 0}]
    loop = {"loop": before, "while": 1, "do": [dispatch("offset", [3, 3], -1)]}
    steps = [{"copy": 0, "to": 3}, loop, allocate(1)]
    f = load(device, steps, assertions=["ran out"], temporaries=1, variables=1)
    with pytest.raises(KernelAssertionError, match="ran out"):
        f(X + 5)


def test_out_may_be_the_argument_that_a_result_updates(device):
    steps = [{"copy": 1, "to": 2}, dispatch("add", [0, 2, 2], count=2), allocate(3)]
    cached = {"type": "i32", "shape": [["dim", 2, 0]], "updates": 2}
    f = load(device, steps, arguments=[VECTOR, SCALAR, VECTOR], results=[cached, RESULT])
    x, cache = device.to_device(X + 1), device.to_device(10 * X)
    assert f(x, 0, cache)[0].numpy().tolist() == [1, 12, 20, 30, 40]
    assert_array_equal(cache.numpy(), 10 * X)
    for given in (cache, cache.view(np.uint32)):
        assert f(x, 0, given, out=(given, None))[0] is given
    assert cache.numpy().tolist() == [2, 14, 20, 30, 40]
    for first, out in [
        (cache, (cache, None)),
        (x, (cache, cache)),
        (x, (None, cache)),
        (x, (x, None)),
    ]:
        with pytest.raises(ArgumentValueError, match="shares its memory"):
            f(first, 0, cache, out=out)


@pytest.mark.parametrize(("name", "dtype"), [("f32", np.complex64), ("f64", np.complex128)])
def test_complex_scalars(device, name, dtype):
    """The result is the argument, put together from its words."""
    words = np.dtype(dtype).itemsize // 4
    steps = [allocate(0, 1, f"complex<{name}>")]
    steps += [dispatch("fill", [0], ["bits", 0, w], count=w + 1) for w in reversed(range(words))]
    scalar = [{"type": f"complex<{name}>"}]
    f = load(device, steps, arguments=scalar, results=scalar)
    for value in (0.1 - 3j, 2, np.complex64(1j), np.complex128(0.3 + 0.7j)):
        assert_array_equal(f(value), dtype(value), strict=True)


@pytest.mark.parametrize(
    ("steps", "error", "message"),
    [
        ([{"free": 2}, {"copy": 2, "to": 1}], ProgramError, r"steps\[2\] uses buffer 2"),
        ([{"move": [[3, 2]]}, {"copy": 2, "to": 1}], ProgramError, r"steps\[2\] uses buffer 2"),
        ([allocate(1, 1)], ProgramError, r"result 0 of 'f' has shape \(100,\), but only 256 bytes"),
        ([allocate(1, 1 << 31)], ArgumentValueError, "32-bit index type"),
        ([allocate(1, ["mod", 1, 0])], ArgumentValueError, "divided by zero"),
        (
            [allocate(1), dispatch("fill", [1], 1 << 32) | {"place": "m.mlir:3:4"}],
            ArgumentValueError,
            r"f: m\.mlir:3:4: a size of 4294967296",
        ),
        (
            [
                allocate(1),
                {"set": [[0, 2]]},
                {"loop": [{"set": [[0, ["mul", V0, V0]]]}], "while": 1},
            ],
            ArgumentValueError,
            "32-bit index type",
        ),
    ],
)
def test_refuses_steps_as_they_run(device, steps, error, message):
    f = load(device, [allocate(2), *steps], temporaries=2, variables=1)
    with pytest.raises(error, match=message):
        f(np.zeros(100, np.int32))


def nested(depth):
    return [{"if": 1, "then": nested(depth - 1)}] if depth else []


@pytest.mark.parametrize(
    ("steps", "fields", "message"),
    [
        ([{"copy": 2, "to": 3}], {}, r"steps\[1\].copy uses buffer 2, which is not allocated"),
        ([dispatch("fill", [4], 0)], {}, r"buffers\[0\] must be at least 0 and less than 4"),
        ([allocate(0)], {}, "must be a result or a temporary"),
        ([allocate(1)], {}, "just one top-level step"),
        ([{"if": 1, "then": [allocate(2)]}], {"results": [RESULT] * 2}, "just one top-level step"),
        ([], {"results": [RESULT] * 2}, "never allocate result 1"),
        ([{"free": 1}], {}, "must be a temporary"),
        ([allocate(2), {"move": [[2, 2], [3, 2]]}], {}, "from a temporary twice"),
        ([{"set": [[0, V0]]}], {}, "variable 0, which no earlier step sets"),
        ([{"set": [[0, 1], [0, 2]]}], {}, "sets a variable twice"),
        ([{"set": [[1, 0]]}], {}, "less than 1"),
        ([{"read": 0, "type": "f32", "into": 0}], {}, "must be an integer type"),
        ([dispatch("fill", [1], 0), dispatch("fill", [1])], {}, "differs from an earlier dispatch"),
        ([{"copy": 1, "to": 0}], {}, "must be a result or a temporary"),
        ([dispatch("fill", [1], 0) | {"grid": [1, 1]}], {}, "grid must have three items"),
        ([{"jump": 0}], {}, "exactly one of"),
        (nested(100), {}, "nested too deeply"),
        ([], {"kind": "gpu"}, 'cannot have "steps"'),
        ([], {"results": [{"type": "i8", "shape": [N], "updates": 0}]}, "one element width"),
        (
            [],
            {"weights": [{"name": "w", "type": "i8", "shape": [size]} for size in (1, 2)]},
            "weight 'w' a second type",
        ),
    ],
)
def test_refuses_invalid_steps(steps, fields, message):
    described = kernel([allocate(1), *steps], temporaries=2, variables=1) | fields
    with pytest.raises(ProgramError, match=message):
        Program(binary_of(described))


def test_steps_need_version_2():
    spirv = binary_of(kernel([allocate(1)]))
    with pytest.raises(ProgramError, match="need format version 2"):
        Program(spirv.replace(b'"mlir_spirv_ext": 2', b'"mlir_spirv_ext": 1'))


def test_any_value_anywhere_in_the_steps_loads_or_raises():
    body = [{"move": [[4, 4]]}, dispatch("fill", [4], V0) | {"parameters": [V0], "place": "p"}]
    steps = [
        {"copy": 0, "to": 4},
        {"read": 4, "type": "i32", "into": 0},
        {"if": V0, "then": [check(N, "<=", 3)], "else": counted_loop(2, body)},
        {"free": 4},
        allocate(1),
    ]
    whole = kernel(
        steps,
        results=[RESULT | {"updates": 0}],
        weights=[{"name": "w", "type": "i32", "shape": [5]}],
        assertions=["a"],
        entry_points=[{"name": "fill", "workgroup_size": [1, 1, 1], "workgroup_memory": 0}],
        temporaries=1,
        variables=1,
    )
    Program(binary_of(whole))
    values = [None, True, -1, 1, 1 << 70, "", [], [[]], {}]
    paths, accepted = list(paths_in(whole)), 0
    for *parents, key in paths:
        for value in values:
            node = damaged = copy.deepcopy(whole)
            for parent in parents:
                node = node[parent]
            node[key] = value
            with contextlib.suppress(Error):
                accepted += bool(Program(binary_of(damaged)).kernels)
    assert 0 < accepted < len(paths) * len(values) // 4
