"""The compiler runs in a child process, and leaves its host alone."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import mlir_spirv_ext as spirv_ext

PRELUDE = """
import os, pathlib, resource, signal, sys, threading, time, traceback
import mlir_spirv_ext as spirv_ext
SOURCE = "func.func @f(%x: f32) -> f32 { return %x : f32 }"

def children():
    tasks = pathlib.Path("/proc/self/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]

def once_compiling(action):
    def watch():
        while not children():
            time.sleep(0.01)
        action(children()[0])
    threading.Thread(target=watch, daemon=True).start()

# Opened for both, a named pipe never ends, so the compiler waits for as long as a test needs.
os.mkfifo("endless")
keeper, ENDLESS = os.open("endless", os.O_RDWR), pathlib.Path("endless")

def refusal(source):
    try:
        spirv_ext.compile(source)
    except spirv_ext.CompileError as error:
        return str(error)
"""
SCRIPTS = {
    "closed descriptors": """
for descriptor in range(3):
    os.close(descriptor)
assert "f" in spirv_ext.compile(SOURCE).kernels and "oops" in refusal("oops")
""",
    "ignored SIGCHLD": """
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
assert "f" in spirv_ext.compile(SOURCE).kernels and "oops" in refusal("oops")
""",
    "no stack left": """
assert "nested too deeply" in refusal("#m = affine_map<(d) -> (" + "-" * 3_000_000 + "d)>")
""",
    "no memory left": """
source = "module attributes {a.b = [" + "1," * 30_000_000 + "1]} {}"
resource.setrlimit(resource.RLIMIT_DATA, (150 << 20, 150 << 20))
assert "ran out of memory" in refusal(source)
""",
    "killed": """
once_compiling(lambda child: os.kill(child, signal.SIGKILL))
assert "endless: error: the compiler was killed" in refusal(ENDLESS)
""",
    "ctrl-c": """
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(child):
    main = threading.main_thread().ident
    while "waitpid" not in traceback.extract_stack(sys._current_frames()[main])[-1].line:
        time.sleep(0.01)
    while pathlib.Path(f"/proc/{os.getpid()}/stat").read_text().split()[2] != "S":
        time.sleep(0.01)
    time.sleep(0.1)
    signal.pthread_kill(main, signal.SIGINT)
once_compiling(interrupt)
try:
    spirv_ext.compile(ENDLESS)
except KeyboardInterrupt:
    assert not children()
""",
    "fork meanwhile": """
threading.Thread(target=refusal, args=[ENDLESS], daemon=True).start()
while not children():
    time.sleep(0.01)
if (worker := os.fork()) == 0:
    os._exit("f" not in spirv_ext.compile(SOURCE).kernels)
assert os.waitpid(worker, 0)[1] == 0
""",
    "other threads run meanwhile": """
def feed(child):
    os.write(keeper, SOURCE.encode())
    os.close(keeper)
once_compiling(feed)
assert "f" in spirv_ext.compile(ENDLESS).kernels
""",
    "handlers stay": """
def caught():
    return [line for line in open("/proc/self/status") if line.startswith("SigCgt")]
# The first thread brings a handler of the C library's.
threading.Thread(target=threading.Event().wait, daemon=True).start()
before = caught()
threading.Thread(target=refusal, args=[ENDLESS], daemon=True).start()
while not children():
    time.sleep(0.01)
assert caught() == before
""",
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_the_host_survives(script, tmp_path):
    subprocess.run([sys.executable, "-c", PRELUDE + script], cwd=tmp_path, timeout=120, check=True)


def is_alive(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().split()[2] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_no_child_outlives_its_parent(tmp_path):
    script = PRELUDE + "once_compiling(lambda child: print(child, flush=True)); refusal(ENDLESS)"
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=-1) as host:
        child = int(host.stdout.readline())
        # Or the child would end by itself, with the last writer of its input.
        with open(tmp_path / "endless", "wb"):
            host.send_signal(signal.SIGKILL)
            deadline = time.monotonic() + 60
            while is_alive(child) and time.monotonic() < deadline:
                time.sleep(0.01)
            assert not is_alive(child)


def test_any_upstream_dialect_may_stand_beside_the_kernels():
    source = """
    func.func @f(%x: f32) -> f32 { return %x : f32 }
    llvm.func @host() { llvm.return }
    ml_program.global private @seed(dense<0> : tensor<i64>) : tensor<i64>
    module attributes {transform.with_named_sequence} {
      transform.named_sequence @match(%root: !transform.any_op {transform.readonly}) {
        %found = transform.structured.match ops{["a.b"]} in %root
            : (!transform.any_op) -> !transform.any_op
        transform.yield
      }
    }
    gpu.module @m [#nvvm.target] {
      gpu.func @k() kernel attributes {known_block_size = array<i32: 1, 1, 1>} { gpu.return }
    }"""
    assert set(spirv_ext.compile(source).kernels) == {"f", "k"}
