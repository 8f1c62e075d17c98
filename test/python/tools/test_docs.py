"""The documentation's examples run, its links lead somewhere, and its generated page is current."""

import re
import runpy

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
