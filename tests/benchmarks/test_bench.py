import json
import os
import re
import statistics
from types import SimpleNamespace

import pytest
import torch
from typer.testing import CliRunner

from lowlight import LowlightError
from lowlight.benchmarks import allocator, inference_suite, kernel_suite, report, runner, runtimes, timing
from lowlight.benchmarks.counting import OpCounter
from lowlight.benchmarks.selection import select
from lowlight.blocks import BLOCKS
from lowlight.cli.app import app
from lowlight.kernels.backends import why_unavailable

CPU = torch.device("cpu")


@pytest.fixture
def bench(monkeypatch, request):
    if "tuned" not in request.fixturenames:  # a process for the rivals takes seconds to start
        monkeypatch.setattr(allocator, "is_tuned", lambda _: False)
    monkeypatch.setattr(runner, "measure_floors", lambda *_: timing.Floors(1e9, 1e9))
    monkeypatch.setattr(timing.gc, "collect", lambda: 0)
    return lambda *words: CliRunner().invoke(app, ["bench", "--device", "cpu", "--seconds", "0.001", *map(str, words)])


@pytest.fixture
def tuned():
    if not allocator.is_tuned(CPU):
        pytest.skip("only glibc's allocator is tuned")


def test_selectors():
    cases = select(["kernels:loop,ssim:paper,2x3x20x30:backward:bfloat16"], CPU)
    assert [(case.name, case.shape) for case in cases] == [
        ("loop", (1, 24, 400, 600)),
        ("loop", (2, 3, 20, 30)),
        ("ssim", (1, 3, 400, 600)),
        ("ssim", (2, 3, 20, 30)),
    ]
    assert {(case.mode, case.dtype) for case in cases} == {("backward", torch.bfloat16)}
    assert {case.suite for case in select(["all:small"], CPU)} == {"kernels", "inference", "training"}
    assert ("loop", (1, 24, 400, 600)) in [(case.name, case.shape) for case in select([], CPU)]


@pytest.mark.parametrize("suite", ["inference:forward", "training:step"])
def test_any_recipe_is_a_case(suite):
    names = ["retinexformer", "ablations/msf_aca/model_a", "mine.yaml"]
    cases = select([f"{suite}:{','.join(names)}:thumbnail"], CPU)
    assert [(case.name, case.shape) for case in cases] == [(name, (1, 3, 120, 160)) for name in names]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["kernel"], "did you mean 'kernels'"),
        (["kernels:lop"], "did you mean 'loop'"),
        (["training:retinexformr"], "did you mean 'retinexformer'"),
        (["--json", "--markdown"], "choose one"),
        (["inference:1x4x8x8"], "3 channels"),
        (["kernels:400x600"], "a shape is written"),
        (["--rivals", "openvin"], "did you mean 'openvino'"),
        (["--plot", "plot.txt"], "ends in .png"),
    ],
)
def test_bad_words_are_named(bench, words, message):
    error = bench(*words).exception
    assert isinstance(error, LowlightError)
    assert message in str(error)


def test_table_json_and_plot(bench, tmp_path):
    pytest.importorskip("matplotlib")
    selectors = ["kernels:1x6x12x13", "inference:lumen:1x3x16x24", "training:lumen:1x3x16x24"]
    result = bench(*selectors, "--rivals", "eager", "-o", tmp_path / "out.json", "--plot", tmp_path / "out.svg")
    assert result.exit_code == 0, result.output
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert len(results) == 2 * len(kernel_suite.OPS) + 3
    for row in (entry["contenders"] for entry in results):
        assert row["eager"]["ratio"] == pytest.approx(row["eager"]["ms"] / row["lowlight"]["ms"])
    assert results[0]["floor"]["bytes"] == 4 * (3 + 6 + 3) * 12 * 13
    assert results[-3]["contenders"]["eager"]["difference"] < 1e-4
    assert "loop_stop forward+backward 1x6x12x13" in result.stdout
    assert "lumen step+perceptual" in (tmp_path / "out.svg").read_text()


@pytest.mark.parametrize(("broken", "exit_code"), [("eager", 0), ("lowlight", 1)])
def test_a_failure_is_a_result_and_ours_fails_the_run(bench, monkeypatch, broken, exit_code):
    prepare = kernel_suite.prepare
    monkeypatch.setattr(kernel_suite, "prepare", lambda case, name: 1 / 0 if name == broken else prepare(case, name))
    result = bench("kernels:curve:forward:1x3x4x4", "--rivals", "eager", "--json")
    contenders = json.loads(result.stdout)["results"][0]["contenders"]
    assert [name for name, row in contenders.items() if "ms" not in row] == [broken]
    assert "ZeroDivisionError" in contenders[broken]["error"]
    assert result.exit_code == exit_code


# A block that notes how many page faults it takes to fill 64 MB that were just freed. A default malloc unmaps them.
FAULT_COUNTER = """
import multiprocessing, resource, torch
from lowlight import Block, register_block

@register_block("fault_counter")
class FaultCounter(Block):
    def __init__(self, in_channels: int) -> None:
        super().__init__(in_channels, reach=0)

    def forward(self, x):
        if x.shape[2] == 11:
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            bytes([1]) * 64_000_000
            faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
            with open("rival" if multiprocessing.parent_process() else "ours", "a") as file:
                print(faults, file=file)
        return x
"""


