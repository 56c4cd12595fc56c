"""The hand-written backward passes and the batched weights, against autograd on the blocks as they are written."""

from copy import deepcopy

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lowlight import create_model
from lowlight.benchmarks.cases import Case
from lowlight.benchmarks.counting import OpCounter, count_cases
from lowlight.blocks import AFAB, IAB, MFAB, Conv, DualAttention
from lowlight.blocks.activation import activate
from lowlight.fastpath import rewritten
from lowlight.fastpath.dense_conv import dense_conv
from lowlight.fastpath.table import REWRITES
from lowlight.kernels import use_backend

pytestmark = pytest.mark.usefixtures("as_if_large")


def assert_all_close(found, exact, tolerance=1e-4):
    for index, (ours, theirs) in enumerate(zip(found, exact, strict=True)):
        assert (ours - theirs).abs().max() <= tolerance * theirs.abs().max() + 1e-7, index


def in_both_precisions(block, x, derive):
    wide, x = deepcopy(block).double(), x.contiguous(memory_format=torch.channels_last)
    leaves = [x.requires_grad_(), *block.parameters()], [x.detach().double().requires_grad_(), *wide.parameters()]
    return derive(rewritten(block)(x), leaves[0]), derive(wide(leaves[1][0]), leaves[1])


@pytest.mark.usefixtures("instruction_set", "three_threads")
@pytest.mark.parametrize(("batch", "channels"), [(1, 40), (4, 16)])
def test_mfab(batch, channels, launched):
    x = torch.randn(batch, channels, 43, 51)
    grad = torch.randn_like(x)
    found = in_both_precisions(MFAB(channels), x, lambda y, leaves: torch.autograd.grad(y, leaves, grad.to(y.dtype)))
    assert_all_close(*found, tolerance=5e-3)  # float32 takes the other side of a few kinks
    kernels = "winograd_weight_gradient", "weight_gradient", "channel_pool_backward"
    assert [launched[kernel] for kernel in kernels] == [4, 3, 1]


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize(
    "build",
    [lambda: DualAttention(20), lambda: Conv(20, 37, 1), lambda: Conv(20, 17, (3, 5), activation="tanh", bias=False)],
)
def test_smooth_blocks_with_tied_channels(build, launched):
    x = torch.randn(3, 20, 9, 10).round().clamp(max=0)
    assert_all_close(*in_both_precisions(build(), x, lambda y, leaves: torch.autograd.grad(y.sin().sum(), leaves)))
    assert launched["weight_gradient"] == 1


@pytest.mark.usefixtures("instruction_set", "three_threads")
@settings(max_examples=12, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    shape=st.tuples(st.integers(2, 3), st.sampled_from([16, 19, 24, 35]), st.integers(8, 23), st.integers(9, 30)),
    outputs=st.sampled_from([16, 21, 24, 48]),  # at least a vector of AVX-512
    activation=st.sampled_from(["none", "relu", "leaky_relu", "sigmoid", "tanh"]),
    frozen=st.booleans(),
)
def test_winograd_gradients(shape, outputs, activation, frozen, launched):
    torch.manual_seed(0)
    launched.clear()
    x = torch.rand(shape[0], shape[1] + 2, *shape[2:]).contiguous(memory_format=torch.channels_last)[:, 1:-1]
    tensors = [x, torch.randn(outputs, shape[1], 3, 3) / shape[1], torch.randn(outputs)]
    wide, count = [tensor.double() for tensor in tensors], 1 if frozen else 3
    leaves, wide_leaves = ([tensor.requires_grad_() for tensor in given[:count]] for given in (tensors, wide))
    inner = torch.nn.functional.conv2d(*wide, padding=1)
    grad = torch.randn_like(inner) * (inner.abs() > 1e-4)  # rounding decides the slope at a kink
    exact = torch.autograd.grad(activate(inner, activation, 0.2), wide_leaves, grad)
    assert_all_close(torch.autograd.grad(dense_conv(*tensors, activation, 0.2), leaves, grad.float()), exact, 2e-5)
    assert (launched["winograd_conv"], launched["winograd_weight_gradient"]) == (2, not frozen)


@pytest.mark.usefixtures("instruction_set")
@pytest.mark.parametrize("order", [1, 2])
def test_afab(order, launched):
    block, levels = AFAB([13] * 3), [torch.rand(2, 13, 5, 7).to(memory_format=torch.channels_last) for _ in range(3)]

    def derive(block, levels):
        leaves = [*(level.requires_grad_() for level in levels), *block.parameters()]
        y = block(*levels)
        grads = torch.autograd.grad(y.sin().sum(), leaves, create_graph=order == 2)
        return (y, *grads) if order == 1 else torch.autograd.grad(grads[0].square().sum(), leaves)

    exact = derive(deepcopy(block).double(), [level.double() for level in levels])
    assert_all_close(derive(rewritten(block), levels), exact)
    assert launched["weighted_sum"] == 1


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("block", "convolutions"), [("lg_iffb", 8), ("mfab", 8), ("aiceb, from: [a, a], steps: 2", 3)])
def test_convolutions_that_are_merged_for_a_gpu(block, convolutions, layout, tmp_path):
    nodes = f"a: {{block: conv, channels: 16}}, b: {{block: {block}}}, c: {{block: conv, channels: 3}}"
    (tmp_path / "recipe.yaml").write_text(f"nodes: {{{nodes}}}")
    model, x = create_model(tmp_path / "recipe.yaml").to(memory_format=layout), torch.rand(2, 3, 9, 11)
    next(model.node("b").parameters()).requires_grad_(False)

    def derive(model, x):
        y = model(x)
        return y, *torch.autograd.grad(y.sin().sum(), [weight for weight in model.parameters() if weight.requires_grad])

    with OpCounter() as counter:
        found = derive(model, x)
    with use_backend("reference"):
        assert_all_close(found, derive(deepcopy(model).double(), x.double()))
    assert counter.ops["convolution"] == convolutions + 2


