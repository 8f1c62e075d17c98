"""Build the manylinux wheel and the sdist into dist/, and check that they stand alone.

Run it with .venv's Python after `make setup`; the wheel reuses what that compiled.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "dist"
MAX_WHEEL_BYTES = 40_000_000
# The `mlir` wheels bring these, and a second copy would have a second registry of passes.
LEFT_OUT = ("libMLIR*", "libLLVM*")


def run(*command: str | Path, cwd: Path = ROOT) -> None:
    subprocess.run(command, cwd=cwd, check=True)


def repair(wheel: Path) -> Path:
    """Replace the wheel by one that says which Linux systems it runs on."""
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    exclusions = [f"--exclude={pattern}" for pattern in LEFT_OUT]
    run(sys.executable, "-m", "auditwheel", "repair", *exclusions, "--wheel-dir", DIST, wheel)
    wheel.unlink()
    (repaired,) = DIST.glob("*manylinux*.whl")
    return repaired


def check_wheel(wheel: Path) -> None:
    if wheel.stat().st_size > MAX_WHEEL_BYTES:
        sys.exit(f"the wheel has {wheel.stat().st_size} bytes")
    with zipfile.ZipFile(wheel) as archive:
        for name in archive.namelist():
            contents = archive.read(name)
            for folder in (ROOT, Path(sys.prefix)):
                if bytes(folder) + b"/" in contents:
                    sys.exit(f"{name} in the wheel names {folder}")


def check_sdist(sdist: Path) -> None:
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    needed = [ROOT / "CMakeLists.txt", *ROOT.glob("cpp/**/*.*"), *ROOT.glob("python/**/*.py")]
    needed += ROOT.glob("conformance/*.*")
    if missing := {str(path.relative_to(ROOT)) for path in needed} - held:
        sys.exit(f"the sdist lacks {sorted(missing)}")
    if built := [name for name in held if name.startswith((".tools/", ".venv/", "build/"))]:
        sys.exit(f"the sdist holds built files, such as {built[0]}")


def run_elsewhere(wheel: Path) -> None:
    """Run the demo, each command, a chat and a training step from the wheel, in another folder."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scripts = folder / "venv/bin"
        venv.create(scripts.parent, symlinks=True)
        run(sys.executable, "-m", "pip", "--python", scripts / "python", "install", "-q", wheel)
        for example in ("demo.py", "demo.mlir"):
            shutil.copy(ROOT / "examples" / example, folder)
        with_drivers = ["python", str(ROOT / "tools/with_drivers.py")]
        conformance = str(scripts / "spirv-ext-conformance")
        for program, *arguments in (
            [*with_drivers, str(scripts / "python"), "demo.py"],
            [*with_drivers, conformance, "check", "--only", "f8E5M2-unary", "--jobs", "1"],
            ["spirv-ext-opt", "demo.mlir", "--spirv-ext-fold-casts", "-o", "folded.mlir"],
            ["spirv-ext-compile", "folded.mlir", "-o", "demo.spv"],
            ["spirv-ext-translate", "--deserialize-spirv", "demo.spv", "-o", "spirv.mlir"],
        ):
            run(scripts / program, *arguments, cwd=folder)

        # PyTorch is too large to install again. A plain path brings none of its .pth files along,
        # which lead to this checkout.
        (site,) = folder.glob("venv/lib/python*/site-packages")
        (front_ends,) = ROOT.glob(".tools/frontends/lib/python*/site-packages")
        (site / "front_ends.pth").write_text(str(front_ends))
        shutil.copytree(ROOT / "examples", folder / "examples")
        shutil.copy(ROOT / "tools/run_jobs.py", folder)
        os.environ["GALLIVM_PERF"] = "nopt"  # lavapipe then compiles faster.
        run(scripts / "python", with_drivers[1], scripts / "python", "run_jobs.py", cwd=folder)


def main() -> None:
    shutil.rmtree(DIST, ignore_errors=True)
    # Naming both builds each from this tree, not the wheel from the sdist.
    run(sys.executable, "-m", "build", "--sdist", "--wheel", "--no-isolation")
    (wheel,), (sdist,) = DIST.glob("*.whl"), DIST.glob("*.tar.gz")
    wheel = repair(wheel)
    check_wheel(wheel)
    check_sdist(sdist)
    run_elsewhere(wheel)
    print(f"{wheel.name} and {sdist.name} are good")


if __name__ == "__main__":
    main()
