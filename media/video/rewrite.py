"""The pipeline: decoding, the model and encoding, each on threads of its own."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import av
import torch
from av.container import InputContainer, OutputContainer

from ...common.errors import LowlightError
from ...common.files import atomic_path
from ..formats import VIDEO_MUXERS
from . import tracks
from .pictures import PictureTrack, Transform
from .source import Survey, open_video, picture_tracks, read_packets, survey_video

# What was read up to and including a picture: each item's track, and a picture or another track's packet.
_Batch = list[tuple[int, Any]]

_BATCHES_AHEAD = 2
_LARGEST_BATCH = 256


def rewrite_video(
    source: Path,
    target: Path,
    new_transform: Callable[[], Transform],
    *,
    frames_at_once: Callable[[int], int] = lambda pixels: 1,
    device: torch.device | str = "cpu",
    side_by_side: bool = False,
    strip_metadata: bool = False,
    progress: Callable[[float], None] = lambda share: None,
) -> list[str]:
    """Write `target` atomically, in constant memory. Returns notes on what was changed or left out.

    `new_transform` is called once for each picture track, of which a dash cam may have several.
    `frames_at_once` says how many frames of so many pixels to transform side by side.
    """
    problem, muxer = "not a video, damaged or cut off", VIDEO_MUXERS[target.suffix.lower()]
    try:
        survey = survey_video(source)
        problem = f"could not be written as {target.suffix}"
        with open_video(source) as reader, atomic_path(target) as path:
            options = tracks.muxer_options(reader, muxer)
            with av.open(str(path.absolute()), "w", muxer, container_options=options) as writer:
                job = _Job(reader, writer, survey, new_transform, torch.device(device), side_by_side, strip_metadata)
                job.run(frames_at_once, progress)
            return job.notes(path)
    except LowlightError as error:
        raise LowlightError(f"{source}: {error}") from error
    except av.FFmpegError as error:
        if isinstance(error, OSError):
            raise
        raise LowlightError(f"{source}: {problem} ({error.strerror})") from error


class _Job:
    def __init__(
        self,
        reader: InputContainer,
        writer: OutputContainer,
        survey: Survey,
        new_transform: Callable[[], Transform],
        device: torch.device,
        side_by_side: bool,
        strip_metadata: bool,
    ) -> None:
        self._reader, self._survey = reader, survey
        self._notes: list[str] = []
        self._pictures: dict[int, PictureTrack] = {}
        self._others: dict[int, tracks.Track] = {}
        self._packets_read = 0
        for video in picture_tracks(reader):
            if first := survey.first_frames.get(video.index):
                self._pictures[video.index] = PictureTrack(writer, video, first, new_transform(), device, side_by_side)
        # Matroska numbers its tracks wrongly if an attachment comes before one.
        for source in sorted(reader.streams, key=tracks.is_attachment):
            if source.index not in self._pictures:
                track, note = tracks.add_track(writer, source, survey, strip_metadata)
                if track:
                    self._others[source.index] = track
                if note:
                    self._notes.append(note)

        streams = {index: track.encoder.stream for index, track in self._pictures.items()}
        for index, stream in (streams | {index: track.stream for index, track in self._others.items()}).items():
            stream.disposition = reader.streams[index].disposition.value
            if not strip_metadata:
                tracks.copy_tags(reader.streams[index], stream)
        if not strip_metadata:
            tracks.copy_tags(reader, writer)
        tracks.copy_chapters(reader, writer, survey.timeline.first_shift, strip_metadata)
        writer.start_encoding()

    def run(self, frames_at_once: Callable[[int], int], progress: Callable[[float], None]) -> None:
        workers = frames_at_once(max(track.first.width * track.first.height for track in self._pictures.values()))
        writing: deque[Future[None]] = deque()
        with (
            closing(self._read()) as batches,
            _pool(1) as decoding,
            _pool(1) as encoding,
            _torch_pool(workers) as enhancing,
        ):
            reading = deque(decoding.submit(next, batches, None) for _ in range(_BATCHES_AHEAD))
            while (batch := reading.popleft().result()) is not None:
                reading.append(decoding.submit(next, batches, None))
                started = [
                    (index, self._pictures[index].submit(enhancing, item) if index in self._pictures else item)
                    for index, item in batch
                ]
                writing.append(encoding.submit(self._write, started))
                if len(writing) > workers + _BATCHES_AHEAD:
                    writing.popleft().result()
                progress(self._packets_read / self._survey.packets)
            for future in writing:
                future.result()
        for picture_track in self._pictures.values():
            picture_track.encoder.write(None)
        for track in self._others.values():
            track.write(None)

    def notes(self, path: Path) -> list[str]:
        """What the finished file at `path` lacks is found by reading it, since muxers drop things silently."""
        notes = list(self._notes)
        for position, track in enumerate(self._pictures.values()):
            with open_video(path) as result:
                stream = result.streams.video[position]
                # Asked for its last frames at once, the decoder gives the first without decoding those behind it.
                frames = stream.decode(next(result.demux(stream))) or stream.decode(None)
                notes += track.notes(frames[0])
        if damaged := len(self._survey.damaged_sound):
            notes.append(f"{damaged} of its sound packets {'was' if damaged == 1 else 'were'} damaged, and left out")
        if lost := tracks.lines_left_out(self._others.values()):
            notes.append(f"{lost} of its subtitles {'was' if lost == 1 else 'were'} damaged or not UTF-8, and left out")
        if self._survey.skipped_damage:
            notes.append("a damaged part of it was skipped")
        return list(dict.fromkeys(notes))

    def _read(self) -> Generator[_Batch, None, None]:
        batch: _Batch = []
        for number, packet in enumerate(read_packets(self._reader)):
            index, self._packets_read = packet.stream.index, number + 1
            self._survey.timeline.shift(number, packet)
            if index in self._pictures:
                for picture in self._pictures[index].decoder.decode(packet):
                    yield [*batch, (index, picture)]
                    batch = []
            elif index in self._others and number not in self._survey.damaged_sound:
                batch.append((index, packet))
            if len(batch) >= _LARGEST_BATCH:
                yield batch
                batch = []
        yield batch
        for index, track in self._pictures.items():
            yield from ([(index, picture)] for picture in track.decoder.decode(None))

    def _write(self, batch: _Batch) -> None:
        for index, item in batch:
            if index in self._pictures:
                self._pictures[index].encoder.write(item.result())
            else:
                self._others[index].write(item)


@contextmanager
def _pool(workers: int) -> Iterator[Executor]:
    """After an error or Ctrl-C, what has not begun is dropped."""
    pool = ThreadPoolExecutor(workers)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _torch_pool(workers: int) -> Iterator[Executor]:
    """Workers that divide torch's threads among them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // workers))  # each new thread takes this over
    try:
        with _pool(workers) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)
