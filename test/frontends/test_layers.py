"""Each layer from torch-mlir or IREE compiles unchanged, and gives its framework's results."""

import zlib

import case
import pytest
from comparison import check_runs

LAYERS = [name for name in case.names() if not name.startswith("model-")]
# Those that are about 64-bit integers, and a fifth of the rest that adding a layer does not shift.
NARROW_LAYERS = [name for name in LAYERS if "-int_" in name or zlib.crc32(name.encode()) % 5 == 0]


@pytest.mark.parametrize("front_end", ["torch", "tosa", "jax"])
@pytest.mark.parametrize("shapes", ["static", "dynamic"])
def test_there_are_exports(front_end, shapes):
    assert any(name.startswith(front_end) and name.endswith(shapes) for name in LAYERS)


@pytest.mark.parametrize("target", ["vulkan1.2", "opencl"])
@pytest.mark.parametrize("name", LAYERS)
def test_layer(build, name, target):
    source, facts = case.read(name)
    check_runs(build(source, target, **facts["options"]), facts)


@pytest.mark.parametrize("name", NARROW_LAYERS)
def test_layer_without_64_bit_types(build, name):
    source, facts = case.read(name)
    check_runs(build(source, "vulkan1.1", demote_f64=True, **facts["options"]), facts)
