"""Results as a table and as a plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..common.errors import require
from ..common.files import atomic_path
from .cases import RIVALS

HEADER = ("case", "contender", "ms", "over lowlight", "peak MB", "share of floor", "difference")


def title(result: dict[str, Any]) -> str:
    mode = {"backward": "forward+backward", "perceptual": "step+perceptual"}.get(result["mode"], result["mode"])
    return " ".join([result["case"], mode, "x".join(map(str, result["shape"])), *result["settings"]])


def rows(result: dict[str, Any]) -> list[list[str]]:
    table, floor = [], result.get("floor")
    for name, row in result["contenders"].items():
        if "error" in row:
            table.append(["", name, "failed", "", "", "", ""])
            continue
        figures = [(row["ms"], "{:.3f}"), (row.get("ratio"), "{:.2f}x"), (row["peak_mb"], "{:.0f}")]
        figures += [(floor and floor["ms"] / row["ms"], "{:.0%}"), (row.get("difference"), "{:.0e}")]
        table.append(["", name, *("" if value is None else style.format(value) for value, style in figures)])
    if floor:
        table.append(["", f"{floor['kind']} floor", f"{floor['ms']:.3f}", "", "", "", ""])
    table[0][0] = title(result)
    return table


def plot(results: Sequence[dict[str, Any]], machine: str, path: Path) -> None:
    """Each rival's time over ours. A mark left of 1 is a case that we lose."""
    figure = require("matplotlib.figure", "bench").Figure((9, 1.4 + 0.28 * len(results)), layout="constrained")
    axes = figure.subplots()
    for rival, marker in zip(RIVALS, "osD^", strict=True):
        ratios = {line: result["contenders"].get(rival, {}).get("ratio") for line, result in enumerate(results)}
        if points := [(ratio, line) for line, ratio in ratios.items() if ratio]:
            axes.scatter(*zip(*points, strict=True), marker=marker, label=rival, zorder=2)
    axes.axvline(1, color="black", linewidth=1, label="lowlight")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(results)), [title(result) for result in results])
    axes.set(xlabel="time over lowlight's", title=machine, ylim=(len(results) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=5, frameon=False)
    with atomic_path(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=120)
