"""Prints and draws what compare_formats.py measured."""

from collections.abc import Sequence
from pathlib import Path

from .compare_formats import Row

_WORST_LAYERS = 3


def print_table(rows: Sequence[Row], weights: int) -> None:
    print(
        "| Format | MB | Bits a weight | Perplexity | Divergence | Same token, % | Tokens a second |"
    )
    print("|---|---|---|---|---|---|---|")
    for format, size, (perplexity, divergence, agreement, speed), _ in rows:
        print(
            f"| {format} | {size / 1e6:,.1f} | {8 * size / weights:.2f} | {perplexity:.3f} "
            f"| {divergence:.3g} | {100 * agreement:.1f} | {speed:,.0f} |"
        )
    print(
        "\nSize is of the linear weights with their scales. Divergence is Kullback-Leibler's from"
    )
    print("f32, in nats a token. Speed is of reading a window of text on the device.")
    print("\nThe layers whose output changes most, with their RMS error:")
    for format, _, _, errors in rows[1:]:
        worst = sorted(errors, key=errors.__getitem__, reverse=True)[:_WORST_LAYERS]
        print(f"  {format}:", ", ".join(f"{key} {errors[key]:.1%}" for key in worst))


def draw(rows: Sequence[Row], weights: int, title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="bits a weight", ylabel="divergence from f32, nats a token", yscale="log")
    axes.set_title(title, parse_math=False)
    axes.margins(0.15)
    for format, size, scores, _ in rows[1:]:
        label = f"{format}, perplexity {scores.perplexity:.2f}"
        axes.plot(8 * size / weights, scores.divergence, "o", label=label)
    axes.legend(title=f"f32 has perplexity {rows[0].scores.perplexity:.2f}")
    figure.savefig(path)
