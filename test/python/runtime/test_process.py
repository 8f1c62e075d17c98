"""What the runtime does to a whole process: its libraries, its memory and its exit."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import mlir_spirv_ext

SOURCE = """
func.func @double(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = arith.addf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
"""
PRELUDE = """
import os, sys, numpy as np
from mlir_spirv_runtime import Device, DeviceError, Program

def open_double(api):
    device = Device.open(api)
    return device, device.load(Program.load(f"{api}.spv"))["double"]

def mebibytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmRSS")) / 1024

ONES = np.ones(8, np.float32)
"""
APIS = ["vulkan", "opencl"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Run a script in a new process, which must end in silence."""
    folder = tmp_path_factory.mktemp("programs")
    mlir_spirv_ext.compile(SOURCE).save(folder / "vulkan.spv")
    mlir_spirv_ext.compile(SOURCE, target="opencl").save(folder / "opencl.spv")

    def run(script, **environment):
        process = subprocess.run(
            [sys.executable, "-c", PRELUDE + script],
            cwd=folder,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert (process.returncode, process.stderr) == (0, "")

    return run


@pytest.mark.parametrize(
    "order", ["mlir vulkan opencl", "opencl vulkan mlir", "vulkan mlir opencl"]
)
def test_three_llvms_share_a_process(run, order, tmp_path):
    script = f"""
kernels = []
for step in {order.split()}:
    if step == "mlir":
        import mlir.ir
    else:
        kernels.append(open_double(step)[1])
import mlir_spirv_ext
assert mlir_spirv_ext.compile({SOURCE!r}).spirv == Program.load("vulkan.spv").spirv
assert [double(ONES).sum() for double in kernels] == [16, 16]
"""
    # With no cache to read, each driver must run its own LLVM.
    run(script, MESA_SHADER_CACHE_DISABLE="true", POCL_CACHE_DIR=str(tmp_path))


@pytest.mark.parametrize(("api", "package"), [("vulkan", "vulkan"), ("opencl", "pyopencl")])
def test_no_driver(run, tmp_path, api, package):
    script = f"""
def error():
    try:
        Device.open({api!r})
    except DeviceError as error:
        return str(error)
sys.modules[{package!r}] = None
assert "cannot load {api}, which needs the `{package}` package" in error()
del sys.modules[{package!r}]
assert Device.names({api!r}) == []
assert "found no {api} device" in error()
"""
    run(script, VK_DRIVER_FILES=str(tmp_path / "none.json"), OCL_ICD_VENDORS=str(tmp_path))


def test_pocl_names_a_cache_that_it_cannot_write(run):
    script = """
try:
    Device.open("opencl")
except DeviceError as error:
    sys.exit("cannot write its cache folder /proc/none" not in str(error))
sys.exit("it opened")
"""
    run(script, POCL_CACHE_DIR="/proc/none")


@pytest.mark.parametrize(
    ("steps", "manifest", "switch", "acts"),
    [
        ("Device.names()", "lvp_icd.json", "", False),
        ("Device.names(); import mlir.ir", "lvp_icd.json", "", True),
        ("import mlir.ir; Device.names()", "lvp_icd.json", "", True),
        ("import mlir.ir; Device.names()", "nvidia_icd.json", "", False),
        ("import mlir.ir; Device.names()", "lvp_icd.json", "0", False),
    ],
)
def test_llvm_is_isolated_only_before_a_second_one(run, tmp_path, steps, manifest, switch, acts):
    # Where isolation must stay off, a real driver would abort.
    is_real = acts or "mlir" not in steps
    content = Path(os.environ["VK_DRIVER_FILES"]).read_text() if is_real else "{}"
    (tmp_path / manifest).write_text(content)
    script = f"""
{steps}
from mlir_spirv_runtime._drivers import llvm_isolation
assert bool(llvm_isolation._isolated) == {acts}
"""
    run(script, VK_DRIVER_FILES=str(tmp_path / manifest), MLIR_SPIRV_ISOLATE_LLVM=switch)


def test_a_portability_driver_is_found(run, tmp_path):
    """lavapipe stands in for MoltenVK, which the loader knows by this flag."""
    manifest = json.loads(Path(os.environ["VK_DRIVER_FILES"]).read_text())
    manifest["ICD"]["is_portability_driver"] = True
    (tmp_path / "icd.json").write_text(json.dumps(manifest))
    script = 'assert open_double("vulkan")[1](ONES).sum() == 16'
    run(script, VK_DRIVER_FILES=str(tmp_path / "icd.json"))


# It counts the bytes that malloc has handed out. Resident memory would also count those that it
# keeps for later, which depend on how the driver's threads were scheduled.
LEAK_METER = '''
import ctypes, itertools, statistics
class Heap(ctypes.Structure):
    _fields_ = [("fields", ctypes.c_size_t * 10)]
libc = ctypes.CDLL(None)
libc.mallinfo2.restype = Heap
MAPPED, IN_USE = 4, 7

def heap_floor(launch, count):
    """Caches fill and are emptied about every 1,000 launches, so only the low points compare."""
    samples = []
    for step in range(count):
        launch(step)
        if step % 16 == 0:
            heap = libc.mallinfo2().fields
            samples.append(heap[MAPPED] + heap[IN_USE])
    return min(samples)

def bytes_lost_by(launch, count=1200):
    # A leak raises every floor. A pool that grows once does not move the median.
    floors = [heap_floor(launch, count) for _ in range(4)]
    return statistics.median(b - a for a, b in itertools.pairwise(floors)) / count
'''


@pytest.mark.parametrize("api", APIS)
def test_launches_leak_nothing(run, api):
    script = f"""
device, double = open_double({api!r})
x = device.to_device(ONES)
def launch(step):
    # Now and then a new shape, to turn over every cache.
    double(x if step % 4 else np.ones(step // 4 % 100, np.float32))
def leaky_launch(step):
    launch(step)
    libc.malloc(100)
for step in range(6000):
    launch(step)
lost = bytes_lost_by(launch)
assert lost < 50, lost
lost = bytes_lost_by(leaky_launch)
assert lost > 50, lost
"""
    run(LEAK_METER + script, PYTHONMALLOC="malloc")


@pytest.mark.parametrize("api", APIS)
def test_memory_is_released_promptly(run, api):
    run(f"""
import gc
gc.disable()
device, double = open_double({api!r})
double(ONES)
host = np.ones(25 << 20, np.float32)
x = device.to_device(host)
y = double(x)
y.numpy()
before = mebibytes()
x.close()
assert before - mebibytes() > 90
del y
assert before - mebibytes() > 190
x = device.to_device(host)
device.close()
assert before - mebibytes() > 190
""")


@pytest.mark.parametrize("api", APIS)
def test_exit_with_everything_alive(run, api):
    run(f"""
import threading
device, double = open_double({api!r})
cycle = [double(device.to_device(ONES))]
cycle.append(cycle)
started = threading.Event()
def launch_forever():
    try:
        while True:
            double(cycle[0])
            started.set()
    except DeviceError:
        pass
threading.Thread(target=launch_forever, daemon=True).start()
started.wait()
""")


def test_forked_child_raises_instead_of_hanging(run):
    run(
        """
device, double = open_double("vulkan")
double(ONES)
if os.fork() == 0:
    try:
        double(ONES)
    except DeviceError as error:
        raise SystemExit(0 if "fork" in str(error) else 1)
    raise SystemExit(1)
assert os.wait()[1] == 0
assert double(ONES).sum() == 16
""",
        PYTHONWARNINGS="ignore::DeprecationWarning",
    )


LOOP_IN_A_SWITCH = """gpu.module @m {
  gpu.func @f(%out: memref<12xi16>, %a: i16, %b: i16) kernel
      attributes {known_block_size = array<i32: 12, 1, 1>} {
    %thread = gpu.global_id x
    %zero = arith.constant 0 : i16
    %one = arith.constant 1 : i16
    %three = arith.constant 3 : i16
    %arm = arith.andi %a, %three : i16
    %result = scf.execute_region -> i16 {
      cf.switch %arm : i16, [default: ^join(%a : i16), 0: ^join(%b : i16), 1: ^start]
    ^start:
      %trips = arith.andi %b, %three : i16
      cf.br ^test(%zero, %b : i16, i16)
    ^test(%trip: i16, %last: i16):
      %more = arith.cmpi slt, %trip, %trips : i16
      %next = arith.addi %trip, %one : i16
      cf.cond_br %more, ^test(%next, %a : i16, i16), ^join(%last : i16)
    ^join(%value: i16):
      scf.yield %value : i16
    }
    memref.store %result, %out[%thread] : memref<12xi16>
    gpu.return
  }
}"""


def test_pocl_compiles_a_loop_in_a_switch(run, tmp_path):
    mlir_spirv_ext.compile(LOOP_IN_A_SWITCH, target="opencl").save(tmp_path / "loop.spv")
    script = """
device = Device.open("opencl")
out = device.to_device(np.zeros(12, np.int16))
device.load(Program.load(os.environ["PROGRAM"]))["f"](out, 5, 6, grid=1)
assert out.numpy().tolist() == [5] * 12
"""
    run(script, PROGRAM=str(tmp_path / "loop.spv"), POCL_KERNEL_CACHE="0")
