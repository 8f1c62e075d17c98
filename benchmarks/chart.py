"""Draws the results of the device benchmarks as one figure."""

import json
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .job_table import JOBS
from .timing import Result

_PEERS = ("Triton", "PyTorch", "CUDA copy", "cuBLAS")
_PEER_COLOR, _OUR_COLOR = "#a8adb3", "#1f6fc4"
_STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "DejaVu Sans"],
    "font.size": 9,
    "svg.fonttype": "none",
    # With no date either, the same results give the same file.
    "svg.hashsalt": "chart",
}


def _draw_bars(axes: Axes, title: str, bars: list[tuple[str, float]], number_format: str) -> None:
    names, values = zip(*bars, strict=True)
    colors = [_PEER_COLOR if name.startswith(_PEERS) else _OUR_COLOR for name in names]
    drawn = axes.barh(range(len(bars)), values, height=0.7, color=colors, tick_label=names)
    axes.bar_label(drawn, fmt=number_format, padding=3)
    axes.set_title(title, loc="left", fontsize=10, fontweight="bold")
    axes.set(xticks=[], xlim=(0, 1.25 * max(values)), ylim=(len(bars) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _draw_speeds(axes: Axes, title: str, tables: list[list[Result]]) -> None:
    """The first row of each table is the peer."""
    bars = [(row.name, row.rate / table[0].rate) for table in tables for row in table[1:]]
    _draw_bars(axes, title, bars, "{:.2f}")


def draw(json_path: Path, image_path: Path) -> None:
    """Draw what `--json` wrote, in the format that the suffix of `image_path` names."""
    tables = {
        title: [Result(**row) for row in rows]
        for title, rows in json.loads(json_path.read_text()).items()
    }
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(12, 8.6), layout="constrained", facecolor="white")
        panels = figure.subplot_mosaic(
            [
                ["Work", "Work", "Models", "Models"],
                ["Encode", "Decode", "Block scales", "Jobs"],
                ["Encode", "Decode", "Matrix x vector", "Jobs"],
                ["Plain", "Plain", "Units", "Units"],
            ],
            height_ratios=(9, 8, 5, 6),
            gridspec_kw={"wspace": 0.06, "hspace": 0.06},
        )
        for title in ("Encode", "Decode", "Block scales"):
            rates = [(result.name, result.bandwidth / 1e9) for result in tables[title]]
            _draw_bars(panels[title], f"{title}, GB/s", rates, "{:,.0f}")
        times = [
            (result.name, result.seconds * 1e3)
            for title, results in tables.items()
            if title.startswith("Matrix x vector")
            for result in results
        ]
        _draw_bars(panels["Matrix x vector"], "Matrix × vector, ms", times, "{:#.3g}")
        plain, units = (tables[f"Products {how} matrix units"] for how in ("without", "on"))
        _draw_speeds(panels["Plain"], "Products, over cuBLAS f32", [plain])
        _draw_speeds(panels["Units"], "Matrix units, over cuBLAS f16", [units])
        graphs: dict[str, list[list[Result]]] = {"Work": [], "Jobs": [], "Models": []}
        for title, table in tables.items():
            if "CUDA graph" in table[0].name:
                kind = "Jobs" if table[1].name in JOBS else "Models"
                graphs["Work" if title.startswith("Work") else kind].append(table[:2])
        _draw_speeds(panels["Work"], "Attention and language models, over PyTorch", graphs["Work"])
        _draw_speeds(panels["Jobs"], "Jobs, over CUDA", graphs["Jobs"])
        _draw_speeds(panels["Models"], "Models, over a CUDA graph", graphs["Models"])
        figure.legend(
            handles=[
                Patch(color=_OUR_COLOR, label="mlir-spirv-ext"),
                Patch(color=_PEER_COLOR, label="Peers"),
            ],
            title="Fewer ms is better; elsewhere, more is better",
            loc="outside lower center",
            ncols=2,
            frameon=False,
        )
        figure.savefig(image_path, metadata={"Date": None})
