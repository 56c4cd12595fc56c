import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def data(tmp_path):
    """Three pairs, whose inputs are exactly a quarter of their references."""
    for role in ("low", "high"):
        (tmp_path / "data" / role).mkdir(parents=True)
    for number in (1, 2, 10):
        low = np.random.default_rng(number).integers(4, 50 + number, (24, 33, 3), np.uint8)
        Image.fromarray(low).save(tmp_path / f"data/low/{number}.png")
        Image.fromarray(low * 4).save(tmp_path / f"data/high/{number}.png")
    return tmp_path / "data"
