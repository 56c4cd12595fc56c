from fractions import Fraction

import av
import numpy as np
import pytest

from lowlight import LowlightError

FILM = [1001 * index for index in range(12)]
VARIABLE = [0, 800, 1600, 4000, 4400, 9000, 9800, 12000]
MINUTE = 60 * 24000


def packets_of(path, **tracks):
    with av.open(str(path)) as file:
        return [(packet.pts * packet.time_base, bytes(packet)) for packet in file.demux(**tracks) if packet.size]


def duration_of(path):
    with av.open(str(path)) as file:
        return file.duration / av.time_base


def packet_for(track, data, start=0, duration=300):
    packet = av.Packet(data)
    packet.stream, packet.time_base = track, Fraction(1, 1000)
    packet.pts, packet.dts, packet.duration = start, start, duration
    return packet


def damage(path, index, **tracks):
    with av.open(str(path)) as file:
        packet = list(file.demux(**tracks))[index]
        data = bytes(packet)
    content = path.read_bytes()
    start = content.index(data, packet.pos)
    path.write_bytes(content[:start] + b"\x21" * len(data) + content[start + len(data) :])


@pytest.mark.parametrize("times", [FILM, VARIABLE, [24000 + time for time in FILM], [0, 24000, MINUTE]])
@pytest.mark.parametrize("name", ["a.mp4", "a.mov", "a.mkv"])
def test_timestamps_and_sound_are_kept(clips, times, name):
    source = clips.make(name, times, options={"bf": "0"} if MINUTE in times else {})
    target = clips.rewrite(source, f"http: [{name}")
    assert clips.times(target) == clips.times(source) == [time for time, _ in clips.seen]
    assert len(clips.seen) == len(times)
    assert packets_of(target, audio=0) == packets_of(source, audio=0)


@pytest.mark.parametrize("target", ["out.mp4", "out.mov", "out.mkv", "out.webm"])
@pytest.mark.parametrize(
    ("name", "sound", "rate"),
    [
        ("a.mov", "pcm_mulaw", 8000),
        ("a.avi", "pcm_alaw", 8000),
        ("a.avi", "adpcm_ima_wav", 22050),
        ("a.asf", "wmav2", 32000),
        ("a.m2ts", "pcm_bluray", 48000),
        ("a.vob", "pcm_dvd", 48000),
        ("a.mkv", "flac", 44100),
    ],
)
def test_sound_that_cannot_be_copied_is_transcoded(clips, name, sound, rate, target):
    source = clips.make(name, codec="mpeg4" if name != "a.vob" else "libx264", sound=sound, rate=rate)
    target = clips.rewrite(source, target)
    (before,), (after,) = clips.tones(source), clips.tones(target)
    assert after[2] == pytest.approx(440, rel=0.05)
    expected = np.subtract(before[:2], clips.times(source)[0])
    np.testing.assert_allclose(np.subtract(after[:2], clips.times(target)[0]), expected, atol=0.02)


@pytest.mark.parametrize("channels", [2, 3, 4, 5, 6, 7, 8, 16])
def test_surround_sound_keeps_up_to_eight_channels(clips, channels):
    def surround(file):
        track = file.add_stream("pcm_s16be", 48000, layout=f"{channels}c")
        return track.encode(clips.tone()) + track.encode()

    source = clips.make("a.mov", [0], sound=None, extra=surround)
    for name in ("out.mp4", "out.webm"):
        with av.open(str(clips.rewrite(source, name))) as file:
            sound = np.hstack([frame.to_ndarray() for frame in file.decode(audio=0)])
        assert len(sound) == min(channels, 8)
        assert sound.max() > 0.1


def amr_clip(clips, magic, frames):
    (clips.folder / "a.amr").write_bytes(magic + b"".join(frames))

    def sound(file):
        with av.open(str(clips.folder / "a.amr")) as source:
            track = file.add_stream_from_template(source.streams.audio[0], opaque=True)
        return [packet_for(track, frame, 20 * index, 20) for index, frame in enumerate(frames)]

    return clips.make("a.mov", sound=None, extra=sound)


