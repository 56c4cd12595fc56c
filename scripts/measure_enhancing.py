#!/usr/bin/env python
"""Measures what users call.

measure_enhancing.py sizes MODEL PHOTO MEGAPIXELS...   time and peak memory, on PHOTO repeated to each size
measure_enhancing.py tiles MODEL PHOTO...              tiles of 1024 against whole: error and cost
measure_enhancing.py folder MODEL PHOTO                200 JPEGs, against what the model and the codecs allow
measure_enhancing.py start MODEL PHOTO                 one 600x400 photo, against `import torch`
measure_enhancing.py calls MODEL PHOTO NxHxW...        model(x) and lowlight.enhance: first call, and steady state
measure_enhancing.py commands MODEL PHOTO              enhance, eval, train and export, start to finish
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from lowlight.media.photos import read_rgb, write_rgb

LARGEST_WHOLE = 1920 * 1080  # beyond this, the papers' models need tiles
TILE = 1024


def sized(photo: str, height: int, width: int) -> np.ndarray:
    pixels = read_rgb(photo)[:height, :width]
    return np.pad(pixels, ((0, height - pixels.shape[0]), (0, width - pixels.shape[1]), (0, 0)), "symmetric")


def lowlight(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "lowlight", *map(str, arguments)]


def command(model: str, source: Path, target: Path) -> list[str]:
    return lowlight("enhance", source, "-o", target, "--overwrite", "--model", model)


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def sizes(scratch: Path, model: str, photo: str, *megapixels: str) -> None:
    for size in map(float, megapixels):
        height = round((size * 0.75e6) ** 0.5)
        write_rgb(scratch / "in.jpg", sized(photo, height, height * 4 // 3))
        job = subprocess.Popen(command(model, scratch / "in.jpg", scratch / "out.jpg"), stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(job.pid, 0)
        assert status == 0
        print(f"{size:g} MP: {usage.ru_utime + usage.ru_stime:.1f} CPU seconds, {usage.ru_maxrss * 1024 / 1e9:.2f} GB")


def tiles(scratch: Path, model: str, *photos: str) -> None:
    from lowlight.inference import Enhancer

    for photo in photos:
        x = read_rgb(photo) / np.float32(255)
        results, times = [], []
        for enhancer in (Enhancer(model, tile=TILE), Enhancer(model, tile=0), Enhancer(model, tile=0)):
            start = time.process_time()
            results.append(enhancer(x))
            times.append(time.process_time() - start)
        error, (tiled, first, again) = results[0] - results[1], times
        decibels = -10 * np.log10(np.mean(error**2) + 1e-20)
        print(
            f"{Path(photo).name} {x.shape[:2]}: {decibels:.1f} dB, worst {abs(error).max() * 255:.2f} levels; "
            f"{tiled / first:.2f}x the CPU time of a first whole run, {tiled / again:.2f}x that of a second"
        )


def folder(scratch: Path, model: str, photo: str) -> None:
    import torch

    from lowlight.inference import Enhancer
    from lowlight.inference.jobs import run_tasks
    from lowlight.inference.plan import make_plan
    from lowlight.inference.results import Results

    pixels, enhancer = sized(photo, 800, 1200), Enhancer(model)
    for number in range(200):
        write_rgb(scratch / f"in/{number}.jpg", pixels)
    x, result = torch.from_numpy(pixels).permute(2, 0, 1)[None].contiguous() / 255, enhancer(pixels)

    def parts() -> list[list[float]]:
        with torch.inference_mode():
            steps = (read_rgb, scratch / "in/0.jpg"), (enhancer.model, x), (write_rgb, scratch / "a.jpg", result)
            return [[seconds(*step) for step in steps] for _ in range(20)]

    before = parts()

    def run_job() -> None:
        list(run_tasks(make_plan([scratch / "in"], scratch / "out").tasks, lambda: enhancer, Results()))

    job = seconds(run_job) / 200
    decode, network, encode = np.median(before + parts(), axis=0)
    floor = network + (decode + encode) / torch.get_num_threads()
    print(f"ms: job {job * 1e3:.1f}; decode {decode * 1e3:.1f}, model {network * 1e3:.1f}, encode {encode * 1e3:.1f}")
    print(f"{floor / job:.0%} of the rate with every core always busy")


def start(scratch: Path, model: str, photo: str) -> None:
    write_rgb(scratch / "in.png", sized(photo, 400, 600))
    commands = [sys.executable, "-c", "import torch"], command(model, scratch / "in.png", scratch / "out.png")
    runs = [[seconds(subprocess.check_output, arguments) for arguments in commands] for _ in range(5)]
    baseline, ours = map(median, zip(*runs, strict=True))
    print(f"{ours:.2f} s, {ours / baseline:.2f} times import torch")


def calls(scratch: Path, model: str, photo: str, *shapes: str) -> None:
    import torch

    from lowlight import create_model, enhance, reparameterize

    network = torch.inference_mode()(reparameterize(create_model(model, pretrained=True)).forward)
    for shape in shapes:
        count, height, width = map(int, shape.split("x"))
        pixels = np.stack([sized(photo, height, width)] * count)
        contenders = {"enhance": (enhance, pixels, model)}
        if height * width <= LARGEST_WHOLE or model.startswith("lumen"):
            contenders["model"] = (network, torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255)
        for name, call in contenders.items():
            first = seconds(*call)
            steady = [seconds(*call) for _ in range(min(25, int(3 / first)))]
            later = f", then {median(steady) * 1e3:.1f}" if steady else ""
            print(f"{shape} {name}: {first * 1e3:.1f} ms{later}")


def commands(scratch: Path, model: str, photo: str) -> None:
    pixels, data = sized(photo, 400, 600), scratch / "data"
    for number in range(16):
        high = np.roll(pixels, 37 * number, 1)
        write_rgb(data / f"high/{number}.png", high)
        write_rgb(data / f"low/{number}.png", high // 6)
    short = ["steps=20", "batch=2", "patch=96", "augment.synthetic=null", "losses.perceptual=0", "validation=0"]
    for arguments in (
        ("enhance", data / "low", "-o", scratch / "out", "--model", model),
        ("eval", model, "--data", data),
        ("train", model, "--data", data, "-o", scratch / "run", *(f"train.{setting}" for setting in short)),
        ("export", model, "-o", scratch / "model.onnx"),
    ):
        run = partial(subprocess.run, lowlight(*arguments), check=True, capture_output=True)
        print(f"{arguments[0]}: {seconds(run):.1f} s")


with TemporaryDirectory() as scratch:
    measures = {measure.__name__: measure for measure in (sizes, tiles, folder, start, calls, commands)}
    measures[sys.argv[1]](Path(scratch), *sys.argv[2:])