def test_only_rivals_get_the_tuned_allocator_and_their_memory_still_counts(bench, tuned, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plugin.py").write_text(FAULT_COUNTER)
    (tmp_path / "counter.yaml").write_text("nodes: {output: {block: fault_counter}}")
    try:
        result = bench("inference:counter.yaml:1x3x11x8,1x3x11x9", "--plugin", "plugin.py", "--rivals=eager", "--json")
    finally:
        BLOCKS.pop("fault_counter", None)
    document = json.loads(result.stdout)
    ours, rival = (statistics.median(map(int, (tmp_path / name).read_text().split())) for name in ("ours", "rival"))
    assert rival < 5 < ours
    assert "mmap_max=0" in document["machine"]["allocator"]["rivals"]
    assert "mmap_max=0" not in os.environ.get("GLIBC_TUNABLES", "")
    peak = document["results"][1]["contenders"]["eager"]["peak_mb"]  # the first case has left 64 MB on the heap
    assert peak is None or 55 < peak < 80


@pytest.mark.parametrize(
    ("picked", "dtype", "expected"),
    [
        ("f32", "float32", {"onnxruntime": "float32", "openvino": "float32"}),
        ("f32", "bfloat16", {}),
        ("bf16", "float32", {"onnxruntime": "float32", "openvino": "float32", "openvino_default": "bfloat16"}),
        ("bf16", "bfloat16", {"openvino": "bfloat16"}),
        ("bf16", "float16", {}),
    ],
)
def test_runtimes_run_at_our_precision_and_at_their_own(bench, monkeypatch, picked, dtype, expected):
    properties = {
        "INFERENCE_PRECISION_HINT": SimpleNamespace(get_type_name=lambda: picked),
        "OPTIMIZATION_CAPABILITIES": ["FP32", picked.upper()],
    }
    asked = []
    monkeypatch.setattr(runtimes, "_core", lambda: SimpleNamespace(get_property=lambda _, key: properties[key]))
    monkeypatch.setattr(inference_suite, "_graph_and_input", lambda case: (b"", torch.zeros(case.shape)))
    monkeypatch.setattr(runtimes, "onnxruntime", lambda _, x: asked.append(x.dtype) or x.clone)
    monkeypatch.setattr(runtimes, "openvino", lambda _, x, dtype: asked.append(dtype) or x.clone)
    document = json.loads(bench(f"inference:sci:1x3x8x8:{dtype}", "--rivals", "onnxruntime,openvino", "--json").stdout)
    rivals = {name: row for name, row in document["results"][0]["contenders"].items() if name != "lowlight"}
    assert {name: row["precision"] for name, row in rivals.items()} == expected
    assert asked == [getattr(torch, name) for name in expected.values()]
    assert ("OpenVINO's default (bfloat16)" in report.markdown(document)) == ("openvino_default" in expected)


def test_the_report_says_when_we_do_not_compute_in_the_precision_asked_for(bench):
    text = bench("inference:zero_dce:1x3x8x8:bfloat16", "--rivals", "none", "--markdown").stdout
    assert ("zero_dce bfloat16 (ours in float32)" in text) == (not why_unavailable("cpu"))


def test_markdown_has_a_table_for_each_suite(bench, tmp_path):
    selectors = ["kernels:curve:1x3x4x4", "inference:sci:1x3x8x8"]
    text = bench(*selectors, "--rivals", "eager", "--markdown", "-o", tmp_path / "out.json").stdout
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line.startswith("| ")]
    assert rows[0] == ["Case", "Shape", "Ours, ms", "Eager", "Share of floor"]
    assert [row[0] for row in rows if "-" not in row[0]] == [
        "Case",
        "curve forward",
        "curve forward+backward",
        "Case",
        "sci",
    ]
    eager = json.loads((tmp_path / "out.json").read_text())["results"][-1]["contenders"]["eager"]
    assert rows[-1][3] == f"{eager['ratio']:.2f}x"


def test_a_rival_that_is_not_compiled_in_time_is_left_out(bench):
    result = bench("kernels:curve:forward:1x3x4x4", "--rivals", "compile", "--jobs", 1, "--limit", 0, "--json")
    contenders = json.loads(result.stdout)["results"][0]["contenders"]
    assert "out of time" in contenders["compile"]["error"]
    assert contenders["lowlight"]["ms"] > 0


@pytest.mark.parametrize("name", ["msf_aca", "eaanet"])
def test_rivals_are_given_the_same_function(name):
    (case,) = select([f"inference:{name}:1x3x24x40"], CPU)
    (ours,) = inference_suite.prepare(case, "lowlight")
    for run in inference_suite.prepare(case, "eager"):
        torch.testing.assert_close(run(), ours(), rtol=0, atol=1e-3)


def test_counting(bench):
    with OpCounter() as counter:
        (torch.ones(10) * 2).view(2, 5).sum(1)
    assert (counter.ops, counter.bytes) == ({"ones": 1, "mul": 1, "sum": 1}, 4 * (10 + 20 + 12))
    table = bench("training:eaanet:step:bfloat16:1x3x16x16", "--count").stdout
    ours, eager = (int(ops.replace(",", "")) for ops in re.findall(r"(?:lowlight|eager) +([\d,]+)", table))
    assert ours < 0.55 * eager


def test_the_floor_counts_every_pixel():
    (case,) = select(["inference:zero_dce:2x3x100x150"], CPU)
    assert inference_suite.work(case).macs == 2 * 100 * 150 * 9 * 32 * (3 + 3 * 32 + 2 * 64 + 48)


def test_peak_memory_sees_a_temporary():
    _, peak = timing.with_peak_memory(lambda: torch.ones(10_000_000).sum(), CPU)
    assert peak is None or 36e6 < peak < 60e6