@pytest.mark.parametrize(
    ("magic", "speech", "noise"),
    [(b"#!AMR\n", b"\x3c" + bytes(range(31)), b"\x44"), (b"#!AMR-WB\n", b"\x04" + bytes(range(17)), b"\x4c")],
)
def test_a_pause_in_amr_is_no_damage(clips, magic, speech, noise):
    frames = [speech] * 8 + [noise + bytes(5)] + [b"\x7c"] * 7 + [speech] * 9
    source = amr_clip(clips, magic, frames)
    assert [data for _, data in packets_of(clips.rewrite(source, "out.mov"), audio=0)] == frames
    assert clips.notes == ""
    with av.open(str(clips.rewrite(source, "out.mkv"))) as file:
        assert sum(frame.samples / frame.rate for frame in file.decode(audio=0)) == pytest.approx(0.5, abs=0.02)
    assert "became flac" in clips.notes and "damaged" not in clips.notes


def test_sound_that_no_decoder_reads_is_copied(clips):
    def sound(file):
        track = file.add_stream("ac3", 48000)
        return [packet_for(track, b"\x21" * 64, 32 * index, 32) for index in range(15)]

    source = clips.make("a.mkv", sound=None, extra=sound)
    assert packets_of(clips.rewrite(source, "out.mkv"), audio=0) == packets_of(source, audio=0)
    assert clips.notes == ""


def test_an_avi_s_frames_and_sound_start_together(clips):
    target = clips.rewrite(clips.make("a.avi", sound="g726", rate=8000), "out.mkv")
    np.testing.assert_allclose(clips.times(target), np.array(FILM) / 24000, atol=0.001)
    np.testing.assert_allclose(clips.tones(target), [(0, 0.5, 440)], rtol=0.05, atol=0.01)


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.mp4", "a.flv"])
def test_a_clock_that_starts_late(clips, name):
    source = clips.make(name, [MINUTE + time for time in FILM], sound_start=60.2)
    target = clips.rewrite(source, "out.mp4")
    assert clips.times(target)[0] == 0
    assert duration_of(target) == pytest.approx(0.7, abs=0.05)
    assert clips.tones(target)[0][0] == pytest.approx(clips.tones(source)[0][0] - clips.times(source)[0], abs=0.025)


@pytest.mark.parametrize("minutes", [(0, 0, 0), (5, 1, 3), (1, 600, 2)])
@pytest.mark.parametrize(("name", "rates"), [("out.mp4", [48000] * 3), ("out.mkv", [48000, 16000, None])])
def test_joined_segments_play_end_to_end_with_their_sound_in_step(clips, minutes, name, rates):
    second = [1000 * index for index in range(24)]
    parts = [
        clips.make(
            f"{index}.ts",
            [minute * MINUTE + time for time in second],
            sound=rate and "aac",
            rate=rate,
            sound_start=60 * minute + 0.25,
        )
        for index, (minute, rate) in enumerate(zip(minutes, rates, strict=True))
    ]
    target = clips.rewrite(clips.join("all.ts", *parts), name)
    np.testing.assert_allclose(clips.times(target), np.arange(72) / 24, atol=0.002)
    expected = [(index + 0.25, index + 0.75) for index, rate in enumerate(rates) if rate]
    np.testing.assert_allclose([tone[:2] for tone in clips.tones(target)], expected, atol=0.025)


def test_sound_with_a_clock_of_its_own_starts_with_the_picture(clips):
    target = clips.rewrite(clips.make("a.ts", sound_start=3600), "out.mkv")
    assert duration_of(target) < 0.6


def test_one_damaged_timestamp_moves_no_other_frame(clips):
    source = clips.make("a.ts", [1000 * index for index in range(12)], options={"bf": "0"})
    content = bytearray(source.read_bytes())
    with av.open(str(source)) as file:
        header = content.index(b"\0\0\1\xe0", list(file.demux(video=0))[5].pos)
    content[header + 10] ^= 1  # 46 seconds, in the PES header's timestamp
    source.write_bytes(content)
    np.testing.assert_allclose(clips.times(clips.rewrite(source, "out.mkv")), np.arange(12) / 24, atol=0.025)


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm"])
def test_what_an_edit_list_trims_stays_out(clips, name):
    source = clips.make("a.mp4", [1000 * index for index in range(-6, 12)], sound_start=-0.25)
    target = clips.rewrite(source, name)
    times, ((_, end, _),) = clips.times(target), clips.tones(target)
    assert len(times) == 12
    assert end - times[0] == pytest.approx(0.25, abs=0.01)
    assert duration_of(target) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.avi", {"codec": "mjpeg", "pixels": "yuvj420p", "sound": None}), ("a.mp4", {"options": {"g": "1"}})],
)
@pytest.mark.parametrize("index", [0, 5, 11])
def test_a_damaged_frame_costs_only_itself(clips, name, options, index):
    source = clips.make(name, **options)
    expected = np.delete(clips.times(source), index)
    damage(source, index, video=0)
    np.testing.assert_allclose(clips.times(clips.rewrite(source, "out.mkv")), expected, atol=0.025)
    assert "1 of its frames was damaged" in clips.notes


