from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lowlight.blocks import LGIFFB, Conv, DualAttention, LuminanceCurve
from lowlight.blocks.activation import activate
from lowlight.blocks.downsample import Downsample
from lowlight.blocks.pixel_shuffle import PixelShuffle
from lowlight.blocks.pixel_unshuffle import PixelUnshuffle
from lowlight.blocks.skip import Skip
from lowlight.blocks.spread import Spread
from lowlight.blocks.upsample import Upsample
from lowlight.fastpath import convolution, copying, dense_layer, onednn, rewritten
from lowlight.fastpath.composition import composed
from lowlight.fastpath.copying import concat
from lowlight.fastpath.direct_conv import direct_conv
from lowlight.fastpath.native import FUSED_ACTIVATIONS as FUSED
from lowlight.fastpath.nhwc_conv import gemm_conv, winograd_conv
from lowlight.models import Recipe
from lowlight.models.network import build_network

pytestmark = pytest.mark.usefixtures("instruction_set")
examples = settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


def _inside(x, layout):
    """A crop whose surroundings are NaN, so that reading past it shows."""
    whole = torch.full([size + 2 for size in x.shape], torch.nan).contiguous(memory_format=layout)
    return whole[1:-1, 1:-1, 1:-1, 1:-1].copy_(x)


LAYOUTS = {
    "nchw": lambda x: x,
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "cropped": lambda x: _inside(x, torch.contiguous_format),
    "cropped_channels_last": lambda x: _inside(x, torch.channels_last),
    "transposed": lambda x: x.mT.contiguous().mT,
    "expanded": lambda x: x[:1, :, :1].expand(x.shape),
}
layouts = st.sampled_from(list(LAYOUTS))
sizes = st.tuples(st.integers(1, 2), st.integers(1, 40), st.integers(1, 90))
small_sizes = st.tuples(st.integers(1, 2), st.integers(1, 18), st.integers(1, 30))
concatenated = st.lists(st.tuples(st.integers(1, 35), layouts), min_size=1, max_size=2)
sides = st.sampled_from([1, 3, 5, 7])


def noise(size, channels, layout="nchw"):
    return LAYOUTS[layout](torch.randn(size[0], channels, *size[1:]))


def assert_close(actual, exact, name=""):
    assert actual.shape == exact.shape, name
    error = (actual - exact).abs().max()
    assert error <= 2e-5 * exact.abs().max() + 1e-6, f"{name} is off by {error:.3g}"


def assert_rewrite(block, *inputs):
    assert_close(rewritten(block)(*inputs), deepcopy(block).double()(*(x.double() for x in inputs)))


def check_convolution(x, weight, groups, activation, stride=1, nchw=True):
    conv = Conv.holding(weight, torch.randn(len(weight)), groups, activation, stride=stride)
    reference, fast = deepcopy(conv).double(), rewritten(conv)
    if nchw:
        convolution.write_nchw(fast)
    leaves = x.detach().requires_grad_(), conv.weight, conv.bias
    wide = x.double().requires_grad_(), reference.weight, reference.bias
    exact = reference(wide[0])
    with torch.no_grad():
        assert_close(fast(x), exact)
    actual = fast(leaves[0])
    assert_close(actual, exact)
    grad = torch.randn(exact.shape) * (exact.abs() > 1e-4)  # at a kink, float32 may take the other side
    found = torch.autograd.grad(actual, leaves, grad), torch.autograd.grad(exact, wide, grad.double())
    for name, ours, theirs in zip(("x", "weight", "bias"), *found, strict=True):
        assert_close(ours, theirs, name)


@pytest.fixture
def by_onednn(monkeypatch):
    monkeypatch.setattr(dense_layer, "MAX_GEMM_MULTIPLICATIONS", dict.fromkeys(dense_layer.MAX_GEMM_MULTIPLICATIONS, 0))


