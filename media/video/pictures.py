"""One picture track's way from decoded frames, through the model, to frames for the encoder."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from threading import Event

import av
import torch
import torch.nn.functional as F
from av.container import OutputContainer
from av.sidedata.sidedata import Type
from torch import Tensor

from ...common.errors import LowlightError
from . import pixels, side_data
from .decoding import Picture, PictureDecoder, time_base
from .encoding import PictureEncoder, colour_space

# Is given each frame in order, as sRGB floats in [0, 1] shaped (1, 3, H, W), with its time in seconds, and
# may overwrite it. Returns a function that makes the new frame, which may run while later frames are given.
# That frame need not be clamped.
Transform = Callable[[Tensor, float], Callable[[], Tensor]]


class PictureTrack:
    def __init__(
        self,
        writer: OutputContainer,
        source: av.VideoStream,
        first: av.VideoFrame,
        transform: Transform,
        device: torch.device,
        side_by_side: bool,
    ) -> None:
        if Type.DOVI_METADATA in first.side_data and first.color_trc == pixels.UNSPECIFIED:
            raise LowlightError("it is Dolby Vision without an HDR10, HLG or SDR base, which is not supported")
        self.decoder, self.encoder = PictureDecoder(source), PictureEncoder(writer, source, first, side_by_side)
        self.first, self._time_base = first, time_base(source)
        # FFmpeg's VP8 and VP9 decoders leave alpha out, and only a tag tells of it.
        self._has_alpha = any(part.is_alpha for part in first.format.components) or "alpha_mode" in source.metadata
        self._transform, self._device, self._side_by_side = transform, device, side_by_side
        self._last_given: Event | None = None

    def submit(self, pool: Executor, picture: Picture) -> Future[av.VideoFrame]:
        previous, given = self._last_given, Event()
        self._last_given = given

        def transform(rgb: Tensor) -> Tensor:
            if previous:
                previous.wait()
            finish = self._transform(rgb, float(picture.pts * self._time_base))
            given.set()
            return finish()

        future = pool.submit(self._enhance, picture, transform)
        future.add_done_callback(lambda _: given.set())  # a failure must not leave the next frame waiting
        return future

    def _enhance(self, picture: Picture, transform: Callable[[Tensor], Tensor]) -> av.VideoFrame:
        before, space = pixels.to_rgb(picture.frame, self._device), colour_space(self.first)
        if (own := colour_space(picture.frame)) != space:
            before = own.convert(before, space)
        after = self._fitted(space.enhance(transform, before.clone() if self._side_by_side else before), picture)
        if self._side_by_side:  # as it is shown, after its rotation
            pair, turn = [self._fitted(before, picture), after], self.first.rotation % 360
            after = torch.cat(pair[::-1] if turn in (180, 270) else pair, dim=2 if turn % 180 == 90 else 3)
        frame = self.encoder.blank_frame(picture)
        pixels.from_rgb(after, frame, self.encoder.matrix)
        return frame

    def _fitted(self, rgb: Tensor, picture: Picture) -> Tensor:
        """At the track's size, with black bars if its shape has changed since the first frame."""
        height, width = self.encoder.height, self.encoder.width
        shape = rgb.shape[3] * picture.pixel_aspect / self.encoder.pixel_aspect / rgb.shape[2]
        rows, columns = min(height, round(width / shape) or 1), min(width, round(height * shape) or 1)
        if max(height - rows, width - columns) <= 2:
            rows, columns = height, width
        if rgb.shape[2:] != (rows, columns):
            rgb = F.interpolate(rgb.clamp(0, 1), (rows, columns), mode="bicubic", antialias=True)
        if (rows, columns) != (height, width):
            top, left = (height - rows) // 2, (width - columns) // 2
            rgb = F.pad(rgb, (left, width - columns - left, top, height - rows - top))
        return rgb

    def notes(self, written: av.VideoFrame) -> Iterator[str]:
        if damaged := self.decoder.damaged:
            yield f"{damaged} of its frames {'was' if damaged == 1 else 'were'} damaged, and patched or left out"
        if self.decoder.interlaced:
            yield "it was deinterlaced"
        if self._has_alpha:
            yield "its transparency is not kept"
        if (bits := self.first.format.components[0].bits) > self.encoder.coding.bits:
            hint = "; .mov and .mkv hold 10" if self.encoder.coding.bits == 8 else ""
            yield f"its {bits} bits became {self.encoder.coding.bits}{hint}"
        for name in side_data.lost(self.first, written):
            yield f"its {name} could not be kept"
