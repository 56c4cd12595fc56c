from copy import deepcopy
from itertools import pairwise

import numpy as np
import pytest
import pyvips
import torch
from PIL import Image, ImageCms

import lowlight
from lowlight import LowlightError
from lowlight.inference import Enhancer
from lowlight.kernels import use_backend
from lowlight.media.photo import Frame, Photo
from lowlight.media.vips import as_vips


@pytest.fixture(scope="module")
def enhancer(gain_model):
    return Enhancer(gain_model)


@pytest.fixture(scope="module")
def small(dark):
    return dark[::16, ::12]


def test_every_kind_gives_the_same_picture(enhancer, small, tmp_path):
    expected = enhancer(small)
    assert expected.dtype == np.uint8 and expected.shape == small.shape and expected.mean() > 3 * small.mean()
    Image.fromarray(small).save(tmp_path / "a.png")
    for picture in (Image.fromarray(small), tmp_path / "a.png", str(tmp_path / "a.png")):
        result = enhancer(picture)
        assert isinstance(result, Image.Image)
        np.testing.assert_array_equal(result, expected)
    np.testing.assert_allclose(enhancer(small / 255) * 255, expected, atol=0.51)
    np.testing.assert_allclose(enhancer((small * np.uint16(257)).astype(">u2")) / 257, expected, atol=0.51)
    np.testing.assert_array_equal(enhancer(small[::-1])[::-1], expected)
    np.testing.assert_array_equal(enhancer(torch.tensor(small).permute(2, 0, 1)).permute(1, 2, 0), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("shape", [(7, 5), (1, 1, 1), (4, 7, 5), (2, 3, 7, 5), (0, 3, 7, 5)])
def test_tensors_keep_shape_and_type_and_stay_usable(enhancer, shape, dtype):
    x = torch.full(shape, 0.125, dtype=dtype, requires_grad=True)
    y = enhancer(x)
    assert (y.shape, y.dtype, y.requires_grad, y.is_inference()) == (x.shape, dtype, False, False)
    assert (x == 0.125).all()


@pytest.mark.parametrize("name", ["lumen", "msf_aca"])
def test_a_float64_default_changes_nothing(name, dark):
    image = dark[::8, ::3]
    expected = Enhancer(name, tile=48)(image)
    torch.set_default_dtype(torch.float64)
    try:
        np.testing.assert_allclose(Enhancer(name, tile=48)(image).astype(int), expected, atol=1)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("dtype", ["bfloat16", torch.float16])
def test_half_precision_gives_nearly_the_same_picture(dtype, small, monkeypatch):
    x = small.astype(np.float32) / 255
    monkeypatch.setattr("lowlight.inference.enhancer.cpu_computes_in", lambda dtype: dtype == torch.float32)
    with pytest.warns(UserWarning, match="runs in float32"):
        np.testing.assert_array_equal(Enhancer(dtype=dtype, device="cpu")(x), lowlight.enhance(x, device="cpu"))
    monkeypatch.setattr("lowlight.inference.enhancer.cpu_computes_in", lambda dtype: True)
    result = lowlight.enhance(x, dtype=dtype)
    assert result.dtype == np.float32 and np.abs(result - lowlight.enhance(x)).mean() < 1 / 255
    with use_backend("reference"):  # since the CPU's kernels stay in float32
        assert 0 < np.abs(lowlight.enhance(x, dtype=dtype) - lowlight.enhance(x)).mean() < 1 / 255
    with pytest.raises(LowlightError, match="did you mean 'float16'"):
        Enhancer(dtype="flaot16")


def test_a_result_is_not_overwritten_by_the_next(enhancer, dark):
    x = torch.tensor(dark).permute(2, 0, 1).contiguous() / 255
    first = enhancer(x).numpy()
    kept = first.copy()
    enhancer(x.flip(2))
    np.testing.assert_array_equal(first, kept)


def test_batch_neighbours_do_not_matter(enhancer, small):
    images = np.stack([small, small[..., [1, 1, 1]] * 2])
    np.testing.assert_array_equal(enhancer(images), [enhancer(image) for image in images])


@pytest.mark.parametrize(
    ("mode", "expected"), [("L", "L"), ("LA", "LA"), ("RGBA", "RGBA"), ("P", "RGB"), ("CMYK", "RGB")]
)
def test_pillow_modes(enhancer, small, mode, expected):
    image = Image.fromarray(small).convert(mode)
    image.info["dpi"] = (300, 300)
    result = enhancer(image)
    assert (result.mode, result.size, result.info["dpi"]) == (expected, image.size, (300, 300))


def test_alpha_is_unchanged(enhancer, small):
    alpha = np.random.default_rng(0).integers(0, 256, (*small.shape[:2], 1), np.uint8)
    np.testing.assert_array_equal(enhancer(np.dstack([small, alpha])), np.dstack([enhancer(small), alpha]))


@pytest.mark.parametrize("filler", [[0], [0, 0, 2], [255]], ids=["black", "lossy black", "white"])
def test_the_blank_around_a_cut_out_does_not_set_the_exposure(enhancer, small, filler):
    cut_out = np.pad(np.dstack([small, np.full(small.shape[:2], 255, np.uint8)]), ((0, 90), (0, 0), (0, 0)))
    cut_out[32:, :, :3] = np.resize(filler, cut_out[32:, :, :3].shape)
    result = np.asarray(enhancer(Image.fromarray(cut_out)))
    assert result[:32, :, :3].mean() == pytest.approx(enhancer(small).mean(), rel=0.05)
    np.testing.assert_array_equal(result[32:], cut_out[32:])


def test_a_photo_under_a_mask_is_enhanced_whole(enhancer, small):
    alpha = np.full(small.shape[:2], 255, np.uint8)
    alpha[16:] = 0
    result = np.asarray(enhancer(Image.fromarray(np.dstack([small, alpha]))))
    np.testing.assert_array_equal(result[..., :3], enhancer(small))


def test_a_linear_profile_is_enhanced_as_it_looks(enhancer, small):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    curve = profile.index(b"para")
    profile[curve : curve + 12] = b"curv" + bytes(8)  # a curve of no points is linear
    level = small / 255
    linear = np.where(level < 0.04045, level / 12.92, ((level + 0.055) / 1.055) ** 2.4)
    photo = enhancer.photo(Photo([Frame((linear * 65535).round().astype(np.uint16))], bytes(profile)))
    image = as_vips(photo.frames[0].colour)
    image.set_type(pyvips.GValue.blob_type, "icc-profile-data", photo.profile)
    assert np.abs(image.icc_transform("srgb", embedded=True, depth=8).numpy().astype(int) - enhancer(small)).mean() < 2


def test_16_bits_keep_their_shadow_levels(enhancer):
    ramp = np.arange(1000, dtype=np.uint16).reshape(25, 40)
    assert len(np.unique(enhancer(ramp))) == 1000


def test_grey_stays_grey(enhancer, small):
    grey = small[..., 1]
    np.testing.assert_array_equal(enhancer(np.dstack([grey] * 3)), np.dstack([enhancer(grey)] * 3))


def test_strength(enhancer, small):
    np.testing.assert_array_equal(enhancer.at(0)(small), small)
    x = small / 255
    np.testing.assert_allclose(enhancer.at(0.25)(x), 0.75 * x + 0.25 * enhancer(x), atol=1e-6)
    np.testing.assert_allclose(enhancer.at(1.001)(x), enhancer(x), atol=1e-3)
    results = [enhancer.at(strength)(small) for strength in (0.5, 1, 1.5, 2, 10)]
    for weaker, stronger in pairwise(results):
        assert (stronger >= weaker).all() and stronger.mean() > weaker.mean() + 3


def test_above_1_keeps_the_order_of_levels_and_clips_none():
    levels = np.arange(256, dtype=np.uint8).reshape(1, -1)
    result = Enhancer(torch.nn.Identity(), strength=10)(levels)[0]
    assert (np.diff(result.astype(int)) >= 0).all()
    assert list(result[[0, 254, 255]]) == [0, 254, 255]


def test_the_callers_model_is_left_alone(small):
    model = lowlight.create_model("eaanet").double().train()
    before = deepcopy(model.state_dict())
    Enhancer(model)(small)
    assert model.training
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_recipe_without_weights_is_refused(tmp_path, small):
    (tmp_path / "mine.yaml").write_text("nodes: {only: {block: conv}}")
    with pytest.raises(LowlightError, match="without weights"):
        lowlight.enhance(small, model=tmp_path / "mine.yaml")


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.full((8, 8, 3), 40.0), r"in \[0, 1\]"),
        (np.full((8, 8, 3), np.nan), "nan"),
        (np.zeros((8, 8, 3), np.int64), "int64"),
        (np.zeros((3, 8, 8), np.uint8), r"\(H, W, C\)"),
        (np.zeros((0, 8, 3), np.uint8), "no pixels"),
        (torch.zeros(8, 8, 3), r"\(C, H, W\)"),
        ([1, 2], "not list"),
    ],
)
def test_bad_images_are_named(enhancer, image, message):
    with pytest.raises(LowlightError, match=message):
        enhancer(image)


@pytest.mark.parametrize("strength", [-0.1, 11, float("nan")])
def test_bad_strengths_are_refused(enhancer, strength):
    with pytest.raises(LowlightError, match="strength"):
        enhancer.at(strength)


def test_a_nan_from_the_model_is_not_saved_as_black(small):
    with pytest.raises(LowlightError, match="not a number"):
        Enhancer(torch.nn.Threshold(0.05, float("nan")))(small)
