import csv
import io
import re
from html import unescape

import pytest
from markdown_it import MarkdownIt

from lowlight.evaluation.tables import as_csv, as_latex, as_markdown

NAMES = ["a|b", "<b>x</b> &amp;", "*a* _b_ `c` ~~d~~", "[a](b)", "back\\|slash\\", "model_a", "__init__"]


@pytest.mark.parametrize("name", NAMES)
def test_markdown_shows_a_cell_as_it_was_typed(name):
    page = MarkdownIt("gfm-like", {"linkify": False}).render(as_markdown([["Name", "PSNR"], [name, "1"]]))
    cells = re.findall(r"<td[^>]*>(.*?)</td>", page)
    assert "<" not in cells[0]
    assert [unescape(cell) for cell in cells] == [name, "1"]


def test_csv_holds_no_formula_but_keeps_numbers():
    cells = ["=1+1", " @SUM(A1)", "-2+3", "+x", "-1.50", 'a,"b"', "two\n=lines"]
    expected = ["'=1+1", "' @SUM(A1)", "'-2+3", "'+x", "-1.50", 'a,"b"', "two =lines"]
    assert list(csv.reader(io.StringIO(as_csv([cells])))) == [expected]


def test_latex_holds_no_command_of_the_users():
    row = as_latex([["Name", "PSNR"], [r"[a]_b & \input{c} 5%", "1 ± 2"]]).splitlines()[4]
    assert row == r"{[}a{]}\_b \& \textbackslash{}input\{c\} 5\% & 1 $\pm$ 2 \\"
