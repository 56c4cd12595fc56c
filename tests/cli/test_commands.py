import json
import subprocess
import sys
from importlib.metadata import version

import pytest


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "lowlight", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "enhance" in result.stdout
    assert not {"torch", "numpy", "pydantic"} & {line.split("|")[-1].strip() for line in result.stderr.splitlines()}


def test_the_packages_need_no_import_of_their_own():
    code = "import lowlight; assert 'enhance' in dir(lowlight); lowlight.data.find_samples; lowlight.inference"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_version_and_short_help(cli):
    assert cli("--version") == (0, f"lowlight {version('lowlight')}\n")
    assert cli("enhance", "-h") == cli("enhance", "--help")


def test_list(cli):
    status, output = cli("list")
    assert not status
    assert {"aiceb", "perceptual", "ablations/eaanet/no_afab"} <= set(output.split())
    assert {"msf_aca", "eaanet", "lumen", "lumen_lol"} <= set(output.split("\nweights")[1].split())


def test_show(cli):
    status, output = cli("show", "zero_dce", "params.width=8", "--size", "20x10")
    rows = {line.split()[0]: line.split()[1:] for line in output.splitlines() if line.strip()}
    assert not status
    assert rows["conv1"] == ["conv", "input", "8x10x20", "224", "43,200"]
    assert rows["total"][0] == "7,776"


def test_schema(cli):
    assert {"extends", "nodes", "train"} <= json.loads(cli("show", "--schema")[1])["properties"].keys()


def test_a_plugin_block(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import lowlight, torch\n"
        "@lowlight.register_block('test_plugin')\n"
        "class Mine(torch.nn.Conv2d):\n"
        "    def __init__(self, in_channels):\n"
        "        super().__init__(in_channels, 3, 1)\n"
    )
    (tmp_path / "mine.yaml").write_text("nodes: {mine: {block: test_plugin}}")
    assert "--plugin" in cli("show", tmp_path / "mine.yaml")[1]
    status, output = cli("show", tmp_path / "mine.yaml", "--plugin", tmp_path / "mine.py")
    assert not status
    assert "3x400x600" in output


def test_a_plugin_imports_the_files_beside_it(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "plugin_parts.py").write_text("WORD = 'neighbour'")
    (tmp_path / "mine.py").write_text("from plugin_parts import WORD\nprint(WORD)")
    status, output = cli("list", "--plugin", tmp_path / "mine.py")
    assert (status, output.split()[0]) == (0, "neighbour")


@pytest.mark.parametrize(("code", "cause"), [("class Mine(", "SyntaxError"), ("nn.Conv2d", "NameError")])
def test_a_broken_plugin_shows_only_its_own_lines(cli, tmp_path, code, cause):
    (tmp_path / "mine.py").write_text(f"import lowlight\n{code}\n")
    status, output = cli("list", "--plugin", tmp_path / "mine.py")
    assert (status, output.count('File "')) == (1, 1)
    assert 'mine.py", line 2' in output and cause in output


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["show", "msf_acca"], "did you mean 'msf_aca'"),
        (["show", "absent.yaml"], "absent.yaml: no such recipe"),
        (["show", "msf_aca", "nodes.stem.chanels=8"], "did you mean 'channels'"),
        (["show", "msf_aca", "params.width=20"], "node 'curve'"),
        (["show", "msf_aca", "train.losses.sim=1"], "did you mean 'ssim'"),
        (["show", "--size", "big"], "WIDTHxHEIGHT"),
        (["train", "zero_dce", "--data", "absent", "-o", "run"], "absent: no such folder"),
    ],
)
def test_mistakes_get_one_line(cli, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    status, output = cli(*words)
    assert status == 1
    assert output.startswith("error: ")
    assert cause in output
    assert "\n" not in output
    assert not list(tmp_path.iterdir())
