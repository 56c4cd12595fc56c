"""Tables for the terminal."""

from collections.abc import Iterable, Sequence


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], right_from: int | None = None) -> None:
    """Columns from `right_from` on are aligned right. Cells stay text, and in a pipe each row stays on one line."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for index, title in enumerate(header):
        right = right_from is not None and index >= right_from
        table.add_column(title, justify="right" if right else "left", overflow="fold", no_wrap=right or index == 0)
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    console.print(table, "")
