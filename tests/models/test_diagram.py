from pathlib import Path
from xml.etree import ElementTree

import pytest

from lowlight import create_model, save_checkpoint
from lowlight.models.diagram.outline import Outline

pytest.importorskip("pygraphviz")

DOCS = Path(__file__).parents[2] / "docs/diagrams"
SVG = "{http://www.w3.org/2000/svg}"
RECIPE = """
subgraphs:
  residual:
    nodes:
      body: {block: conv}
      sum: {block: add, from: [input, body]}
nodes:
  light: {block: illumination, channels: 8}
  half: {block: conv, from: light.features, stride: 2}
  probe: {block: residual}
  trunk: {block: residual, from: half, repeat: 3, collect: true}
  unused: {block: acb, repeat: 0}
  pool: {block: global_pool}
  again: {same_as: probe, from: trunk.0.body}
  up: {block: upsample}
  maps: {block: conv, channels: 3, kernel: 1}
  output: {block: curve, from: [light.lit, maps]}
"""


def content(svg):
    """Each node's and edge's text, which does not depend on the fonts or on Graphviz's layout."""
    parts = []
    for group in ElementTree.parse(svg).iter(f"{SVG}g"):
        words = " ".join(text.text or "" for text in group.findall(f"{SVG}text")).split()
        parts.append((group.findtext(f"{SVG}title"), " ".join(words).replace("\N{MULTIPLICATION SIGN}", "x")))
    return sorted(parts)


@pytest.fixture
def draw(cli, tmp_path):
    def run(model, *words, name="out.svg"):
        status, text = cli("show", model, "--diagram", tmp_path / name, *words)
        assert not status, text
        return tmp_path / name

    return run


@pytest.mark.parametrize("name", ["msf_aca", "eaanet", "lumen"])
def test_the_docs_diagrams_match_their_recipes(draw, name):
    remedy = f"lowlight show {name} --diagram docs/diagrams/{name}.svg --overwrite"
    assert content(DOCS / f"{name}.svg") == content(draw(name)), remedy


def test_every_kind_of_wiring_is_shown(draw, tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    shown = dict(content(draw(tmp_path / "recipe.yaml")))
    assert shown["light"] == "light : illumination lit: 3 x H x W features: 8 x H x W"
    assert shown["half"] == "half : conv kernel: 3x3, stride: 2 8 x H/2 x W/2"
    assert shown["trunk"] == "trunk : subgraph residual x 3 all outputs concatenated 24 x H/2 x W/2"
    assert "left out" in shown["unused"]
    assert shown["pool"].endswith("skipped in inference 24 x 1 x 1")
    assert "weights of probe" in shown["again"]
    assert "skipped in inference" in shown["probe"]
    assert shown["residual.body"] == "body : conv kernel: 3x3 8 x H/2 x W/2"  # other uses do reach the output
    assert {name: text for name, text in shown.items() if "->" in name} == {
        "input->light": "",
        "light->half": ".features",
        "half->probe": "",
        "half->trunk": "",
        "trunk->unused": "",
        "unused->pool": "",
        "trunk->again": ".0.body",
        "again->up": "",
        "up->maps": "",
        "light->output": ".lit as image",
        "maps->output": "maps",
        "residual.input->residual.body": "",
        "residual.input->residual.sum": "",
        "residual.body->residual.sum": "",
    }


def test_a_checkpoint_draws_as_its_recipe(tmp_path):
    save_checkpoint(create_model("sci"), tmp_path / "sci.safetensors")
    assert Outline(create_model(tmp_path / "sci.safetensors")).panels == Outline(create_model("sci").eval()).panels


def test_text_stays_text(draw):
    text = r'<img src="x"/> <b>&amp; & \N \G "}; a->b > 夜'
    svg = draw("zero_dce", f"description='{text}'")
    assert dict(content(svg))["model"].startswith(text)
    assert "bell" in dict(content(draw("zero_dce", r'description="\a bell\0"')))["model"]


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.pdf", b"%PDF"), ("a.dot", b"digraph")])
def test_formats(draw, name, start):
    assert draw("zero_dce", name=name).read_bytes().startswith(start)


def test_only_its_own_file_is_replaced(cli, draw, tmp_path):
    (tmp_path / "out.svg").write_text("mine")
    status, text = cli("show", "zero_dce", "--diagram", tmp_path / "out.svg")
    assert (status, (tmp_path / "out.svg").read_text()) == (1, "mine")
    assert "--overwrite" in text
    draw("zero_dce", "--overwrite")
    assert "SCI" in draw("sci").read_text(encoding="utf-8")


def test_what_cannot_be_drawn_is_refused(cli, tmp_path):
    assert ".svg" in cli("show", "zero_dce", "--diagram", tmp_path / "out.txt")[1]
    skips = [f"n{i + 1}: {{block: add, from: [n{i}, input]}}" for i in range(70)]
    (tmp_path / "long.yaml").write_text("nodes:\n" + "".join(f"  {node}\n" for node in ["n0: {block: clamp}", *skips]))
    assert "2,000 rows" in cli("show", tmp_path / "long.yaml", "--diagram", tmp_path / "out.svg")[1]
    assert [path.name for path in tmp_path.iterdir()] == ["long.yaml"]
