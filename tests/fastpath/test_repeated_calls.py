"""A network keeps its plan, and captures a size that comes back. Neither may ever give a stale result."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from functools import cached_property
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

from lowlight import Block, create_model
from lowlight.blocks import AANBlock, Conv, aan
from lowlight.fastpath import plan, table
from lowlight.fastpath.capture import capture
from lowlight.kernels import use_backend
from lowlight.models import Recipe, load_recipe
from lowlight.models.network import build_network

NODES = {
    "stem": {"block": "high_pass_conv", "channels": 8},
    "acb": {"block": "acb"},
    "conv": {"block": "conv", "activation": "leaky_relu"},
    "contrast": {"block": "aiceb", "from": ["conv", "conv"], "steps": 5, "patience": 1},
    "head": {"block": "conv", "channels": 3},
}
SMALL = {"msf_aca": ["params.steps=3"], "eaanet": ["params.mfabs=1"]}


@pytest.fixture(autouse=True)
def without_autograd():
    with torch.no_grad():
        yield


def photo():
    return torch.rand(1, 3, 21, 26) / 3


def warmed(model):
    for _ in range(plan.CALLS_BEFORE_CAPTURE + 1):
        model(photo())
    return model


def assert_as_written(model, x):
    with use_backend("reference"):
        exact = model(x)
    torch.testing.assert_close(model(x), exact, rtol=1e-4, atol=1e-4)


def is_captured(model):
    with mock.patch.object(plan, "run_steps", wraps=plan.run_steps) as executor:
        model(photo())
    return not executor.called


@pytest.mark.parametrize("name", ["lumen", "lumen_lol", "msf_aca", "eaanet", "zero_dce", "iat", "mobileie"])
def test_a_captured_call_gives_the_same_values_in_fresh_memory(name, as_if_large):
    model, x = build_network(load_recipe(name, SMALL.get(name, []))).eval(), photo()
    first = model(x)
    again = warmed(model)(x)
    assert is_captured(model)
    assert torch.equal(again, first)
    for other in (x.contiguous(memory_format=torch.channels_last), x[..., 1:], x.expand(2, -1, -1, -1)):
        assert_as_written(model, other)


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


class Negated(Conv):
    def forward(self, x):
        return -super().forward(x)


def step(model, patch):
    with torch.enable_grad():
        model(photo()).sum().backward()
    torch.optim.SGD(model.parameters(), 1e-3).step()


def other_weights():
    return build_network(Recipe.parse({"nodes": NODES})).state_dict()


CHANGES = {
    "in_place": lambda model, patch: model.node_conv.weight.mul_(-1),
    "through_data": lambda model, patch: model.node_acb.branches[1].weight.data.fill_(0.2),
    "high_pass": lambda model, patch: model.node_stem.conv.weight.data[:4].add_(1),
    "new_data": lambda model, patch: setattr(model.node_conv.weight, "data", model.node_conv.weight.data.mT),
    "new_parameter": lambda model, patch: setattr(model.node_head, "bias", nn.Parameter(torch.ones(3))),
    "no_bias": lambda model, patch: setattr(model.node_conv, "bias", None),
    "loaded": lambda model, patch: model.load_state_dict(other_weights()),
    "assigned": lambda model, patch: model.load_state_dict(other_weights(), assign=True),
    "optimiser": step,
    "converted": lambda model, patch: model.bfloat16().to(torch.float32, memory_format=torch.channels_last),
    "shared": lambda model, patch: model.share_memory().node_head.weight.mul_(2),
    "node": lambda model, patch: setattr(model, "node_conv", Conv(8, kernel=5)),
    "child": lambda model, patch: model.node_acb.branches.append(Conv(8, kernel=1)),
    "class": lambda model, patch: setattr(model.node_head, "__class__", Negated),
    "hook": lambda model, patch: model.node_acb.branches[0].register_forward_hook(lambda _, inputs, out: -out),
    "forward": lambda model, patch: setattr(model.node_conv, "forward", torch.neg),
    "parametrised": lambda model, patch: parametrize.register_parametrization(model.node_conv, "weight", Doubled()),
    "threshold": lambda model, patch: setattr(model.node_contrast, "threshold", 10.0),
    "activation": lambda model, patch: setattr(model.node_acb, "activation", "tanh"),
    "method": lambda model, patch: patch.setattr(AANBlock, "channel_weights", lambda self, features: 3.0),
    "constant": lambda model, patch: patch.setattr(aan, "POOLED_SCALE", 10.0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_every_change_takes_effect_at_once(change, monkeypatch):
    model, x = warmed(build_network(Recipe.parse({"nodes": NODES}))), photo()
    assert is_captured(model)
    before = model(x)
    CHANGES[change](model, monkeypatch)
    assert not torch.allclose(model(x), before, rtol=1e-4, atol=1e-4)
    assert_as_written(model, x)
    assert_as_written(model, x[..., 1:])  # which is not captured


@torch.enable_grad()
def test_training_steps_share_a_plan_but_no_weights_or_graph():
    model = build_network(Recipe.parse({"nodes": NODES}))
    twin, photos = deepcopy(model).double(), [photo() for _ in range(2)]
    for trained, dtype in ((model, torch.float32), (twin, torch.float64)):
        optimizer = torch.optim.SGD(trained.parameters(), 0.05)
        for _ in range(3):
            optimizer.zero_grad()
            sum(trained(x.to(dtype)).square().mean() for x in photos).backward()
            optimizer.step()
    for ours, exact in zip(model.parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=0, atol=1e-4)


def test_copies_are_independent_and_a_model_is_freed_without_the_collector():
    model, x = warmed(build_network(Recipe.parse({"nodes": NODES}))), photo()
    before = model(x)
    for copy in (deepcopy(model), pickle.loads(pickle.dumps(model))):
        copy.node_head.weight.mul_(2)
        assert_as_written(copy, x)
    assert torch.equal(model(x), before)
    weight = weakref.ref(model.node_head.weight)
    gc.collect()
    del model
    assert weight() is None


def test_threads_share_a_model_while_it_is_captured():
    model, photos = create_model("msf_aca"), [photo() for _ in range(16)]
    with ThreadPoolExecutor(3) as pool:
        outputs = list(pool.map(torch.no_grad()(model), photos))
    assert all(torch.equal(output, model(x)) for output, x in zip(outputs, photos, strict=True))


class Gain(Block):
    local = True

    def __init__(self):
        super().__init__(3, reach=0)
        self.weight = nn.Parameter(torch.ones(()))

    def forward(self, x):
        return x * self.weight


class CachesItsGain(Gain):
    @cached_property
    def gain(self):
        return self.weight.item()

    def forward(self, x):
        return x * self.gain


@pytest.mark.parametrize(
    "rewrite", [CachesItsGain, lambda block: table.stand_in(CachesItsGain, block, gain=block.weight.item())]
)
def test_a_plugins_rewrite_may_compute_from_the_weights(rewrite, monkeypatch):
    monkeypatch.setitem(table.REWRITES, Gain, (Gain.forward, rewrite))
    model, x = build_network(Recipe.parse({"nodes": {"gain": {"block": "conv"}}})), photo()
    model.node_gain = Gain()
    warmed(model).node_gain.weight.data.fill_(3)
    torch.testing.assert_close(model(x), 3 * x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.mean().item(),
        lambda x: x if x.mean() > 0 else -x,
        lambda x: x.new_ones(len(x[x > 0.1])),
        lambda x: x + torch.from_numpy(x.numpy()),
    ],
)
def test_python_that_reads_a_value_is_not_captured(function):
    x = photo()
    (output,), captured = capture(lambda x: [function(x)], x, [])
    assert captured is None
    assert torch.equal(output, function(x))


def test_under_autocast_only_the_zoos_own_blocks_stay_in_float32():
    model, x = build_network(Recipe.parse({"nodes": NODES})), photo()
    exact = model(x)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(model(x), exact)
        model.node_head.__class__ = Negated
        assert model(x).dtype == torch.bfloat16
