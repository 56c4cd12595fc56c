import onnx
import onnxruntime
import pytest
import torch

import lowlight
from lowlight import LowlightError
from lowlight.inference import export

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
    monkeypatch.setattr(export, "CHECKED", ((2, 41, 59), (1, 1, 1)))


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
    assert "exists" in cli("export", tmp_path / "model.safetensors", "-o", path)[1]


def test_the_program_needs_only_torch(model, tmp_path):
    export.export(model, tmp_path / "model.pt2")
    program, x = torch.export.load(tmp_path / "model.pt2"), torch.rand(1, 3, 33, 90) * 0.2
    assert "lowlight" not in program.graph_module.code
    torch.testing.assert_close(program.module()(x), model(x), atol=1e-4, rtol=0)


class Unfaithful(torch.nn.Module):
    def forward(self, x):
        return x + 0.01 * torch.compiler.is_exporting()


def test_a_file_that_fails_its_check_is_not_kept(tmp_path):
    with pytest.raises(LowlightError, match="from PyTorch"):
        export.export(Unfaithful(), tmp_path / "model.pt2")
    with pytest.raises(LowlightError, match=r"must end in \.onnx"):
        export.export(Unfaithful(), tmp_path / "model.tflite")
    assert not list(tmp_path.iterdir())
