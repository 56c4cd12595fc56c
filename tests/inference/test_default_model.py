"""What the default model promises on top of what every model does."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from skimage import data

import lowlight


def test_a_dark_photo_comes_closer_to_the_original(dark):
    assert np.abs(lowlight.enhance(dark).astype(int) - data.astronaut()).mean() < 30


@pytest.mark.parametrize("photo", [data.astronaut, data.chelsea])
def test_a_well_lit_photo_is_left_alone(photo):
    assert lowlight.enhance(photo()).mean() == pytest.approx(photo().mean(), abs=3)


def test_lamps_stay_white_and_little_else_clips(dark):
    distance = np.hypot(*np.mgrid[-80:432, -400:112])[..., None]
    night = (dark + 255 * (20 / (distance + 1e-6)) ** 2).clip(0, 255).astype(np.uint8)
    result = lowlight.enhance(night)
    assert (result[night == 255] == 255).all()
    assert ((result == 255) & (night < 255)).any(2).mean() < 0.01


def test_noise_is_lower_than_with_plain_gain():
    file = BytesIO()
    Image.fromarray(np.random.default_rng(0).normal(10, 3, (256, 256, 3)).clip(0).astype(np.uint8)).save(
        file, "JPEG", quality=60
    )
    flat = np.asarray(Image.open(file))
    result = lowlight.enhance(flat)
    assert result.mean() > 2 * flat.mean()
    assert result.std((0, 1)).mean() / result.mean() < flat.std((0, 1)).mean() / flat.mean()