@pytest.mark.parametrize("index", [20, 75])
def test_a_damaged_cluster_is_named_and_is_no_cut(clips, index):
    source = clips.make("a.mkv", range(0, 100_000, 1001), options={"g": "36"}, muxing={"cluster_time_limit": "1500"})
    with av.open(str(source)) as file:
        start = list(file.demux(video=0))[index].pos - 8
    content = source.read_bytes()
    source.write_bytes(content[:start] + bytes(64) + content[start + 64 :])
    assert 60 < len(clips.frames(clips.rewrite(source, "out.mkv"))) < 100
    assert "a damaged part of it was skipped" in clips.notes


@pytest.mark.parametrize("name", ["out.mp4", "out.webm"])
def test_damaged_sound_leaves_the_rest_in_step(clips, name):
    source = clips.make("a.mp4")
    damage(source, 8, audio=0)
    assert clips.tones(clips.rewrite(source, name))[-1][1] == pytest.approx(0.5, abs=0.01)
    assert "1 of its sound packets was damaged" in clips.notes


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.mkv", "out.webm"])
def test_chapters_flags_subtitles_and_attachments(clips, name):
    def extra(file):
        chapter = {"id": 1, "start": 0, "end": 400, "time_base": Fraction(1, 1000), "metadata": {"title": "Dusk"}}
        file.set_chapters([chapter])
        second, text = file.add_stream("aac", 48000, layout="mono"), file.add_mux_stream("subrip")
        second.disposition, second.metadata["language"] = av.stream.Disposition.default, "ger"
        file.add_attachment("notes.txt", "text/plain", b"a dark road")
        return [*second.encode(clips.tone()), *second.encode(), packet_for(text, "50 km/h, 3 °C".encode(), 100)]

    target = clips.rewrite(clips.make("a.mkv", extra=extra), name)
    with av.open(str(target)) as file:
        assert [chapter["metadata"]["title"] for chapter in file.chapters()] == ["Dusk"]
        assert [bool(track.disposition & av.stream.Disposition.default) for track in file.streams.audio] == [0, 1]
        assert file.streams.audio[1].language == "ger"
        assert [track.data for track in file.streams.attachments] == [b"a dark road"] * (name == "out.mkv")
    assert ("notes.txt could not be kept" in clips.notes) == (name != "out.mkv")
    start, line = next(packet for packet in packets_of(target, subtitles=0) if len(packet[1]) > 2)
    assert "50 km/h, 3 °C".encode() in line
    assert start - clips.times(target)[0] == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("name", ["out.mp4", "out.webm", "out.mkv"])
def test_a_subtitle_that_is_not_utf_8_is_copied_or_gets_a_note(clips, name):
    lines = [b"dusk", "3 °C".encode("latin-1"), b"night"]

    def extra(file):
        text = file.add_mux_stream("subrip")
        return [packet_for(text, line, 100 * number, 90) for number, line in enumerate(lines)]

    target = clips.rewrite(clips.make("a.mkv", sound=None, extra=extra), name)
    written, copied = b"".join(line for _, line in packets_of(target, subtitles=0)), name == "out.mkv"
    assert [line in written for line in lines] == [True, copied, True]
    assert ("1 of its subtitles was damaged or not UTF-8, and left out" in clips.notes) != copied


