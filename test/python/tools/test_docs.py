"""The documentation's examples run, its links lead somewhere, and its generated page is current."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from support.drivers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def python_blocks(page):
    """Each block, padded so that a traceback gives the lines of the page."""
    text = page.read_text(encoding="utf-8")
    for block in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        yield "\n" * text.count("\n", 0, block.start(1)) + block[1]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(python_blocks(page))], ids=lambda page: page.name
)
def test_the_examples_run(page, tmp_path, monkeypatch):
    # They may read examples/, as from the root of a checkout, and write files.
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for block in python_blocks(page):
        exec(compile(block, page, "exec"), namespace)  # noqa: S102


def test_the_lit_suite_of_the_manual_passes_and_can_fail(tmp_path):
    page = (ROOT / "docs/pipelines.md").read_text(encoding="utf-8")
    config, test = re.findall(r"^```(?:py|mlir)\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    (tmp_path / "lit.cfg.py").write_text(config)
    (tmp_path / "product.mlir").write_text(test)
    (tmp_path / "wrong.mlir").write_text(test.replace("4.0]]", "5.0]]"))
    command = [Path(sys.executable).with_name("lit"), "-v", "-j1", tmp_path]
    report = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    assert "PASS: my-compiler :: product.mlir" in report, report
    assert "FAIL: my-compiler :: wrong.mlir" in report, report


def test_links_lead_to_files():
    broken = [
        f"{page.name}: {link}"
        for page in PAGES
        for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text(encoding="utf-8"))
        if not (page.parent / link).exists()
    ]
    assert not broken


def test_the_generated_files_are_current():
    tool = runpy.run_path(str(ROOT / "tools/generate_passes.py"))
    for path, current in tool["render_files"]().items():
        assert path.read_text(encoding="utf-8") == current, "run tools/generate_passes.py"