def test_direct_convolution_and_its_gradients(launched, monkeypatch):
    monkeypatch.setattr(convolution, "MIN_PIXELS", 1)

    @examples
    @given(
        sizes, layouts, st.integers(1, 5), st.integers(1, 4), st.integers(1, 5), sides, sides, st.sampled_from(FUSED)
    )
    def check(size, layout, groups, inputs, outputs, height, width, activation):
        launched.clear()
        weight = torch.randn(groups * outputs, inputs, height, width) / (height * width) ** 0.5
        check_convolution(noise(size, groups * inputs, layout), weight, groups, activation)
        assert (launched["direct_conv_forward"] + launched["concat_conv1x1"], launched["direct_conv_backward"]) == (
            2,
            1,
        )

    check()


@pytest.mark.parametrize("layout", ["nchw", "channels_last"])
@pytest.mark.parametrize(("shape", "groups"), [((3, 24, 3, 3), 1), ((24, 1, 5, 5), 24), ((24, 3, 3, 3), 1)])
def test_direct_convolution_over_many_patches_and_threads(layout, shape, groups, three_threads):
    check_convolution(noise((1, 37, 421), shape[1] * groups, layout), torch.randn(shape) / 5, groups, "sigmoid")


@torch.no_grad()
def test_packed_weights_follow_every_change_and_go_with_their_owner(by_onednn):
    conv, x = Conv(16, 16, stride=2), noise((1, 40, 50), 16, "channels_last")
    for change in (lambda: None, lambda: conv.weight.mul_(2), lambda: conv.weight.data[3, 5, 1, 1].fill_(7)):
        change()
        assert_rewrite(conv, x)
        assert id(conv.weight) in onednn._packed
    held = len(onednn._packed)
    for _ in range(3):
        conv = Conv(16, 16, stride=2)
        assert_rewrite(conv, x)
    assert len(onednn._packed) <= held


def exact_conv(parts, weight, bias, activation="none", stride=1):
    padding = weight.shape[2] // 2, weight.shape[3] // 2
    out = F.conv2d(torch.cat(parts, 1).double(), weight.double(), bias.double(), stride, padding)
    return activate(out, activation)


def filters(outputs, parts, *sides):
    shape = outputs, sum(part.shape[1] for part in parts), *sides
    return torch.randn(shape) / torch.Size(shape[1:]).numel() ** 0.5, torch.randn(outputs)


@torch.no_grad()
def test_winograd_convolution():
    @examples
    @given(
        small_sizes,
        concatenated,
        st.integers(1, 50),
        layouts,
        st.sampled_from(FUSED),
        st.booleans(),
        st.none() | layouts,
    )
    def check(size, widths, outputs, weight_layout, activation, flipped, residual_layout):
        parts = [noise(size, *part) for part in widths]
        weight, bias = filters(outputs, parts, 3, 3)
        weight, residual = LAYOUTS[weight_layout](weight), residual_layout and noise(size, outputs, residual_layout)
        exact = exact_conv(parts, weight.flip(2, 3) if flipped else weight, bias, activation)
        actual = winograd_conv(parts, weight, bias, activation, 0.2, flipped=flipped, residual=residual)
        assert_close(actual, exact if residual is None else exact + residual)
        assert actual.is_contiguous(memory_format=torch.channels_last)

    check()


@torch.no_grad()
def test_gemm_convolution():
    @examples
    @given(
        small_sizes,
        concatenated,
        st.integers(1, 50),
        sides,
        sides,
        st.integers(1, 3),
        st.sampled_from(FUSED),
        st.none() | layouts,
    )
    def check(size, widths, outputs, height, width, stride, activation, residual_layout):
        parts = [noise(size, *part) for part in widths]
        weight, bias = filters(outputs, parts, height, width)
        exact = exact_conv(parts, weight, bias, activation, stride)
        residual = residual_layout and LAYOUTS[residual_layout](torch.randn(exact.shape))
        actual = gemm_conv(parts, weight, bias, activation, 0.2, stride=stride, residual=residual)
        assert_close(actual, exact if residual is None else exact + residual)

    check()


