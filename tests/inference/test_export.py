import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from onnxruntime.transformers.float16 import convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

import lowlight
from lowlight import LowlightError
from lowlight.blocks import whole_image
from lowlight.inference.export import checking, export
from lowlight.kernels import Stop, stopping_depth
from lowlight.kernels.tone.reference import shoulder

# Every kind of whole-image statistic, the stopping loop, folding and padding, in a model that exports quickly.
RECIPE = """
nodes:
  view: {block: overview, size: 8}
  map: {block: spread, from: [input, view]}
  lit: {block: add, from: [input, map]}
  half: {block: downsample}
  stem: {block: conv, channels: 4}
  folds: {block: multi_scale_conv, kernels: [3, [1, 3]]}
  contrast: {block: aiceb, from: [folds, folds], steps: 3, threshold: 0.1, patience: 1}
  up: {block: upsample}
  head: {block: conv, channels: 3, init_scale: 0.1}
"""


@pytest.fixture(autouse=True)
def small_checks(monkeypatch):
    monkeypatch.setattr(checking, "total_memory", lambda device: 1 << 31)
    monkeypatch.setattr(checking, "CHECKED", ((2, 41, 59), (1, 1, 1)))


@pytest.fixture
def model(tmp_path):
    torch.manual_seed(0)
    (tmp_path / "model.yaml").write_text(RECIPE)
    return lowlight.create_model(tmp_path / "model.yaml").eval()


