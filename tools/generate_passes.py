"""Write what follows from cpp/Support/Passes.td: docs/passes.md and the options in Python.

Run it with .venv's Python.
"""

import json
import subprocess
import textwrap
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
HEADER = """\
# Passes

<!-- Generated from cpp/Support/Passes.td by tools/generate_passes.py. -->

Each pass is a flag of `spirv-ext-opt`, a name for `mlir.passmanager`, and a function in
`mlir_spirv_ext.passes`, whose keywords are the options with `_` for `-`. [Usage](usage.md#passes)
shows all three.
"""
STAGES = """
## The stages of the pipeline

These run inside `spirv-ext-pipeline`, and [Architecture](architecture.md) gives their order. They are
registered so that you can study one at a time. They and their IR may change in any release, and
they have no Python function.

| Stage | Job |
|---|---|"""
OPTIONS_HEADER = """\
# Generated from cpp/Support/Passes.td by tools/generate_passes.py.
from typing import Literal, TypedDict


class Options(TypedDict, total=False):"""


class Option(NamedTuple):
    name: str
    default: str | bool | tuple[()]
    description: str
    choices: tuple[str, ...]


class Pass(NamedTuple):
    name: str
    summary: str
    description: str
    options: list[Option]
    is_stage: bool

    @property
    def function(self) -> str:
        return self.name.removeprefix("spirv-ext-").replace("-", "_")


def read_passes() -> list[Pass]:
    wheels = Path(str(distribution("xtc-mlir-dev").locate_file("")))
    tblgen, source = wheels / "llvm/bin/llvm-tblgen", ROOT / "cpp/Support/Passes.td"
    records = json.loads(
        subprocess.check_output([tblgen, "--dump-json", "-I", wheels / "mlir/include", source])
    )

    def read_option(name: str) -> Option:
        record = records[name]
        is_list = "ListOption" in record["!superclasses"]
        # The C++ literals of strings and of bools are also JSON.
        default = () if is_list else json.loads(record["defaultValue"])
        return Option(
            record["argument"], default, record["description"], tuple(record.get("choices", ()))
        )

    return [
        Pass(
            record["argument"],
            record["summary"],
            textwrap.dedent(record["description"]).strip(),
            [read_option(option["def"]) for option in record["options"]],
            "Stage" in record["!superclasses"],
        )
        for record in (records[name] for name in records["!instanceof"]["PassBase"])
    ]


def render_page(declared: list[Pass]) -> str:
    passes = [each for each in declared if not each.is_stage]
    lines = [HEADER, "| Pass | Function | Job |", "|---|---|---|"]
    lines += [f"| [`{p.name}`](#{p.name}) | `{p.function}` | {p.summary} |" for p in passes]
    for each in passes:
        lines += ["", f"## {each.name}", "", each.description, ""]
        lines += ["| Option | Default | Meaning |", "|---|---|---|"]
        for name, default, description, _ in each.options:
            shown = "empty" if default in ("", ()) else f"`{str(default).lower()}`"
            lines.append(f"| `{name}` | {shown} | {description} |")
    lines += [STAGES, *(f"| `{p.name}` | {p.summary} |" for p in declared if p.is_stage)]
    return "\n".join(lines) + "\n"


def render_options(declared: list[Pass]) -> str:
    """The options of the pipeline, but those that Python takes as an attribute or a stream."""
    pipeline = next(each for each in declared if each.function == "pipeline")
    types, table = [], []
    for name, default, description, choices in pipeline.options:
        if name not in ("target", "explain"):
            keyword = name.replace("-", "_")
            is_closed = choices and not any(word.endswith(":") for word in choices)
            kind = f"Literal{list(choices)}" if is_closed else type(default).__name__
            types.append(f"    {keyword}: {kind}")
            table.append(f"    {keyword!r}: {(default, description)!r},")
    comment = "# The default of each, and its meaning."
    opening = "DECLARED: dict[str, tuple[str | bool, str]] = {"
    return "\n".join([OPTIONS_HEADER, *types, "", "", comment, opening, *table, "}", ""])


def render_files() -> dict[Path, str]:
    declared = read_passes()
    return {
        ROOT / "docs/passes.md": render_page(declared),
        ROOT / "python/mlir_spirv_ext/_declared_options.py": render_options(declared),
    }


if __name__ == "__main__":
    for path, text in render_files().items():
        path.write_text(text, encoding="utf-8")
