from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from skimage import data

from lowlight.media.video import rewrite_video

FILM = [1001 * index for index in range(12)]
TICK = Fraction(1, 24000)
CAT = Image.fromarray(data.chelsea())
LOSSLESS = {
    "libx264": {"qp": "1", "preset": "ultrafast", "bf": "2"},
    "libx265": {"x265-params": "log-level=none:qp=4:bframes=0", "preset": "ultrafast"},
    "mjpeg": {"qmax": "2"},
}


class Clips:
    """Makes, rewrites and reads short videos in a test's folder."""

    def __init__(self, folder):
        self.folder, self.seen = folder, []

    @staticmethod
    def picture(size=(64, 48)):
        """A smooth photo whose left, middle and right are tinted red, green and blue."""
        tint = Image.fromarray(np.array([[[255, 90, 60], [70, 255, 90], [80, 110, 255]]], np.uint8))
        cat, tint = (np.array(image.resize(size, Image.BICUBIC), float) for image in (CAT.resize((8, 6)), tint))
        return (cat * tint / 255).round().astype(np.uint8)

    def make(
        self,
        name,
        times=FILM,
        size=(64, 48),
        pixels="yuv420p",
        codec="libx264",
        sound="aac",
        rate=48000,
        sound_start=0,
        rotation=0,
        picture=None,
        options=None,
        muxing=None,
        extra=lambda file: None,
        **context,
    ):
        """`times` are in 24000ths of a second. The sound is a tone of half a second.

        `extra` may add to the file before anything is written, and return packets for it.
        """
        with av.open(str(self.folder / name), "w", container_options=muxing) as file:
            file.metadata["title"] = "night"
            video = file.add_stream(codec, Fraction(24000, 1001), {**LOSSLESS.get(codec, {}), **(options or {})})
            context = {"width": size[0], "height": size[1], "pix_fmt": pixels} | context
            if not name.endswith((".avi", ".h264")):
                video.codec_context.time_base = video.time_base = TICK
            for key, value in context.items():
                setattr(video.codec_context, key, value)
            if rotation:
                video.set_display_rotation(rotation)
            audio = file.add_stream(sound, rate, layout="mono", bit_rate=32_000) if sound else None
            packets = extra(file) or []
            frame = av.VideoFrame.from_ndarray(self.picture(size) if picture is None else picture)
            frame.colorspace, frame.color_range = context.get("colorspace", 2), context.get("color_range", 0)
            frame = frame.reformat(format=pixels)
            for time in times:
                frame.pts, frame.time_base = time, TICK
                packets += video.encode(frame)
            packets += video.encode()
            if audio:
                packets += audio.encode(self.tone(rate, sound_start)) + audio.encode()
            file.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
        return self.folder / name

    @staticmethod
    def tone(rate=48000, start=0):
        samples = np.sin(np.arange(rate // 2, dtype="f4")[None] * (2 * np.pi * 440 / rate)) / 2
        tone = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
        tone.sample_rate, tone.pts, tone.time_base = rate, round(start * rate), Fraction(1, rate)
        return tone

    def join(self, name, *parts):
        (self.folder / name).write_bytes(b"".join(part.read_bytes() for part in parts))
        return self.folder / name

    def rewrite(self, source, name, change=lambda rgb: rgb, **options):
        """Returns the result's path. `seen` gets the transform's times and frames, as (H, W, 3) up to 255."""

        def transform(rgb, time):
            self.seen.append((time, rgb[0].permute(1, 2, 0).numpy() * 255))
            return lambda: change(rgb)

        self.seen.clear()
        options["frames_at_once"] = lambda pixels: 3
        self.notes = "; ".join(rewrite_video(source, self.folder / name, lambda: transform, **options))
        return self.folder / name

    @staticmethod
    def frames(path, track=0):
        with av.open(str(path)) as file:
            return list(file.decode(video=track))

    def rgb(self, path, index=0):
        return self.frames(path)[index].to_ndarray(format="rgb24", interpolation="BICUBIC").astype(float)

    def times(self, path):
        return [frame.time for frame in self.frames(path)]

    @staticmethod
    def tones(path):
        """The start, end and pitch of each stretch of sound, by its timestamps."""
        with av.open(str(path)) as file:
            frames, found = list(file.decode(audio=0)), []
        for before, frame in zip([None, *frames], frames, strict=False):
            if frame.pts is None:
                frame.pts = before.pts + round(before.samples / before.sample_rate / frame.time_base)
            samples = av.AudioResampler("fltp").resample(frame)[0].to_ndarray()[0]
            if len(loud := np.flatnonzero(np.abs(samples) > 0.2)):
                start, end = frame.time + loud[[0, -1]] / frame.sample_rate
                if not found or start - found[-1][1] > 0.1:
                    found.append([start, end, 0])
                found[-1][1] = end
                found[-1][2] += np.count_nonzero(np.diff((samples > 0.2).astype(int))) / 2
        return [(start, end, waves / (end - start)) for start, end, waves in found]


@pytest.fixture
def clips(tmp_path):
    return Clips(tmp_path)
