"""Runs the Python and the recipes in the docs, and checks their links and commands. The guide has its own test."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

import lowlight.blocks
from lowlight.cli.app import app
from lowlight.losses.objective import check_terms
from lowlight.media.photos import read_rgb, write_rgb
from lowlight.models.yaml_text import parse_yaml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def listings(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def pages_with(language):
    pages = [page for page in PAGES if listings(page, language) and page.name != "guide.md"]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def registries():
    before = [(registry, dict(registry)) for registry in (lowlight.blocks.BLOCKS, lowlight.losses.LOSSES)]
    yield
    for registry, entries in before:
        registry.clear()
        registry.update(entries)


@pages_with("python")
def test_python(page, tmp_path, monkeypatch, registries):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    frame = read_rgb("examples/dark.jpg")[::8, ::8].copy()
    for name in ("night.jpg", "night.tif"):
        write_rgb(name, frame)
    lowlight.save_checkpoint(lowlight.create_model("zero_dce"), "runs/mine/best.safetensors")
    x = np.zeros((1, 3, 9, 9), np.float32)
    names = {"__name__": page.stem, "frame": frame, "camera": [frame, frame], "show": len, "x": x}
    for code in listings(page, "python"):
        if "lumen.onnx" in code:
            from lowlight.inference.export import export

            export(lowlight.create_model("lumen", pretrained=True), Path("lumen.onnx"))
        exec(code.replace(', device="cuda"', ""), names)


@pages_with("yaml")
def test_recipes(page, tmp_path):
    for text in listings(page, "yaml"):
        if parse_yaml(text).keys() == {"train"}:
            text = f"extends: zero_dce\n{text}"
        (tmp_path / "recipe.yaml").write_text(text)
        check_terms(lowlight.create_model(tmp_path / "recipe.yaml").recipe.train.losses)


@pages_with("sh")
def test_commands_use_real_options(page):
    commands = get_command(app).commands
    for line in "".join(listings(page, "sh")).replace("\\\n", "").splitlines():
        if found := re.search(r"lowlight ([a-z-]+)(.*)", line.partition(" #")[0]):
            known = {option for parameter in commands[found[1]].params for option in parameter.opts}
            assert {word for word in shlex.split(found[2]) if word.startswith("-")} <= known, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, f"{target}#{anchor}"
