import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from lowlight.cli.app import app


@pytest.fixture
def root(tmp_path, save):
    """A sound data set: scenes 0 to 3 for training, 4 and 5 for testing."""
    for scene in range(6):
        split = tmp_path / "set" / ("our485" if scene < 4 else "eval15")
        save(split / f"low/{scene}.png", scene, exposure=0.15)
        save(split / f"high/{scene}.png", scene)
    return tmp_path / "set"


def check(root, *options):
    result = CliRunner().invoke(app, ["check-data", str(root), "--json", *map(str, options)])
    found = [
        (finding["kind"], *(file.removeprefix(f"{root}/") for file in finding["files"]))
        for finding in json.loads(result.stdout)["findings"]
    ]
    return result.exit_code, found


def test_a_sound_set_passes(root):
    result = CliRunner().invoke(app, ["check-data", "--data", str(root)])
    assert (result.exit_code, result.stdout) == (0, "train: 4 pairs\ntest: 2 pairs\nerrors: 0, warnings: 0\n")


def test_every_fault_is_listed_in_one_pass(root, save):
    save(root / "our485/low/7.png")
    save(root / "our485/low/0.jpg")
    save(root / "our485/high/1.png", 1, size=(64, 96))
    (root / "eval15/low/4.png").write_bytes((root / "eval15/low/4.png").read_bytes()[:2000])
    assert check(root) == (
        1,
        [
            ("orphan", "our485/low/7.png"),
            ("ambiguous name", "our485/low/0.jpg", "our485/low/0.png", "our485/high/0.png"),
            ("size mismatch", "our485/low/1.png", "our485/high/1.png"),
            ("unreadable", "eval15/low/4.png"),
        ],
    )


@pytest.mark.parametrize(("suffix", "size"), [("jpg", (96, 64)), ("webp", (96, 64)), ("png", (72, 48))])
def test_a_renamed_and_reencoded_training_image_is_overlap(root, suffix, size):
    for role in ("low", "high"):
        with Image.open(root / f"our485/{role}/2.png") as image:
            image.resize(size).save(root / f"eval15/{role}/new.{suffix}", quality=75)
    assert check(root) == (1, [("overlap", f"eval15/low/new.{suffix}", "our485/low/2.png")])


def test_another_exposure_of_a_training_scene_is_a_warning(root, save):
    save(root / "eval15/low/new.png", 3, exposure=0.08)
    save(root / "eval15/high/new.png", 3)
    assert check(root) == (0, [("shared scene", "eval15/high/new.png", "our485/high/3.png")])


def test_a_reference_of_something_else_is_a_warning(root, save):
    save(root / "our485/high/0.png", 20)
    assert check(root) == (0, [("unlike pair", "our485/low/0.png", "our485/high/0.png")])


def test_another_data_set_is_checked_against_this_one(root, save):
    copy = save(root.parent / "other/Test/Low/low00690.png", 1, exposure=0.15)
    assert check(root, "--test", root.parent / "other") == (1, [("overlap", str(copy), "our485/low/1.png")])