@pytest.mark.parametrize("layout", ["channels_last", "cropped_channels_last"])
@pytest.mark.parametrize(("sides", "stride"), [((3, 3), 2), ((5, 1), 1), ((1, 1), 3)])
@torch.no_grad()
def test_gemm_convolution_over_many_patches(layout, sides, stride):
    x = noise((1, 45, 201), 20, layout)
    weight, bias = filters(12, [x], *sides)
    assert_close(gemm_conv(x, weight, bias, "relu", stride=stride), exact_conv([x], weight, bias, "relu", stride))


@pytest.mark.parametrize("convolve", [winograd_conv, gemm_conv])
@pytest.mark.parametrize(("size", "channels"), [((2, 29, 230), 16), ((1, 9, 70), 136)])
@torch.no_grad()
def test_summed_kernels_on_threads_into_part_of_a_map(convolve, size, channels, three_threads):
    x, whole = noise(size, channels, "channels_last"), noise(size, channels + 8, "channels_last")
    weights, biases = zip(*(filters(channels, [x], *sides) for sides in ((1, 3), (3, 3), (3, 1))), strict=True)
    exact = whole.double()
    exact[:, 3:-5] = sum(exact_conv([x], *term) for term in zip(weights, biases, strict=True))
    convolve(x, weights, biases, out=whole[:, 3:-5])
    assert_close(whole, exact)


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@torch.no_grad()
def test_winograd_keeps_a_value_that_is_not_finite_to_its_neighbours(value):
    x, coarse, factor = noise((16, 12, 12), 20, "channels_last"), noise((16, 6, 6), 20), noise((16, 1, 1), 24)
    for image in range(16):  # at each place in a tile
        x[image, image + 4, 4 + image // 4, 4 + image % 4] = value
    weight, bias = filters(24, [x], 3, 3)
    exact = exact_conv([x + F.interpolate(coarse, scale_factor=2)], weight, bias, "leaky_relu").float() * factor
    actual = winograd_conv(x, weight, bias, "leaky_relu", 0.2, coarse=coarse, factor=factor)
    torch.testing.assert_close(actual, exact, rtol=0, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize(("channels", "activation"), [(5, "tanh"), (20, "leaky_relu"), (16, "gelu")])
@torch.no_grad()
def test_skips_and_factors_go_into_the_convolutions(channels, activation, launched):
    conv = {"block": "conv", "channels": channels, "activation": activation}
    nodes = {
        "stem": conv,
        "pool": {"block": "global_pool"},
        "fine": conv | {"from": "stem"},
        "scaled": {"block": "multiply", "from": ["fine", "pool"]},
        "down": conv | {"stride": 2},
        "coarse": {"block": "multiply", "from": ["down", "pool"]},
        "skip": {"block": "skip", "from": ["scaled", "coarse"]},
        "decoded": conv,
        "head": {"block": "conv", "channels": 3},
    }
    model, x = build_network(Recipe.parse({"nodes": nodes})), torch.rand(2, 3, 22, 30)
    launched.clear()
    assert_close(model(x), deepcopy(model).double()(x.double()))
    assert launched["copy_add"] == (channels < 8)  # the skip's own kernel, where Winograd's does not pay


def test_dense_convolution_in_bands(as_if_large, by_onednn, monkeypatch):
    monkeypatch.setattr(convolution, "MAX_VALUES_FOR_PYTORCH", 0)

    @settings(examples, max_examples=12)
    @given(sizes, layouts, sides, st.integers(1, 3), st.sampled_from([*FUSED, "gelu"]), st.booleans())
    def check(size, layout, side, stride, activation, nchw):
        x = noise((size[0], 6 * size[1], size[2]), 10, layout)
        check_convolution(x, torch.randn(13, 10, side, 3) / 5, 1, activation, stride, nchw)

    check()


def test_direct_convolution_has_second_derivatives_and_batched_gradients():
    x, weight, bias = torch.randn(1, 2, 9, 11), torch.randn(2, 1, 3, 3), torch.randn(2)
    grads = torch.randn(3, *x.shape)

    def derived(dtype):
        leaves = [tensor.to(dtype).requires_grad_() for tensor in (x, weight)]
        if dtype == torch.float32:
            out = direct_conv(*leaves, bias, "tanh")
        else:
            out = F.conv2d(*leaves, bias.double(), padding=1, groups=2).tanh()
        batched = torch.autograd.grad(out, leaves, grads.to(dtype), is_grads_batched=True, retain_graph=True)
        (slope,) = torch.autograd.grad(out.sum(), leaves[0], create_graph=True)
        return *batched, *torch.autograd.grad(slope.square().sum(), leaves)

    for exact, actual in zip(derived(torch.float64), derived(torch.float32), strict=True):
        assert_close(actual, exact)


@pytest.mark.parametrize("activation", FUSED)
@torch.no_grad()
def test_activations_at_their_extremes(activation):
    values = torch.cat([torch.logspace(-20, 30, 200), torch.linspace(0, 20, 200), torch.tensor([torch.inf, torch.nan])])
    x = torch.stack([values, -values])[None, None]
    actual = direct_conv(x, torch.ones(1, 1, 1, 1), torch.zeros(1), activation, 0.2)
    torch.testing.assert_close(actual, activate(x, activation), rtol=2e-6, atol=1e-30, equal_nan=True)


@torch.no_grad()
def test_concat(launched, monkeypatch):
    monkeypatch.setattr(copying, "MIN_CONCAT_VALUES", 0)

    @examples
    @given(sizes, st.lists(st.tuples(st.integers(1, 21), layouts), min_size=1, max_size=3), st.none() | layouts)
    def check(size, specs, added):
        launched.clear()
        parts = [noise(size, *spec) for spec in specs]
        residual = added and noise(size, sum(channels for channels, _ in specs), added)
        assert torch.equal(concat(parts, residual), torch.cat(parts, 1) + (residual if added else 0))
        assert launched["copy_add"] == 1

    check()


@torch.no_grad()
def test_pixel_shuffles():
    @examples
    @given(sizes, layouts, st.integers(1, 5), st.integers(1, 3))
    def check(size, layout, channels, factor):
        cells = noise(size, channels * factor**2, layout)
        pixels = F.pixel_shuffle(cells, factor)
        assert torch.equal(rewritten(PixelShuffle(cells.shape[1], factor))(cells), pixels)
        pixels = LAYOUTS[layout](pixels)
        assert torch.equal(rewritten(PixelUnshuffle(channels, factor))(pixels), F.pixel_unshuffle(pixels, factor))

    check()


@torch.no_grad()
def test_concat_conv1x1(launched):
    parts = st.lists(st.tuples(st.integers(1, 18), layouts, st.booleans()), min_size=1, max_size=3)

    @settings(examples, max_examples=50)
    @given(sizes, parts, st.integers(1, 40), st.integers(0, 3), st.none() | layouts, st.none() | layouts)
    def check(size, specs, outputs, gated, added, into):
        launched.clear()
        parts = [noise(size, channels, layout) for channels, layout, _ in specs]
        factors = [torch.randn(size[0], channels, 1, 1) if scaled else None for channels, _, scaled in specs]
        if gated < len(parts):
            factors[gated] = noise(size, 1)
        conv = Conv(sum(part.shape[1] for part in parts), outputs, 1)
        residual = added and noise(size, outputs, added)
        out = noise(size, outputs, into) if into not in (None, "expanded", "transposed") else None
        scaled = [part.double() * (1 if by is None else by) for part, by in zip(parts, factors, strict=True)]
        exact = deepcopy(conv).double()(torch.cat(scaled, 1)) + (residual if added else 0)
        actual = convolution.conv_of_concat(rewritten(conv), parts, factors, residual, out)
        assert_close(actual, exact)
        assert launched["concat_conv1x1"] == 1
        assert out is None or actual is out

    check()


@torch.no_grad()
def test_channel_pool(launched):
    @examples
    @given(sizes, st.integers(1, 6), st.booleans())
    def check(size, quads, cropped):
        x = noise(size, 4 * quads, "cropped_channels_last" if cropped else "channels_last")
        x[0, -1, 0, 0] = torch.nan
        exact = torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)
        torch.testing.assert_close(rewritten(DualAttention(4 * quads)).pool_channels(x), exact, equal_nan=True)

    check()
    assert launched["channel_pool"]


@torch.no_grad()
def test_bounded_curve(launched):
    @examples
    @given(sizes, layouts, layouts, st.integers(1, 4), st.integers(1, 8))
    def check(size, first, second, channels, steps):
        launched.clear()
        image, maps = LAYOUTS[first](noise(size, channels).sigmoid()), noise(size, channels * steps, second)
        assert_rewrite(LuminanceCurve((channels, channels * steps)), image, maps)
        assert launched == {"bounded_curve": 1}

    check()


@torch.no_grad()
def test_lg_iffb_local_branch(launched, three_threads):
    @settings(examples, max_examples=12)
    @given(st.integers(1, 2), st.sampled_from([1, 27, 28, 29, 58]), st.sampled_from([2, 59, 60, 61, 122]), st.data())
    def check(batch, height, width, data):
        launched.clear()
        block = LGIFFB(4 * data.draw(st.integers(1, 3)), expansion=data.draw(st.sampled_from([1, 2, 3, 7])))
        for parameter in block.parameters():
            parameter.mul_(2)
        x = noise((batch, height, width), block.quarter, data.draw(layouts))
        found = rewritten(block).local_branch(x)
        for actual, exact in zip(found, block.double().local_branch(x.double()), strict=True):
            assert_close(actual, exact)
        assert launched == {"lg_iffb_local_branch": 1}

    check()


@torch.no_grad()
def test_spread(launched, three_threads):
    @examples
    @given(sizes | st.just((1, 130, 257)), layouts, st.integers(1, 4), st.integers(1, 50))
    def check(size, layout, channels, cells):
        x, grid = noise(size, channels, layout), noise((size[0], cells, 3), channels, layout)
        assert_rewrite(Spread((channels, channels)), x, grid)

    check()
    assert launched["spread"] > 0


@pytest.mark.parametrize("layout", ["nchw", "cropped", "expanded"])
@torch.no_grad()
def test_downsample(layout, launched):
    x = noise((2, 21, 75), 3, layout)
    x[0, 1, 0, 3] = torch.nan
    torch.testing.assert_close(rewritten(Downsample(3, 3))(x), F.avg_pool2d(x, 3), equal_nan=True)
    assert launched == {"area_average": 1}


@torch.no_grad()
def test_upsample(launched, three_threads):
    @examples
    @given(sizes, layouts, st.integers(1, 35), st.integers(1, 4))
    def check(size, layout, channels, factor):
        launched.clear()
        x, block = noise(size, channels, layout), Upsample(channels, factor)
        assert_close(rewritten(block)(x), F.interpolate(x.double(), scale_factor=factor, mode="bilinear"))
        assert launched == {"spread": 1}

    check()


@torch.no_grad()
def test_skip(launched):
    @examples
    @given(sizes, layouts, layouts, st.integers(1, 20), st.integers(1, 3))
    def check(size, first, second, channels, factor):
        fine = noise((size[0], size[1] * factor, size[2] * factor), channels, first)
        coarse = noise(size, channels, second)
        exact = fine + coarse.repeat_interleave(factor, 2).repeat_interleave(factor, 3)
        assert torch.equal(rewritten(Skip((channels, channels), factor))(fine, coarse), exact)

    check()
    assert launched["copy_add"]


@torch.no_grad()
def test_composed_convolutions_agree_up_to_the_edges(as_if_large):
    @examples
    @given(sizes, st.sampled_from([1, 3, (1, 3)]), st.sampled_from([1, 3, 5, (3, 1)]))
    def check(size, first_kernel, second_kernel):
        first, second, source = Conv(1, 20, first_kernel), Conv(20, 5, second_kernel), noise(size, 1)
        actual = composed(rewritten(first), rewritten(second), source, first(source))
        assert_close(actual, second.double()(first.double()(source.double())))

    check()
