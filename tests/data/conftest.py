import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def save():
    """save(path, scene, exposure) writes a picture of numbered scene, with its own sensor noise."""
    noise = np.random.default_rng(0)

    def save(path, scene=0, exposure=1.0, size=(96, 64), **options):
        blobs = np.random.default_rng(scene).integers(20, 236, (12, 16, 3), np.uint8)
        pixels = np.asarray(Image.fromarray(blobs).resize(size, Image.Resampling.BICUBIC)) * exposure
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise.normal(pixels, 1).clip(0, 255).astype(np.uint8)).save(path, **options)
        return path

    return save


@pytest.fixture
def touch(tmp_path):
    """touch("a/1.png", ...) makes empty files, which is all that listing looks at."""

    def touch(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    return touch
