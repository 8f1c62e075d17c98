"""A slice of the differential test, and proof that it finds and shrinks faults."""

import os
import signal
from contextlib import closing

import pytest

from conformance.float_ops import FLOAT_OPS
from conformance.integer_ops import INTEGER_OPS
from conformance.oracle import Options
from fuzz.__main__ import main
from fuzz.campaign import TARGETS, Campaign
from fuzz.generator import BATCH, generate
from fuzz.hosts import generate_host
from fuzz.shrink import shrink
from fuzz.worker import Job, Worker


@pytest.fixture(scope="module")
def worker():
    with closing(Worker()) as worker:
        yield worker


def test_random_programs_agree_with_numpy(worker, tmp_path):
    campaign = Campaign(0, worker.perform, tmp_path)
    campaign.check(range(80))
    assert not campaign.faults, "".join(path.read_text() for path in campaign.faults)
    assert campaign.ran.total() == 80
    assert all(campaign.compiled[target] for target in TARGETS)
    assert campaign.compared.total() > campaign.elements.total() / 2


@pytest.mark.parametrize(("target", "count"), [("vulkan1.1", 40), ("opencl", 4)])
def test_random_host_functions_agree_with_numpy(worker, tmp_path, target, count):
    campaign = Campaign(0, worker.perform, tmp_path, targets=[target], host_share=1)
    campaign.check(range(count))
    assert not campaign.faults, "".join(path.read_text() for path in campaign.faults)
    assert campaign.ran[target] == campaign.programs["host"] == count


def test_host_functions_reach_each_kind_of_step():
    text = "".join(generate_host(0, number).mlir for number in range(100))
    wanted = """linalg.matmul memref.copy gpu.memcpy gpu.alloc scf.parallel affine.parallel scf.while
        scf.if arith.select #gpu.block gpu.launch_func threads( shared_outs vector.transfer_write
        memref.transpose memref.expand_shape memref.reinterpret_cast ?x?x"""
    assert [name for name in wanted.split() if name not in text] == []


def test_a_fault_in_a_host_function_shrinks_to_its_step(worker, tmp_path):
    def perform(job):
        return worker.perform(job._replace(source=job.source.replace("arith.subi", "arith.muli")))

    def is_suitable(program):
        return len(program.steps) == 3 and "arith.subi" in program.steps[-1].text

    number = next(n for n in range(1000) if is_suitable(generate_host(0, n)))
    campaign = Campaign(0, perform, tmp_path, targets=["vulkan1.2"], host_share=1)
    campaign.check(range(number, number + 1))
    ((path, fault),) = campaign.faults.items()
    assert fault.kind == "wrong"
    code = path.read_text().partition("module")[2]
    assert code.count("arith.subi") == 1
    assert len(code) < len(generate_host(0, number).mlir) * 0.7


def test_a_seed_and_a_number_decide_a_program():
    assert generate(3, 14).mlir == generate(3, 14).mlir != generate(4, 14).mlir


def test_programs_reach_every_exact_op_and_each_kind_of_statement():
    text = "".join(generate(0, number).mlir for number in range(1200))
    exact = [name for name, rule in FLOAT_OPS.items() if not rule.ulp]
    others = """scf.for scf.while scf.if scf.index_switch cf.cond_br cf.switch func.call gpu.barrier
        vector.shuffle vector.reduction tensor.pad tensor.concat tensor.extract "reduction"
        arith.scaling_extf fastmath<fast> spirv_ext.saturate toward_zero f64 i64 affine.for
        affine.parallel ceildiv memref.view memref.alloc( gpu.subgroup_reduce .twin
        cf.assert tensor.gather tensor.reshape 9223372036854775807 xi2> xui8> complex.sub tosa.add
        tm_tensor.scatter iree_linalg_ext.scan tm_tensor.sort"""
    assert [name for name in (*exact, *INTEGER_OPS, *others.split()) if name not in text] == []


@pytest.mark.parametrize(
    ("kind", "planted"), [("wrong", "arith.subf"), ("refused", "arith.unknown")]
)
def test_a_planted_fault_shrinks_to_its_op(worker, tmp_path, kind, planted):
    def perform(job):
        return worker.perform(job._replace(source=job.source.replace("arith.addf", planted)))

    def is_suitable(program):
        texts = [statement.text for statement in program.body.statements]
        is_plain = "fastmath" not in program.mlir and not program.passes
        return len(texts) > 3 and "arith.addf" in texts[-1] and is_plain

    campaign = Campaign(0, perform, tmp_path)
    # In some programs the planted op reaches no result.
    for number in (n for n in range(1000) if is_suitable(generate(0, n))):
        campaign.check(range(number, number + 1))
        if campaign.faults:
            break
    assert {fault.kind for fault in campaign.faults.values()} == {kind}
    for path in campaign.faults:
        ops = [line for line in path.read_text().splitlines() if line.lstrip().startswith("%v")]
        assert sum("arith.addf" in line for line in ops) == 1
        assert len(ops) < len(generate(0, number).mlir.splitlines()) / 2


def test_a_worker_reports_its_death_and_starts_again(worker):
    job = Job(generate(0, 0).mlir, "vulkan1.2", Options(), [])
    assert worker.perform(job) == []
    os.kill(worker._child[0].pid, signal.SIGKILL)
    assert worker.perform(job).kind == "crash"
    assert worker.perform(job) == []


def test_a_program_that_no_target_suits_leaves_its_batch_checked(worker, tmp_path):
    sources = [generate(6, number).mlir for number in range(BATCH)]
    suited = sum("f64" not in x and "gpu.subgroup_reduce" not in x for x in sources)
    campaign = Campaign(6, worker.perform, tmp_path, runs=0, targets=["vulkan1.1"])
    campaign.check(range(BATCH))
    assert 0 < campaign.compiled["vulkan1.1"] == suited < BATCH


def test_command(tmp_path, capsys):
    assert main(["--seed", "5", "--count", "3", "--runs", "0", "--faults", str(tmp_path)]) == 0
    assert "opencl: 3 compiled and validated, 0 run" in capsys.readouterr().out


def test_shrinking_ends_when_two_results_share_the_fault():
    def has_pair(program):
        return any(len(statement.results) > 1 for statement in program.body.statements)

    program = next(filter(has_pair, (generate(0, number) for number in range(1000))))
    smallest = shrink(program, has_pair)
    assert has_pair(smallest)
    # Any other statement is a constant, which the pair needs.
    assert sum(bool(statement.operands) for statement in smallest.body.statements) == 1