@pytest.mark.parametrize("name", ["out.mp4", "out.mov", "out.mkv"])
def test_an_action_camera_s_data_track(clips, name):
    def extra(file):
        file.set_chapters(
            [{"id": 1, "start": 0, "end": 400, "time_base": Fraction(1, 1000), "metadata": {"title": "A"}}]
        )
        track = file.add_data_stream("bin_data")
        track.time_base, track.metadata["handler_name"] = Fraction(1, 1000), "GoPro MET"
        return [packet_for(track, b"GPS5")]

    source = clips.make("a.mp4", extra=extra)
    target = clips.rewrite(source, name)
    if name == "out.mkv":
        assert clips.notes == "its data track (GoPro MET) could not be kept"
    else:
        assert (packets_of(target, data=0), clips.notes) == ([(0, b"GPS5")], "")
    assert b"GPS5" not in clips.rewrite(source, name, strip_metadata=True).read_bytes()


def test_closed_captions_are_kept(clips):
    source, words = clips.make("a.h264", sound=None, options={"g": "1", "x264-params": "slices=1"}), b"\xfc\xc8\xe9"
    message = b"\0\0\1\6\4\x0e\xb5\0\x31GA94\3\x41\xff" + words + b"\xff\x80"
    source.write_bytes(source.read_bytes().replace(b"\0\0\1\x65", message + b"\0\0\1\x65"))
    target = clips.rewrite(source, "out.mp4", lambda rgb: 1 - rgb)
    assert [bytes(frame.side_data["A53_CC"]) for frame in clips.frames(target)] == [words] * 12
    assert np.abs(255 - clips.rgb(target, 5) - clips.picture()).mean() < 6


def test_both_of_a_dash_cam_s_cameras_are_enhanced(clips):
    def rear(file):
        track = file.add_stream("libx264", 25, width=32, height=32)
        return track.encode(av.VideoFrame.from_ndarray(clips.picture((32, 32)))) + track.encode()

    target = clips.rewrite(clips.make("a.mp4", extra=rear), "out.mp4", lambda rgb: 1 - rgb)
    (frame,) = clips.frames(target, track=1)
    assert np.abs(255 - frame.to_ndarray(format="rgb24").astype(int) - clips.picture((32, 32))).mean() < 8
    assert len(clips.frames(target)) == 12


@pytest.mark.parametrize("strip", [False, True])
def test_tags(clips, strip):
    with av.open(str(clips.rewrite(clips.make("in.mp4"), "out.mp4", strip_metadata=strip))) as file:
        assert file.metadata.get("title") == (None if strip else "night")


def test_a_frame_that_never_arrived_is_named(clips):
    source = clips.make("a.ts", sound=None, options={"g": "1"})
    with av.open(str(source)) as file:
        places = [packet.pos for packet in file.demux(video=0)]
    content = source.read_bytes()
    source.write_bytes(content[: places[6]] + content[places[7] :])
    assert len(clips.frames(clips.rewrite(source, "out.mp4"))) == 11
    assert "damaged part" in clips.notes


def test_a_stream_without_a_container(clips):
    times = clips.times(clips.rewrite(clips.make("a.h264", sound=None), "out.mp4"))
    np.testing.assert_allclose(times, np.array(FILM) / 24000, atol=0.002)


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mov", "cut.mkv"])
def test_a_cut_off_video_is_refused_and_leaves_nothing(clips, name):
    def timecode(file):
        file.metadata["timecode"] = "01:00:00:00"

    muxing = {"movflags": "+faststart"} if name == "cut.mov" else None
    source = clips.make(name, range(0, 100_000, 1001), sound=None, options={"g": "1"}, muxing=muxing, extra=timecode)
    source.write_bytes(source.read_bytes()[: source.stat().st_size * 2 // 3])
    with pytest.raises(LowlightError, match=f"{name}: .*cut off"):
        clips.rewrite(source, "out.mp4")
    assert list(clips.folder.iterdir()) == [source]


def test_an_interruption_leaves_nothing(clips):
    def interrupt(rgb):
        if len(clips.seen) >= 8:
            raise KeyboardInterrupt
        return rgb

    source = clips.make("a.mp4")
    with pytest.raises(KeyboardInterrupt):
        clips.rewrite(source, "out.mp4", interrupt)
    assert list(clips.folder.iterdir()) == [source]


def test_a_playlist_is_not_followed(clips):
    clips.make("other.mp4")
    (clips.folder / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    with pytest.raises(LowlightError, match="not a video"):
        clips.rewrite(clips.folder / "list.mp4", "out.mp4")
