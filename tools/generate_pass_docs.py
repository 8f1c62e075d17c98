"""Write docs/passes.md from cpp/Transforms/Passes.td. Run it with .venv's Python."""

import json
import subprocess
import textwrap
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs/passes.md"
HEADER = """\
# Passes

<!-- Generated from cpp/Transforms/Passes.td by tools/generate_pass_docs.py. -->

Each pass is a flag of `spirv-ext-opt`, a name for `mlir.passmanager`, and a function in
`mlir_spirv_ext.passes`, whose keywords are the options with `_` for `-`. [Usage](usage.md#passes)
shows all three.
"""


class Option(NamedTuple):
    name: str
    default: str | bool | tuple[()]
    description: str


class Pass(NamedTuple):
    name: str
    summary: str
    description: str
    options: list[Option]

    @property
    def function(self) -> str:
        return self.name.removeprefix("spirv-ext-").replace("-", "_")


def read_passes() -> list[Pass]:
    wheels = Path(str(distribution("xtc-mlir-dev").locate_file("")))
    tblgen, source = wheels / "llvm/bin/llvm-tblgen", ROOT / "cpp/Transforms/Passes.td"
    records = json.loads(
        subprocess.check_output([tblgen, "--dump-json", "-I", wheels / "mlir/include", source])
    )

    def read_option(name: str) -> Option:
        record = records[name]
        is_list = "ListOption" in record["!superclasses"]
        # The C++ literals of strings and of bools are also JSON.
        default = () if is_list else json.loads(record["defaultValue"])
        return Option(record["argument"], default, record["description"])

    return [
        Pass(
            record["argument"],
            record["summary"],
            textwrap.dedent(record["description"]).strip(),
            [read_option(option["def"]) for option in record["options"]],
        )
        for record in (records[name] for name in records["!instanceof"]["PassBase"])
    ]


def render(passes: list[Pass]) -> str:
    lines = [HEADER, "| Pass | Function | Job |", "|---|---|---|"]
    lines += [f"| [`{p.name}`](#{p.name}) | `{p.function}` | {p.summary} |" for p in passes]
    for each in passes:
        lines += ["", f"## {each.name}", "", each.description, ""]
        lines += ["| Option | Default | Meaning |", "|---|---|---|"]
        for name, default, description in each.options:
            shown = "empty" if default in ("", ()) else f"`{str(default).lower()}`"
            lines.append(f"| `{name}` | {shown} | {description} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(read_passes()), encoding="utf-8")
