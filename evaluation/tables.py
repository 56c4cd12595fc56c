"""A table of text as Markdown, CSV or LaTeX. The first row is the header; whatever a cell holds stays text."""

import csv
import io
import re
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]

_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {character: "{" + character + "}" for character in "[]*"}  # after \\, these would be its arguments
)
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def as_markdown(rows: Rows) -> str:
    """With its columns aligned, so that it also reads well in a terminal."""
    cells = [[_MARKDOWN.sub(r"\\\g<0>", _one_line(cell)) for cell in row] for row in rows]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
    lines = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_csv(rows: Rows) -> str:
    """A cell that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        ["'" * bool(_FORMULA.match(cell) and not _NUMBER.fullmatch(cell)) + _one_line(cell) for cell in row]
        for row in rows
    )
    return text.getvalue()


def as_latex(rows: Rows) -> str:
    """A `tabular` for the booktabs package."""
    header, *body = (" & ".join(_one_line(cell).translate(_LATEX) for cell in row) + r" \\" for row in rows)
    columns = "l" + "r" * (len(rows[0]) - 1)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", header, r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _one_line(cell: str) -> str:
    return " ".join(cell.splitlines())
