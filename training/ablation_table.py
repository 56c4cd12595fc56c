"""An ablation's results as Markdown, CSV, LaTeX and JSON."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from ..common.files import write_text
from ..evaluation.tables import as_csv, as_latex, as_markdown

Results = Mapping[str, Sequence[Mapping[str, Any]]]  # variant -> one record for each seed that finished


class _Column(NamedTuple):
    title: str
    digits: int
    varies: bool = True  # from seed to seed


def write_tables(folder: Path, results: Results, caption: str) -> str:
    """Write table.md, table.csv, table.tex and results.json, and return the Markdown."""
    figures = {label: [_figures(record) for record in records] for label, records in results.items()}
    columns = list(dict.fromkeys(column for seeds in figures.values() for seed in seeds for column in seed))
    printed = [["Variant", "Seeds", *(column.title for column in columns)]]
    sheet = [["Variant", "Seeds"]]
    for column in columns:
        sheet[0] += [column.title, f"{column.title} SD"][: 1 + column.varies]
    for label, seeds in figures.items():
        printed.append([label, str(len(seeds))])
        sheet.append([label, str(len(seeds))])
        for column in columns:
            cell = _mean_and_spread([seed[column] for seed in seeds if column in seed], column)
            printed[-1].append(" ± ".join(filter(None, cell)) or "n/a")
            sheet[-1] += cell
    markdown = f"{as_markdown(printed)}\n{caption}\n"
    write_text(folder / "table.md", markdown)
    write_text(folder / "table.csv", as_csv(sheet))
    write_text(folder / "table.tex", f"% {caption}\n{as_latex(printed)}")
    write_text(folder / "results.json", json.dumps({"caption": caption, "variants": results}, indent=1))
    return markdown


def _figures(record: Mapping[str, Any]) -> dict[_Column, float]:
    figures: dict[_Column, float] = {}
    for name, scores in record["scores"].items():
        figures |= {_Column(f"{name} PSNR", 2): scores["psnr"], _Column(f"{name} SSIM", 4): scores["ssim"]}
    figures[_Column("Parameters", 0, varies=False)] = record["parameters"]
    figures[_Column("GMACs", 3, varies=False)] = record["macs"] / 1e9
    figures[_Column("Time (ms)", 2)] = record["milliseconds"]
    return figures | ({_Column("Depth", 1): fmean(record["depths"])} if record["depths"] else {})


def _mean_and_spread(values: list[float], column: _Column) -> list[str]:
    mean = f"{fmean(values):.{column.digits}f}" if values else ""
    spread = f"{stdev(values):.{column.digits}f}" if len(values) > 1 else ""
    return [mean, spread] if column.varies else [mean]