def test_onnx_is_standard_and_takes_any_size(cli, model, tmp_path):
    path = tmp_path / "model.onnx"
    lowlight.save_checkpoint(model, tmp_path / "model.safetensors")
    assert cli("export", tmp_path / "model.safetensors", "-o", path)[0] == 0
    proto = onnx.load(path)
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in proto.graph.node} == {""} and not proto.functions
    assert [axis.dim_param for axis in proto.graph.input[0].type.tensor_type.shape.dim] == ["N", "", "H", "W"]
    assert b".py" not in path.read_bytes()

    x = torch.rand(2, 3, 401, 599) * 0.2
    (output,) = onnxruntime.InferenceSession(path).run(None, {"image": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(output), model(x), atol=1e-4, rtol=0)


def test_only_its_own_file_is_replaced(cli, checkpoint, tmp_path):
    command = ("export", checkpoint, "--size", "6x4", "-o", path := tmp_path / "model.pt2")
    path.write_text("mine")
    assert "did not write it" in cli(*command)[1] and path.read_text() == "mine"
    assert cli(*command, "--overwrite")[0] == cli(*command)[0] == 0
    assert "WIDTHxHEIGHT" in cli("export", checkpoint, "--size", "6x0", "-o", path)[1]


def test_a_full_disk_gives_one_line_and_no_leftovers(cli, checkpoint, tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        status, text = cli("export", checkpoint, "--size", "6x4", "-o", tmp_path / "model.pt2")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and "model.pt2" in text and "\n" not in text
    assert not list(tmp_path.iterdir())


def in_float16(path, x):
    """The file's result in float32, and in true float16. onnxruntime on a CPU would compute that in float32."""
    half = convert_float_to_float16(onnx.load(path), keep_io_types=True)
    OnnxModel(half).topological_sort()
    feed = {"image": np.ascontiguousarray(x, np.float32)}
    return onnxruntime.InferenceSession(path).run(None, feed)[0], ReferenceEvaluator(half).run(None, feed)[0]


def test_the_default_model_at_a_fixed_size_has_no_shape_arithmetic_and_survives_float16(dark, tmp_path):
    export(lowlight.create_model("lumen", pretrained=True), path := tmp_path / "lumen.onnx", size=(13, 3840))
    graph = onnx.load(path).graph
    assert [axis.dim_value for axis in graph.input[0].type.tensor_type.shape.dim] == [1, 3, 13, 3840]
    assert not {node.op_type for node in graph.node} & {"Shape", "Range", "Cast"}  # which OpenCV's dnn cannot load
    pools = [{option.name: option for option in node.attribute} for node in graph.node if node.op_type == "AveragePool"]
    assert all(pool["count_include_pad"].i for pool in pools)  # it ignores 0
    strip = np.tile(dark[200:213, :480], (1, 8, 1)).transpose(2, 0, 1)[None] / 255
    night = strip / 10
    night[..., 4:8, 4:8] = 1
    for x in (strip, night):
        np.testing.assert_allclose(*in_float16(path, x), atol=3 / 255)


class Statistics(torch.nn.Module):
    """Each kind of sum over pixels, on planes that are large, faint, and flat but for one bright pixel."""

    def forward(self, x):
        source, planes = whole_image(), x * torch.tensor([400, 0.1, 1000])[:, None, None]
        summary, shift = source.summary(planes), source.softmax_pool(x, x)[0, 0, 0, :, None, None]
        shift = shift + source.products(planes, x).cosine[0, 0, 0, :, None, None]
        scores = torch.tanh((planes - summary.mean) / summary.std)
        return scores + shift + source.spread(source.overview(x, 24), x)


@pytest.mark.parametrize("size", [(48, 3840), (3840, 48)])
def test_positions_sums_and_variances_survive_float16(size, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "statistics.onnx"
    if not path.exists():
        export(Statistics(), path)
    x = np.random.default_rng(0).random((1, 3, *size)) * np.linspace(0.2, 1, size[0])[:, None]
    x[:, 2] = 0
    x[:, 2, 5, 5] = 1
    np.testing.assert_allclose(*in_float16(path, x), atol=0.01)


def test_the_program_needs_only_torch(model, tmp_path):
    export(model, tmp_path / "model.pt2")
    program, x = torch.export.load(tmp_path / "model.pt2"), torch.rand(1, 3, 33, 90) * 0.2
    assert "lowlight" not in program.graph_module.code
    torch.testing.assert_close(program.module()(x), model(x), atol=1e-4, rtol=0)


class Coarse(torch.nn.Module):
    def forward(self, x):
        cells = torch.nn.functional.interpolate(x, [(side + 11) // 12 for side in x.shape[2:]], mode="bilinear")
        return x + torch.nn.functional.conv2d(cells, torch.ones(3, 3, 1, 1)).mean((2, 3), keepdim=True)


def test_the_program_takes_an_image_that_shrinks_to_one_pixel(tmp_path):
    export(Coarse(), tmp_path / "model.pt2")
    x = torch.rand(1, 3, 3, 2)
    torch.testing.assert_close(torch.export.load(tmp_path / "model.pt2").module()(x), Coarse()(x))


class Ratio(torch.nn.Module):
    def forward(self, x):
        return x / (x.amax(1, keepdim=True) + 1e-8)


class Angle(torch.nn.Module):
    def forward(self, x):
        return torch.atan2((x - 0.1).relu() - (0.05 - x).relu(), x.flip(3) - 0.15) + x.clamp(0.1, 1)


def test_angles_on_the_axis_and_mixed_bounds_export(tmp_path):
    assert export(Angle(), tmp_path / "model.onnx", size=(16, 16)) < 1e-5


def test_an_epsilon_is_not_optimised_away(tmp_path):
    export(Ratio(), path := tmp_path / "model.onnx", size=(16, 16))
    assert not onnxruntime.InferenceSession(path).run(None, {"image": np.zeros((1, 3, 16, 16), np.float32)})[0].any()


@pytest.mark.parametrize("gain", [1, 30, 2000])
def test_the_shoulder_survives_float16(gain):
    terms = [torch.linspace(0, 1, 256).square().half(), torch.tensor(gain).half(), torch.tensor(0.95).half()]
    exact = shoulder(*(term.double() for term in terms))
    torch.testing.assert_close(shoulder(*terms).double(), exact, atol=0.5 / 255, rtol=0)


def test_float16_stops_the_loop_at_the_same_depth():
    """The confidence is near 0.7, where float16's steps are as large as the threshold."""
    stop = Stop(torch.full((24,), 0.4 / 24), torch.zeros(1), 5e-4)
    start = 1 + 2 * torch.rand(100, 1, 24, generator=torch.Generator().manual_seed(0))
    for change, depth in [(4.5e-3, 3), (7e-3, 10)]:  # a fifth under the threshold, and a fifth over
        var = start + change * torch.arange(10)[:, None]
        assert stopping_depth(var, stop).tolist() == stopping_depth(var.half(), stop).tolist() == [depth] * 100


class Unfaithful(torch.nn.Module):
    def forward(self, x):
        return x + 0.001 * torch.compiler.is_exporting()


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
def test_the_node_that_differs_is_named(suffix, tmp_path):
    (tmp_path / "model.yaml").write_text("nodes: {first: {block: conv}, second: {block: conv}, third: {block: conv}}")
    model = lowlight.create_model(tmp_path / "model.yaml")
    model.node("second").register_forward_hook(lambda module, inputs, output: Unfaithful()(output))
    with pytest.raises(LowlightError, match="node 'second' is the first"):
        export(model, tmp_path / f"model{suffix}", size=(8, 8))


class FoldsWrongly(torch.nn.Module):
    def forward(self, x):
        return x + 0.01

    def folded(self):
        return torch.nn.Identity()


def test_the_file_is_compared_with_the_unfolded_model(tmp_path):
    with pytest.raises(LowlightError, match="folding changes FoldsWrongly"):
        export(FoldsWrongly(), tmp_path / "model.pt2", size=(8, 8))


def test_a_size_too_large_to_run_is_checked_on_a_smaller_twin(gain_model, tmp_path):
    assert export(gain_model, tmp_path / "model.onnx", size=(20_000, 24_000)) < 1e-5


class MagnifiesRounding(Unfaithful):
    def forward(self, x):
        return super().forward(x + 4000 - 4000)


def test_a_model_may_differ_by_a_multiple_of_its_own_rounding(tmp_path):
    assert 1e-4 < export(MagnifiesRounding(), tmp_path / "model.pt2", size=(8, 8)) < 2e-3


def test_a_file_that_fails_its_check_is_not_kept(tmp_path):
    with pytest.raises(LowlightError, match="from the trained one"):
        export(Unfaithful(), tmp_path / "model.pt2")
    with pytest.raises(LowlightError, match=r"must end in \.onnx"):
        export(Unfaithful(), tmp_path / "model.tflite")
    assert not list(tmp_path.iterdir())
