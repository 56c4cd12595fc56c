from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest
import torch
from torch import nn

from lowlight import Block, create_model, register_block, reparameterize, save_checkpoint
from lowlight.blocks import Conv, whole_image
from lowlight.blocks.statistics import Recorder, Replayer
from lowlight.fastpath import rewritten
from lowlight.kernels import use_backend
from lowlight.models.summary import summarize

KERNELS = {
    "msf_aca": {"direct_conv_forward", "lg_iffb_local_branch", "concat_conv1x1", "bounded_curve", "copy_add"},
    "eaanet": {"direct_conv_forward", "channel_pool", "concat_conv1x1", "spread", "copy_add"},
    "lumen": {"guided_upsample", "global_pool", "pixel_unshuffle", "copy_add"},
    "zero_dce": {"winograd_conv"},  # its first layer goes to oneDNN or not, by the instruction set
}
every_model = pytest.mark.parametrize("name", KERNELS)


def exactly(model, x):
    with torch.no_grad():
        return deepcopy(model).double()(x.double()).float()


def assert_close(actual, exact):
    torch.testing.assert_close(actual, exact, rtol=0, atol=2e-5)


@every_model
@pytest.mark.parametrize("shape", [(2, 3, 75, 43), (7, 3, 9, 17), (1, 3, 2, 3)])
def test_bands_and_kernels_give_the_plain_result(name, shape, launched, as_if_large):
    model, x = create_model(name), torch.rand(shape) / 3
    before, exact = x.clone(), exactly(model, x)
    launched.clear()
    with torch.inference_mode():
        assert_close(reparameterize(model)(x), exact)
        assert_close(model(x.contiguous(memory_format=torch.channels_last)), exact)
    assert shape[2] < 75 or launched.keys() >= KERNELS[name]
    assert torch.equal(x, before)


@every_model
def test_training_gradients(name, as_if_large):
    model, x, grad = create_model(name), torch.rand(2, 3, 24, 33) / 3, torch.randn(2, 3, 24, 33)
    wide = deepcopy(model).double()
    model.to(memory_format=torch.channels_last)(x).backward(grad)
    wide(x.double()).backward(grad.double())
    for (key, ours), theirs in zip(model.named_parameters(), wide.parameters(), strict=True):
        assert (ours.grad - theirs.grad).abs().max() <= 2e-3 * theirs.grad.abs().max() + 1e-6, key


@every_model
@torch.no_grad()
def test_both_paths_ask_for_the_same_statistics(name, as_if_large):
    model, x, other = create_model(name), torch.rand(1, 3, 40, 24) / 3, torch.rand(1, 3, 40, 24)
    with use_backend("reference"):
        recorder = Recorder()
        recorder.run(model, other)
        exact = Replayer(recorder.statistics).run(model, x)
    torch.testing.assert_close(Replayer(recorder.statistics).run(model, x), exact, rtol=1e-4, atol=1e-4)


@every_model
@torch.no_grad()
def test_everything_else_takes_the_plain_path(name, launched):
    model, x = create_model(name), torch.rand(1, 3, 16, 24)
    launched.clear()
    with use_backend("reference"):
        model(x)
    exactly(model, x)
    summarize(model, 16, 24)
    assert not launched


@torch.no_grad()
def test_compile_sees_one_plain_graph(launched):
    model, x = create_model("msf_aca"), torch.rand(1, 3, 16, 24)
    eager = model(x)
    launched.clear()
    assert_close(torch.compile(model, backend="eager", fullgraph=True)(x), eager)
    assert not launched


@pytest.mark.parametrize("name", ["msf_aca", "eaanet"])
@torch.no_grad()
def test_a_hook_sees_one_whole_map(name, as_if_large):
    model, x, seen = create_model(name), torch.rand(1, 3, 64, 40), {}
    exact = exactly(model, x)
    convs = [module for module in model.modules() if type(module) is Conv]

    def note(module, inputs, output):
        seen.setdefault(module, []).append(output.shape)

    for conv in convs:
        conv.register_forward_hook(note)
    with use_backend("reference"):
        model(x)
    plain, seen = seen, {}
    assert_close(model(x), exact)
    assert seen == plain


@torch.no_grad()
def test_changed_weights_and_blocks_take_effect(as_if_large, tmp_path):
    model, x = reparameterize(create_model("lumen")), torch.rand(1, 3, 160, 24) / 3
    model(x)
    for parameter in model.parameters():
        parameter.mul_(0.9)
    assert_close(model(x), exactly(model, x))
    save_checkpoint(model, tmp_path / "folded.safetensors")
    assert torch.equal(reparameterize(create_model(tmp_path / "folded.safetensors"))(x), model(x))

    class Centred(Conv):
        def forward(self, x):
            return super().forward(x - whole_image().summary(x).mean)

    model.node_detail = Centred(model.node_detail.weight.shape[1], 12)
    assert_close(model(x), exactly(model, x))


@register_block("test_doubles_in_place")
class DoublesInPlace(Block):
    def __init__(self, in_channels):
        super().__init__(in_channels, reach=0)

    def forward(self, x):
        return x.mul_(2)


@torch.no_grad()
def test_a_block_that_changes_its_input_keeps_its_place_in_the_order(as_if_large, tmp_path):
    (tmp_path / "recipe.yaml").write_text("""
        nodes:
          stem: {block: conv, channels: 24}
          before: {block: conv}
          doubled: {block: test_doubles_in_place, from: stem}
          after: {block: conv, from: stem}
          kept: {block: global_pool}
          sum: {block: add, from: [before, after, doubled, kept]}
          output: {block: conv, channels: 3}
    """)
    model, x = create_model(tmp_path / "recipe.yaml"), torch.rand(1, 3, 64, 40)
    assert_close(model(x), exactly(model, x))


def test_threads_share_a_model(as_if_large):
    model, images = create_model("msf_aca"), torch.rand(4, 1, 3, 48, 40)
    run = torch.no_grad()(model)
    with ThreadPoolExecutor(4) as pool:
        for actual, image in zip(pool.map(run, images), images, strict=True):
            assert_close(actual, run(image))


def test_a_wrong_channel_count_is_still_an_error():
    with torch.no_grad(), pytest.raises(RuntimeError, match="channels"):
        rewritten(Conv(4, 2))(torch.rand(1, 5, 16, 16))
    conv = Conv(4, 2, 1)
    conv.bias = nn.Parameter(torch.zeros(1))
    with torch.no_grad(), pytest.raises(RuntimeError, match="bias"):
        rewritten(conv)(torch.rand(1, 4, 16, 16))
