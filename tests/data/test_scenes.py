import pytest

from lowlight import LowlightError
from lowlight.data import Sample, split_by_scene
from lowlight.data.scenes import group_by_scene


@pytest.fixture
def samples(tmp_path, save):
    """Ten scenes, three times each, with no two files alike. Names do not give the scene away."""
    shots = [(1.0, (96, 64), "png"), (0.6, (96, 64), "jpg"), (1.3, (144, 96), "webp")]
    paths = [save(tmp_path / f"{n}.{shots[n // 10][2]}", n % 10, *shots[n // 10][:2]) for n in range(30)]
    return [Sample(path.name, tmp_path / "never read", path) for path in paths]


def scenes(samples):
    return {int(sample.name.partition(".")[0]) % 10 for sample in samples}


def test_a_scene_is_recognised_at_other_exposures_sizes_and_encodings(samples):
    assert [scenes(group) for group in group_by_scene(samples)] == [{scene} for scene in range(10)]


@pytest.mark.parametrize(("fraction", "held"), [(0.01, 3), (0.2, 6), (0.5, 15), (0.99, 27)])
def test_no_scene_is_on_both_sides(samples, fraction, held):
    train, validation = split_by_scene(samples, fraction)
    assert len(validation) == held
    assert sorted(train + validation) == sorted(samples)
    assert not scenes(train) & scenes(validation)


def test_the_split_does_not_depend_on_order_and_uses_inputs_when_unpaired(samples):
    unpaired = [Sample(sample.name, sample.high, None) for sample in reversed(samples)]
    assert scenes(split_by_scene(samples, 0.3)[1]) == scenes(split_by_scene(unpaired, 0.3)[1])


def test_training_keeps_the_only_scene(samples):
    assert split_by_scene(samples[::10], 0.5) == (samples[::10], [])
    assert split_by_scene(samples, 0) == (samples, [])
    with pytest.raises(LowlightError, match="fraction"):
        split_by_scene(samples, 1)