def test_channel_pooling_where_there_is_no_kernel():
    block, x = DualAttention(6).double(), torch.randn(2, 6, 4, 5, dtype=torch.float64, requires_grad=True)
    found, exact = ((y, *torch.autograd.grad(y.sin().sum(), x)) for y in (rewritten(block)(x), block(x)))
    assert_all_close(found, exact, 1e-12)


@pytest.mark.parametrize("attention", [None, "dual_attention"])
def test_second_derivatives(attention):
    def derive(y, leaves):
        (slope,) = torch.autograd.grad(y.square().sum(), leaves[0], create_graph=True)
        return torch.autograd.grad(slope.square().sum(), leaves)

    assert_all_close(*in_both_precisions(MFAB(16, attention=attention), torch.randn(1, 16, 9, 9), derive))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_weights_that_are_summed_and_cast_together(layout, tmp_path):
    (tmp_path / "recipe.yaml").write_text("""
        nodes:
          a: {block: multi_scale_conv, channels: 5}
          frozen: {block: acb}
          b: {block: acb}
          again: {same_as: b}
          c: {block: conv, channels: 3, bias: false}
    """)
    model, x = create_model(tmp_path / "recipe.yaml").to(memory_format=layout), torch.rand(2, 3, 8, 8)
    model.node("frozen").requires_grad_(False)

    def gradients(backend, node):
        model.zero_grad()
        with use_backend(backend), torch.autocast("cpu", torch.bfloat16):
            model.trace(x, [node])[1][node].float().square().sum().backward()
        return {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}

    for node in ("a", "c"):
        found, plain = gradients("auto", node), gradients("reference", node)
        assert found.keys() == plain.keys()
        assert_all_close(found.values(), plain.values(), 2e-2)
        assert len({grad.data_ptr() for grad in found.values()}) == len(found)


@pytest.mark.parametrize(
    ("kind", "method", "edited"),
    [
        (DualAttention, "gates", lambda self, x: [x.mean((2, 3), keepdim=True)] * 2),
        (AFAB, "level_weights", lambda self, total: [total.mean((2, 3), keepdim=True)] * 2),
        (IAB, "forward", lambda self, x: self.reduce(torch.cat([layer(x) for layer in self.layers], 1))),
    ],
)
def test_a_block_whose_source_is_edited_trains_as_it_is_written(kind, method, edited, monkeypatch, tmp_path):
    monkeypatch.setattr(kind, method, edited)
    monkeypatch.setitem(REWRITES, kind, (kind.forward, REWRITES[kind][1]))
    nodes = "a: {block: conv, channels: 16}, b: {block: mfab}, c: {block: afab, from: [a, b]}"
    (tmp_path / "recipe.yaml").write_text(f"nodes: {{{nodes}, d: {{block: conv, channels: 3}}}}")
    model, x = create_model(tmp_path / "recipe.yaml"), torch.rand(1, 3, 12, 12)
    with OpCounter():
        as_on_a_gpu = model(x)
    assert_all_close([model(x), as_on_a_gpu], [deepcopy(model).double()(x.double())] * 2)


@pytest.mark.parametrize(("name", "kernel"), [("msf_aca", "lg_iffb_local_branch"), ("eaanet", "channel_pool")])
def test_a_model_built_in_inference_mode_keeps_its_fast_path(name, kernel, launched, caplog):
    with torch.inference_mode():
        model = create_model(name).eval()
        launched.clear()
        model(torch.rand(1, 3, 32, 32))
    assert launched[kernel] and not caplog.records


@pytest.mark.parametrize(("name", "most"), [("msf_aca", 230), ("eaanet", 850)])
def test_launches_of_a_step(name, most):
    case = Case("training", name, "step", (1, 3, 16, 16), torch.device("cpu"), torch.bfloat16)
    ((*_, launches, _, _),) = count_cases([case], [])
    assert int(launches) <= most


def test_a_hook_may_change_an_output_in_place(tmp_path):
    (tmp_path / "recipe.yaml").write_text("nodes: {a: {block: acb, channels: 8}, b: {block: conv, channels: 3}}")
    model, x = create_model(tmp_path / "recipe.yaml"), torch.rand(1, 3, 16, 16)
    model.node("b").register_forward_pre_hook(lambda _, inputs: inputs[0].neg_())
    wide = deepcopy(model).double()
    exact = torch.autograd.grad(wide(x.double()).sum(), wide.parameters())
    assert_all_close(torch.autograd.grad(model(x).sum(), model.parameters()), exact)
