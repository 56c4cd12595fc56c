"""Results as a table for the terminal, as Markdown and as a plot."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..common.errors import require
from ..common.files import atomic_path
from ..evaluation.tables import as_markdown
from .cases import OPENVINO_DEFAULT, RIVALS

HEADER = ("case", "contender", "ms", "over lowlight", "peak MB", "share of floor", "difference")
_MODES = {"backward": "forward+backward", "perceptual": "step+perceptual"}
_COLUMNS = {"triton": "Triton", "cuda": "CUDA", "eager": "Eager", "compile": "torch.compile"}
_COLUMNS |= {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", OPENVINO_DEFAULT: "OpenVINO's default"}


def heading(machine: dict[str, Any]) -> str:
    return f"{machine['device']}, {machine['threads']} threads, torch {machine['versions']['torch']}"


def allocator_note(machine: dict[str, Any]) -> str:
    if (rivals := machine["allocator"]["rivals"]) == "default":
        return "All contenders have the default allocator."
    return f"lowlight has the default allocator. Rivals have one that keeps freed memory: {rivals}"


def title(result: dict[str, Any]) -> str:
    mode = _MODES.get(result["mode"], result["mode"])
    return " ".join([result["case"], mode, _shape(result), *result["settings"]])


def _shape(result: dict[str, Any]) -> str:
    return "x".join(map(str, result["shape"]))


def _label(name: str, row: dict[str, Any]) -> str:
    return f"{name} ({row['precision']})" if "precision" in row else name


def rows(result: dict[str, Any]) -> list[list[str]]:
    table, floor = [], result.get("floor")
    for name, row in result["contenders"].items():
        if "error" in row:
            table.append(["", _label(name, row), "failed", "", "", "", ""])
            continue
        figures = [(row["ms"], "{:.3f}"), (row.get("ratio"), "{:.2f}x"), (row["peak_mb"], "{:.0f}")]
        figures += [(floor and floor["ms"] / row["ms"], "{:.0%}"), (row.get("difference"), "{:.0e}")]
        cells = ["" if value is None else style.format(value) for value, style in figures]
        table.append(["", _label(name, row), *cells])
    if floor:
        table.append(["", f"{floor['kind']} floor", f"{floor['ms']:.3f}", "", "", "", ""])
    table[0][0] = title(result)
    return table


def markdown(document: dict[str, Any]) -> str:
    """A table for each suite of a JSON report, with a row for each case. A ratio is the rival's time over ours."""
    results, machine = document["results"], document["machine"]
    suites = dict.fromkeys(result["suite"] for result in results)
    tables = [_markdown_table([result for result in results if result["suite"] == suite]) for suite in suites]
    return "\n".join([*tables, f"{heading(machine)}. {allocator_note(machine)}"])


def _markdown_table(results: Sequence[dict[str, Any]]) -> str:
    by_case = [_markdown_cells(result) for result in results]
    columns = list(dict.fromkeys(column for cells in by_case for column in cells))
    columns.sort(key=lambda column: column == "Share of floor")
    entries = [entry for result in results for entry in result["contenders"].items()]
    differences = sorted((row["difference"], _label(name, row)) for name, row in entries if "difference" in row)
    largest = ", ".join(f"{name} {value:.0e}" for name, value in {name: value for value, name in differences}.items())
    table = [columns, *([cells.get(column, "") for column in columns] for cells in by_case)]
    return as_markdown(table, largest and f"Largest difference from our output: {largest}.")


def _markdown_cells(result: dict[str, Any]) -> dict[str, str]:
    mode = [] if result["suite"] == "inference" else [_MODES.get(result["mode"], result["mode"])]
    ours = result["contenders"]["lowlight"].get("ms")
    cells = {"Case": " ".join([result["case"], *mode, *result["settings"]]), "Shape": _shape(result)}
    if (precision := result["contenders"]["lowlight"].get("precision")) and precision not in result["settings"]:
        cells["Case"] += f" (ours in {precision})"
    cells["Ours, ms"] = f"{ours:.{0 if ours >= 100 else 1 if ours >= 10 else 2}f}" if ours else "failed"
    for name, row in result["contenders"].items():
        if name != "lowlight":
            ratio = f"{row['ratio']:.2f}x" if "ratio" in row else ""
            cells[_label(_COLUMNS[name], row)] = "failed" if "error" in row else ratio
    if "floor" in result:
        cells["Share of floor"] = f"{result['floor']['ms'] / ours:.0%}"
    return cells


def plot(results: Sequence[dict[str, Any]], machine: str, path: Path) -> None:
    """Each rival's time over ours. A mark left of 1 is a case that we lose."""
    figure = require("matplotlib.figure", "bench").Figure((9, 1.4 + 0.28 * len(results)), layout="constrained")
    axes = figure.subplots()
    for rival, marker in zip((*RIVALS, OPENVINO_DEFAULT), "osD^v", strict=True):
        ratios = {line: result["contenders"].get(rival, {}).get("ratio") for line, result in enumerate(results)}
        if points := [(ratio, line) for line, ratio in ratios.items() if ratio]:
            axes.scatter(*zip(*points, strict=True), marker=marker, label=rival, zorder=2)
    axes.axvline(1, color="black", linewidth=1, label="lowlight")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(results)), [title(result) for result in results])
    axes.set(xlabel="time over lowlight's", title=machine, ylim=(len(results) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=6, frameon=False)
    with atomic_path(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=120)
