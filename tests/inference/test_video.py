import subprocess
import sys

import av
import numpy as np
import pytest
import torch

from lowlight.blocks import whole_image
from lowlight.inference import Enhancer, Stream, video
from lowlight.media.video import pixels


def frames_of(path):
    with av.open(str(path)) as file:
        return [pixels.to_rgb(frame, torch.device("cpu")) for frame in file.decode(video=0)]


def test_a_file_gets_the_frames_of_a_stream_however_many_run_at_once(gain_model, dark, tmp_path, monkeypatch):
    with av.open(str(tmp_path / "in.mp4"), "w") as file:
        track = file.add_stream("libx264", 25, {"qp": "1"}, width=64, height=64)
        for gain in [*np.geomspace(1, 2, 12), *[6] * 4]:  # a fade, then a cut
            file.mux(track.encode(av.VideoFrame.from_ndarray((dark[::8, ::8] * gain).astype(np.uint8))))
        file.mux(track.encode())
    enhancer, threads = Enhancer(gain_model, device="cpu"), torch.get_num_threads()
    levels = []
    for count in (1, 4):
        monkeypatch.setattr(video, "_frames_at_once", lambda enhancer, pixels, count=count: count)
        video.enhance_video(tmp_path / "in.mp4", tmp_path / "out.mp4", enhancer)
        levels.append([frame.mean() for frame in frames_of(tmp_path / "out.mp4")])
    np.testing.assert_allclose(*levels, atol=1e-5)
    assert torch.get_num_threads() == threads

    stream = Stream(enhancer, fps=25)
    expected = [stream(frame).mean() for frame in frames_of(tmp_path / "in.mp4")]
    np.testing.assert_allclose(levels[1], expected, atol=4 / 255)  # the encoder's loss


class WritesToItsInput(torch.nn.Module):
    def forward(self, x):
        x.mul_(3)
        return x / (2 * whole_image().summary(x).mean.mean())


@pytest.mark.parametrize("grey", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"strength": 0}, {"strength": 0.5}, {"strength": 2}, {"tile": 96}, {"model": WritesToItsInput()}],
    ids=["plain", "none", "half", "double", "tiled", "in place"],
)
def test_a_file_s_frame_becomes_what_an_image_does(gain_model, dark, options, grey):
    enhancer = Enhancer(**{"model": gain_model, "device": "cpu"} | options)
    frame = torch.from_numpy(dark[::3, ::3, [1, 1, 1] if grey else [0, 1, 2]]).permute(2, 0, 1)[None].contiguous() / 255
    frame[..., :8, :8] = 0.9  # a lamp, which the model takes past white
    expected = enhancer(frame)
    result = Stream(enhancer).prepare(frame)()
    torch.testing.assert_close(result.clamp(0, 1), expected)
    assert torch.equal(result[:, :2], result[:, 1:]) == grey


def test_a_plain_frame_is_not_copied_on_its_way_to_or_from_the_model():
    frame = torch.rand(1, 3, 16, 24)
    assert Stream(Enhancer(torch.nn.Identity(), device="cpu")).prepare(frame)().data_ptr() == frame.data_ptr()


AT_THE_IMPORT_OF_TORCH = """
import os, sys
from lowlight.cli.app import main

def report(event, arguments):
    if event == "import" and arguments[0] == "torch":
        print(os.environ.get("OMP_WAIT_POLICY"), flush=True)
        os._exit(0)

sys.addaudithook(report)
main()
"""


@pytest.mark.parametrize(("name", "policy"), [("in.mp4", "PASSIVE"), ("in.png", "None")])
def test_openmp_is_told_not_to_spin_before_torch_loads_it(tmp_path, monkeypatch, name, policy):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    (tmp_path / name).write_bytes(b"never read")
    command = [sys.executable, "-c", AT_THE_IMPORT_OF_TORCH, "enhance", tmp_path / name, "-o", tmp_path / "out"]
    assert subprocess.check_output(command, text=True).strip() == policy
