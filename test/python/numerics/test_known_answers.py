"""Runs the kernels of known_answers.mlir, whose header explains their comments, on every preset."""

import re
from pathlib import Path

import numpy as np
import pytest

from conformance.formats import FORMATS
from conformance.oracle import dtype_of
from conformance.sweeps import TARGETS

_, *SOURCES = Path(__file__).with_name("known_answers.mlir").read_text().split("// -----\n")
CASES = {re.search(r"@(\w+)", source)[1]: source for source in SOURCES}


def fields(source, key):
    return [line.split() for line in re.findall(rf"^// {key}: (.*)$", source, re.MULTILINE)]


def array(words, type):
    parsed = np.array(words).astype(np.float32 if type in FORMATS else np.int64)
    converted = parsed.astype(dtype_of(type))
    np.testing.assert_array_equal(converted.astype(parsed.dtype), parsed, f"not values of {type}")
    return converted


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_case(build, name, target):
    source = CASES[name]
    *types, result_type = re.findall(r"tensor<\d+x(\w+)>", re.search(r"@[^{]*", source)[0])
    arguments = [array(*pair) for pair in zip(fields(source, "given"), types, strict=True)]
    expected = array(*fields(source, "gives"), result_type)
    options = dict(word.split("=") for words in fields(source, "options") for word in words)

    got = build(source, target, **options)[name](*arguments)

    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if within := fields(source, "within"):
        np.testing.assert_array_max_ulp(got, expected, int(within[0][0]))
    elif target == "vulkan1.1" and "// f32 specials" in source:
        finite = np.isfinite([expected, *arguments]).all(axis=0)
        assert finite.any()
        np.testing.assert_array_equal(got[finite], expected[finite])
    else:
        # As text, -0 differs from 0 and all NaNs are alike.
        assert [str(float(x)) for x in got] == [str(float(x)) for x in expected]
