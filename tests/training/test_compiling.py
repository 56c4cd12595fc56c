"""`train.compile`, traced without generating code. tests/training/test_gpu.py compiles every shipped recipe."""

from functools import partial

import pytest
import torch
from torch import nn

from lowlight.common.ranks import Ranks
from lowlight.losses import Objective
from lowlight.models.schema import Train
from lowlight.training.compiling import compile_forward
from lowlight.training.plain_model import PlainModel
from lowlight.training.step import TrainStep

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.fixture
def graphs(monkeypatch):
    found = []
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=lambda graph, _: found.append(graph) or graph))
    return found


def test_each_stage_and_size_is_one_graph_with_the_losses(fit, assert_same_weights, graphs, tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text("""
        nodes:
          small: {block: conv, channels: 3, stride: 2}
          large: {block: upsample}
          head: {block: conv}
        train:
          {batch: 2, patch: 16, validation: 0.3, losses: {l1: 1, ssim: 1, early: {loss: mse, node: small}}, stages: [
            {steps: 4, progressive: [{steps: 1, patch: 13}, {steps: 1}]},
            {steps: 2, freeze: [small], losses: {early: null, seen: {loss: l1, through: small}}}]}
    """)
    with torch._dynamo.config.patch(recompile_limit=1):  # a long schedule has more sizes than PyTorch's limit
        compiled = fit("train.compile=true", recipe=recipe)
    assert len(graphs) == 3
    assert all("conv2d" in graph.code and "image_losses" in graph.code for graph in graphs)
    assert_same_weights(compiled, fit(recipe=recipe, run="eager"), atol=1e-5)


def test_a_users_module_may_break_the_graph(graphs):
    class Branching(nn.Conv2d):
        def forward(self, x):
            y = super().forward(x)
            return y if y.mean().item() > 0 else -y

    model, cpu = PlainModel(Branching(3, 3, 1)), torch.device("cpu")
    TrainStep(model, Objective({"l1": 1}), Train(compile=True), cpu, Ranks()).update(*torch.rand(2, 1, 3, 4, 4))
    assert len(graphs) > 1 and model.module.weight.grad.abs().sum() > 0


def test_what_leaves_autocast_has_its_gradient_in_float32(monkeypatch):
    class Exact(nn.Linear):
        def forward(self, x):
            with torch.autocast("cpu", enabled=False):
                return x @ self.weight

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    images, gradients = torch.rand(2, 1, 3, 4, 4), []
    for compiled in (False, True):
        torch.manual_seed(0)
        model, config = PlainModel(Exact(4, 4)), Train(compile=compiled, precision="bfloat16")
        TrainStep(model, Objective({"mse": 1}), config, torch.device("cpu"), Ranks()).backward(*images)
        gradients.append(model.module.weight.grad)
    torch.testing.assert_close(*gradients)


def test_inductor_takes_a_padding_of_channels_last_images():
    image, gradients = torch.rand(1, 3, 6, 7).to(memory_format=torch.channels_last).requires_grad_(), []
    pad = nn.ReplicationPad2d(1)
    for forward in (pad, compile_forward(pad)):
        padded = forward(image)
        gradients.append(torch.autograd.grad(padded, image, padded))
    torch.testing.assert_close(*gradients)
