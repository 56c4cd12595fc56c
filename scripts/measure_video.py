#!/usr/bin/env python
"""Times `lowlight enhance` on 1080p video against FFmpeg's gamma filter. Needs `ffmpeg`.

The clip pans across a darkened PHOTO at 30 frames a second, with a sensor's noise or, with `--noise 0`, without it.
Both commands use the encoder and settings that lowlight writes an MP4 with, and all the cores. They are timed whole,
start-up included, in turns. Options that are not listed here go to `lowlight enhance`.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import av

from lowlight.media.video.encoding import ENCODER_OPTIONS

FFMPEG = ["ffmpeg", "-v", "error", "-nostdin", "-y"]
ENCODER = ["-c:v", "libx264", *(word for key, text in ENCODER_OPTIONS["libx264"].items() for word in (f"-{key}", text))]
SCENE = (
    "scale=2400:1600,colorchannelmixer=rr=0.17:gg=0.17:bb=0.17,loop=-1:1,"
    "crop=1920:1080:240+240*sin(n/30):260,format=yuv420p,noise=alls={noise}:allf=t"
)


def seconds(command: list[str]) -> tuple[float, float]:
    """On the clock, and on all processors together."""
    before = os.times()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    processor = after.children_user + after.children_system - before.children_user - before.children_system
    return after.elapsed - before.elapsed, processor


def x264_settings(path: str) -> tuple[str, set[str]]:
    """The version and the settings, threads among them, that x264 records in what it writes."""
    found = re.search(rb"x264 - (core \d+).*? options: ([^\0]*)", Path(path).read_bytes())
    if not found:
        sys.exit(f"{Path(path).name} was not encoded by x264")
    return found[1].decode(), set(found[2].decode().split())


def frame_count(path: str) -> int:
    with av.open(path) as file:
        return file.streams.video[0].frames


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("photo")
    parser.add_argument("--frames", type=int, default=120, help="the clip's length (default: %(default)s)")
    parser.add_argument("--noise", type=int, default=5, help="the strength of FFmpeg's noise (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3, help="the median of so many is given (default: %(default)s)")
    arguments, options = parser.parse_known_args()

    with TemporaryDirectory() as folder:
        clip, gamma, bright = (str(Path(folder, name)) for name in ("dark.mp4", "gamma.mp4", "bright.mp4"))
        scene = ["-vf", SCENE.format(noise=arguments.noise), "-frames:v", str(arguments.frames)]
        seconds([*FFMPEG, "-r", "30", "-i", arguments.photo, *scene, *ENCODER, clip])
        commands = {
            "ffmpeg": [*FFMPEG, "-i", clip, "-vf", "eq=gamma=2", *ENCODER, gamma],
            "lowlight": [sys.executable, "-m", "lowlight", "enhance", clip, "-o", bright, "--overwrite", *options],
        }
        rounds = [{name: seconds(command) for name, command in commands.items()} for _ in range(arguments.rounds)]
        (their_version, theirs), (our_version, ours) = x264_settings(gamma), x264_settings(bright)
        if theirs != ours:
            sys.exit(f"the encoders' settings differ: {', '.join(sorted(theirs ^ ours))}")
        if {frame_count(gamma), frame_count(bright)} != {arguments.frames}:
            sys.exit(f"the results do not both have {arguments.frames} frames")

    print(f"{arguments.frames} frames, noise {arguments.noise}")
    print(f"x264 with equal settings: {their_version} in ffmpeg, {our_version} in lowlight")
    for name in commands:
        clock, processor = (median(times[name][kind] for times in rounds) for kind in (0, 1))
        print(f"{name}: {clock:.2f} s, {arguments.frames / clock:.1f} frames a second, {processor:.1f} CPU seconds")
    ratios = [times["lowlight"][0] / times["ffmpeg"][0] for times in rounds]
    print(f"lowlight takes {median(ratios):.2f} times as long ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
