"""Runs a test of the runtime on both APIs."""

import pytest


@pytest.fixture(scope="module", params=["vulkan1.2", "opencl"])
def target(request):
    return request.param


@pytest.fixture(scope="module")
def device(run_on, target):
    return run_on(target)
