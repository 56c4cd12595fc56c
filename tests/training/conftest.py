import json

import numpy as np
import pytest
from PIL import Image

TINY = """
nodes:
  stem: {block: conv, channels: 4}
  contrast: {block: aiceb, from: [stem, stem], steps: 6, threshold: 5e-3}
  head: {block: conv, channels: 3}
train:
  {steps: 20, batch: 2, patch: 16, save_every: 5, log_every: 5, validation: 0.3, augment: {rotate: true, wide: 0.5}}
"""


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """Ten different scenes of several sizes, in low/ and high/."""
    root, random = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0)
    for role in ("low", "high"):
        (root / role).mkdir()
    for index in range(10):
        cells = Image.fromarray(random.integers(20, 220, (12, 12, 3), dtype=np.uint8))
        high = np.asarray(cells.resize((40 + index, 36), Image.Resampling.BILINEAR))
        Image.fromarray(high).save(root / "high" / f"{index}.png")
        Image.fromarray(high // 5).save(root / "low" / f"{index}.png")
    return root


@pytest.fixture(scope="session")
def tiny_recipe(tmp_path_factory):
    path = tmp_path_factory.mktemp("recipes") / "tiny.yaml"
    path.write_text(TINY)
    return path


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("lowlight.training.logs.find_spec", lambda name: None)


@pytest.fixture
def logged():
    return lambda run: [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
