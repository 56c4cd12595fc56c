"""Draws a model's outline with Graphviz."""

import html
import textwrap
from collections.abc import Sequence
from fractions import Fraction
from pathlib import Path
from typing import Any

from ...common.errors import LowlightError, require
from ...common.files import atomic_path
from ..network import Network
from .outline import Box, Outline, Panel

DIAGRAM_SUFFIXES = (".svg", ".png", ".pdf", ".dot")
MAX_BOXES = 300
MAX_ARROW_ROWS = 2000  # Graphviz's time grows with the square of the rows that all arrows span

_TIMES = "\N{MULTIPLICATION SIGN}"
# These two have nearly the same widths, so an SVG's text fits its boxes on any system.
_FONT = {"fontname": "DejaVu Sans,Verdana,sans-serif"}
_GREY = "#57606a"
_SCALE_COLOURS = ("#dbeafe", "#dcfce7", "#fef9c3", "#ffedd5", "#fce7f3", "#ede9fe")  # from the finest scale down
_FIXED_SIZE_COLOUR = "#eaeef2"


def draw_diagram(model: Network, path: Path) -> None:
    """Write the diagram of a model in evaluation mode. The suffix of `path` gives the format."""
    suffix = path.suffix.lower()
    if suffix not in DIAGRAM_SUFFIXES:
        raise LowlightError(f"{path}: a diagram needs a file name that ends in one of {', '.join(DIAGRAM_SUFFIXES)}")
    graph = _graph(model.recipe.description, list(Outline(model).panels.values()))
    if suffix == ".png":
        graph.graph_attr["dpi"] = 144
    content = graph.to_string().encode() if suffix == ".dot" else graph.draw(format=suffix[1:], prog="dot")
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def _graph(description: str, panels: Sequence[Panel]) -> Any:
    boxes = [box for panel in panels for box in panel.boxes]
    if len(boxes) > MAX_BOXES or sum(map(_arrow_rows, panels)) > MAX_ARROW_ROWS:
        raise LowlightError(
            f"a diagram holds {MAX_BOXES} nodes at most, with arrows that span {MAX_ARROW_ROWS:,} rows in all; "
            "use `repeat` and subgraphs, which are drawn once"
        )
    scales = sorted({box.scale for box in boxes if box.scale is not None}, reverse=True)
    colours = {scale: _SCALE_COLOURS[index % len(_SCALE_COLOURS)] for index, scale in enumerate(scales)}

    graph = require("pygraphviz", "diagram").AGraph(name="model", directed=True, strict=False)
    title = [_font(line, 14) for line in textwrap.wrap(description, 70, max_lines=4)]
    key = f"Shapes are channels {_TIMES} height {_TIMES} width, for a photo of H {_TIMES} W. Each scale has a colour."
    graph.graph_attr.update(_FONT, label=_label([*title, _font(key, 10, _GREY), " "]), labelloc="t")
    graph.graph_attr.update(ranksep=0.16, nodesep=0.3, pad=0.15, nslimit=20)
    graph.node_attr.update(_FONT, shape="box", fontsize=11, color=_GREY, margin="0.1,0.04", height=0.3)
    graph.edge_attr.update(_FONT, fontsize=9, color=_GREY, fontcolor=_GREY, arrowsize=0.6)
    for panel in panels:
        _add_panel(graph, panel, colours)
    return graph


def _arrow_rows(panel: Panel) -> int:
    rows: dict[str, int] = {}
    for box in panel.boxes:
        rows[box.name] = 1 + max((rows[arrow.source] for arrow in box.arrows), default=0)
    return sum(rows[box.name] - rows[arrow.source] for box in panel.boxes for arrow in box.arrows)


def _add_panel(graph: Any, panel: Panel, colours: dict[Fraction, str]) -> None:
    if panel.subgraph:
        label = _label([_font(f"subgraph {panel.subgraph}", 12), _font(f"shapes as in {panel.path}", 9, _GREY)])
        graph = graph.add_subgraph(name=f"cluster_{panel.subgraph}", label=label, style="rounded", color="#afb8c1")
    prefix = panel.subgraph and f"{panel.subgraph}."
    for box in panel.boxes:
        colour = _FIXED_SIZE_COLOUR if box.scale is None else colours[box.scale]
        style = "filled" if box.block else "filled,rounded"
        style += "" if box.reaches_output else ",dashed"
        outlines = 2 if box.is_subgraph else 1
        graph.add_node(prefix + box.name, label=_box_label(box), fillcolor=colour, style=style, peripheries=outlines)
        for source, text in box.arrows:
            graph.add_edge(prefix + source, prefix + box.name, label=text and _label([_text(f" {text} ")]))


def _box_label(box: Box) -> str:
    title = f"<b>{_text(box.name)}</b>"
    if box.block:
        block = f"subgraph {box.block}" if box.is_subgraph else box.block
        title += _text(f": {block}" if box.copies == 1 else f": {block} {_TIMES} {box.copies}")
    notes = [*box.notes, *([] if box.reaches_output else ["skipped in inference"])]
    # Lines break between options and not inside one, so an option's own spaces do not break.
    joined = ", ".join(note.replace(" ", "\N{NO-BREAK SPACE}") for note in notes)
    lines = [_font(line, 9, _GREY) for line in textwrap.wrap(joined, 44, max_lines=5)]
    return _label([title, *lines, *(_font(shape, 10) for shape in box.shapes)])


def _label(lines: Sequence[str]) -> str:
    """Graphviz's HTML-like label, from lines of markup."""
    rows = "".join(f"<tr><td>{line}</td></tr>" for line in lines)
    return f'<<table border="0" cellspacing="0" cellpadding="0">{rows}</table>>'


def _font(text: str, size: int, colour: str = "black") -> str:
    return f'<font point-size="{size}" color="{colour}">{_text(text)}</font>'


def _text(text: str) -> str:
    r"""Keeps text from being read as markup, or as an escape such as \N. XML cannot hold control characters."""
    return html.escape("".join(c if c.isprintable() else " " for c in text)).replace("\\", "\\\\")
