"""The benchmarks need a GPU for their figures, but their programs and their checks do not."""

import pytest

import mlir_spirv_ext
from benchmarks import jobs
from benchmarks.job_sources import Function
from benchmarks.job_table import JOBS
from benchmarks.report import Settings, compare


@pytest.mark.parametrize("name", JOBS)
def test_a_job_compiles_with_static_and_dynamic_sizes(name):
    job = JOBS[name]
    for dynamic in "", job.dynamic:
        source = job.operation.write(Function(job.sizes, dynamic))
        signature = mlir_spirv_ext.compile(source, "vulkan1.4", **job.options).kernels["main"]
        assert ("?" in str(signature)) == bool(dynamic)


def test_only_a_wrong_result_fails(vulkan, monkeypatch, capsys):
    job = JOBS["column-sums"]
    wrong = job.operation._replace(reference=lambda x: (..., x[1:].sum(0)))
    monkeypatch.setitem(JOBS, "column-sums-wrong", job._replace(operation=wrong))
    tables = jobs.tables(vulkan, Settings(["column-*"], [], False), False, False, shrink=1000)
    assert compare(tables, 0, None) == ["column-sums-wrong: r = 640, c = 640"]
    assert capsys.readouterr().out.count("WRONG") == 1
