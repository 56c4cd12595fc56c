"""`--from` a checkpoint whose last convolution has fewer channels, as `lumen`'s had in release 0.1.0."""

import pytest
import torch

import lowlight
from lowlight.common.errors import LowlightError
from lowlight.models import load_recipe
from lowlight.models.network import build_network
from lowlight.training.initial_weights import from_recipe


def saved(tmp_path, *overrides):
    model, path = build_network(load_recipe("lumen", overrides)), tmp_path / "start.safetensors"
    lowlight.save_checkpoint(model, path)
    return model, path


def test_the_stored_channels_are_kept_and_the_rest_start_fresh(tmp_path):
    narrow, path = saved(tmp_path, "nodes.detail.channels=12")
    model, notes = from_recipe(load_recipe("lumen"), path)
    fresh, _ = from_recipe(load_recipe("lumen"), None)
    expected = torch.cat([narrow.node("detail").weight, fresh.node("detail").weight[12:]])
    assert torch.equal(model.node("detail").weight, expected)
    assert notes == [f"{path} has fewer output channels in these nodes; the rest start fresh: detail"]


@pytest.mark.parametrize(("stored", "wanted"), [(["params.fine=8"], []), ([], ["nodes.detail.channels=12"])])
def test_other_misfits_are_refused(tmp_path, stored, wanted):
    _, path = saved(tmp_path, *stored)
    with pytest.raises(LowlightError, match="do not fit"):
        from_recipe(load_recipe("lumen", wanted), path)
