"""The command hears all of a sound file, at its rate, and writes what the model made."""

import io
import struct

import numpy as np
import pytest
import soundfile
from graphs import Graph, floats
from helpers import command, command_error

TONE = (0.5 * np.sin(np.arange(48000) / 9)).astype("f4")
NOISE = floats(np.random.default_rng(0), 48000, scale=0.1)
FRAMING = ["--rate=16000", "--window=512"]

pytestmark = pytest.mark.usefixtures("in_own_folder")


def effect(build=lambda graph, x: graph.Identity(x), dtype="f4", shape=(1, 512)):
    graph = Graph()
    y = build(graph, graph.input(np.zeros((1, 1), dtype), "x", shape))
    with open("m.onnx", "wb") as file:
        file.write(graph.model(y).SerializeToString())
    return "m.onnx"


def encoded(samples, format, subtype=None, rate=16000, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format, **options)
    return file.getvalue()


def heard(audio):
    command("run", effect(shape=[1, "n"]), "-", "--rate=16000", "-o", "heard.npy", input=audio)
    return np.load("heard.npy").ravel()


def refusal(audio):
    return command_error("run", effect(shape=[1, "n"]), "-", "--rate=16000", "-o", "heard.npy", input=audio)


def written(model, samples, *flags, subtype="PCM_16", name="out.wav"):
    command("run", model, "-", *flags, "-o", name, input=encoded(samples, "WAV", subtype))
    return soundfile.read(name)[0]


FORMATS = [
    *[(name, None) for name in ("WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "FLAC", "MP3")],
    ("WAV", "FLOAT"),
    ("WAV", "ULAW"),
    ("WAV", "IMA_ADPCM"),
    ("OGG", "VORBIS"),
    ("OGG", "OPUS"),
]


@pytest.mark.parametrize(("format", "subtype"), FORMATS)
def test_a_file_is_read_whole_and_a_part_of_one_is_refused(format, subtype):
    audio = encoded(TONE + NOISE, format, subtype)
    expected = soundfile.read(io.BytesIO(audio), dtype="f4")[0]
    np.testing.assert_allclose(heard(audio), expected, atol=1e-5)
    for share in 0.5, 0.9:
        assert "the audio" in refusal(audio[: int(share * len(audio))])


@pytest.mark.parametrize(
    ("format", "subtype"), [("FLAC", None), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("MP3", None)]
)
def test_damage_in_the_middle_is_refused(format, subtype):
    audio = encoded(NOISE, format, subtype)
    middle = len(audio) // 2
    assert "damaged" in refusal(audio[:middle] + bytes(700) + audio[middle + 700 :])


@pytest.mark.parametrize("kinds", [["VORBIS"] * 3, ["OPUS"] * 3, ["OPUS", "VORBIS", "OPUS"]])
def test_every_link_of_an_ogg_chain_is_heard(kinds):
    links = [encoded(part, "OGG", kind) for part, kind in zip(np.split(TONE, 3), kinds, strict=True)]
    expected = np.concatenate([soundfile.read(io.BytesIO(link))[0] for link in links])
    np.testing.assert_allclose(heard(b"".join(links)), expected, atol=1e-5)
    assert "changes its sample rate" in refusal(links[0] + encoded(TONE, "OGG", rate=8000))


def test_a_tag_after_a_flac_stream_is_no_damage():
    assert len(heard(encoded(TONE, "FLAC") + b"TAG" + bytes(125))) == len(TONE)
    assert "the audio" in refusal(2 * encoded(NOISE, "FLAC"))


def test_an_mp3_is_heard_past_its_estimated_length():
    samples = np.concatenate([2 * NOISE[:16000], TONE[:32000]])  # the first second takes the most bits
    file = encoded(samples, "MP3", bitrate_mode="VARIABLE", compression_level=0)
    assert len(heard(file[file.index(file[:2], file.index(b"Xing")) :])) >= len(samples)
    assert len(heard(file + file)) >= 2 * len(samples)
    assert len(heard(file + b"TAG" + bytes(125))) == len(heard(file + b"notes" * 50)) == len(samples)


def wav_that_says(size):
    audio = encoded(TONE, "WAV")
    return (
        b"RIFF"
        + struct.pack("<I", min(size + 36, 2**32 - 1))
        + audio[8:40]
        + struct.pack("<I", size)
        + audio[44:]
    )


@pytest.mark.parametrize("size", [2_000_000_000, 0x7FFF0000, 0x7FFFF000, 2**31 - 1, 2**31, 2**32 - 1])
def test_a_piped_wav_need_not_know_its_length(size):
    assert len(heard(wav_that_says(size))) == len(TONE)


@pytest.mark.parametrize("size", [2_100_000_000, 2_200_000_000, 3_000_000_000, 4_200_000_000])
def test_a_large_wav_that_is_cut_short_is_refused(size):
    assert "cut short" in refusal(wav_that_says(size))


@pytest.mark.parametrize(
    "audio", [wav_that_says(0), wav_that_says(2000), 2 * encoded(TONE, "WAV")], ids=range(3)
)
def test_samples_past_the_headers_length_are_not_dropped(audio):
    assert "the audio" in refusal(audio)


def test_a_large_chunk_after_the_samples_is_no_damage():
    audio = encoded(TONE, "WAV") + b"junk" + struct.pack("<I", 200_000) + bytes(200_000)
    assert len(heard(b"RIFF" + struct.pack("<I", len(audio) - 8) + audio[8:])) == len(TONE)


@pytest.mark.parametrize("flags", [[], ["--window=512"]])
def test_audio_needs_the_models_rate(flags):
    assert "--rate" in command_error("run", effect(shape=[1, "n"]), "-", *flags, input=encoded(TONE, "WAV"))


@pytest.mark.parametrize(("hop", "count"), [(256, 4096), (128, 1001)])
def test_overlapping_windows_add_up_to_the_end_of_the_clip(hop, count):
    model, flags = effect(lambda graph, x: graph.Mul(x, hop / 512)), [*FRAMING, f"--hop={hop}"]
    np.testing.assert_allclose(written(model, TONE[:count], *flags), TONE[:count], atol=1e-4)
    table = command("run", model, "-", *flags, input=encoded(TONE[:count], "WAV"))
    assert len(table.splitlines()) == 1 + -(-count // hop)


@pytest.mark.parametrize("name", ["out.wav", "out.aiff", "out.au"])
def test_loud_output_is_written_as_floats(name):
    loud = written(effect(lambda graph, x: graph.Mul(x, 4.0)), TONE, *FRAMING, name=name)
    np.testing.assert_allclose(loud, 4 * TONE, atol=2e-4)


def test_what_a_format_cannot_hold_is_refused():
    def error(build, name):
        return command_error("run", effect(build), "-", *FRAMING, "-o", name, input=encoded(TONE, "WAV"))

    assert "would clip in flac" in error(lambda graph, x: graph.Mul(x, 4.0), "out.flac")
    assert "sample 29 is NaN" in error(lambda graph, x: graph.Sqrt(x), "out.wav")


@pytest.mark.parametrize(("subtype", "bits"), [("PCM_U8", 16), ("PCM_16", 16), ("PCM_24", 24)])
def test_samples_are_rounded_to_the_nearest_step(subtype, bits):
    samples = soundfile.read(io.BytesIO(encoded(TONE, "WAV", subtype)), dtype="f4")[0]
    found = written(effect(lambda graph, x: graph.Mul(x, 0.3)), TONE, *FRAMING, subtype=subtype)
    assert np.abs(found - samples * np.float32(0.3)).max() <= 2.0**-bits


@pytest.mark.parametrize("flags", [FRAMING, FRAMING[:1]])
def test_int16_ports_take_and_give_their_whole_range(flags):
    samples = np.concatenate([TONE, [-1, 32767 / 32768]])
    expected = soundfile.read(io.BytesIO(encoded(samples, "WAV")))[0]
    np.testing.assert_array_equal(written(effect(dtype="i2", shape=[1, "n"]), samples, *flags), expected)
    assert "floats or int16" in command_error(
        "run", effect(dtype="i4", shape=[1, "n"]), "-", *flags, input=encoded(TONE, "WAV")
    )


def test_what_follows_the_audio_is_a_tag_or_an_error():
    ogg, mp3 = encoded(NOISE, "OGG"), encoded(NOISE, "MP3", bitrate_mode="CONSTANT", compression_level=0.5)
    assert len(heard(ogg + b"TAG" + bytes(400))) == len(NOISE)
    assert "cannot be decoded" in refusal(ogg + encoded(NOISE, "WAV"))
    assert "cannot be decoded" in refusal(ogg + encoded(NOISE, "WAV") + ogg)
    assert "cut short" in refusal(ogg + ogg[:20])
    frames = mp3[mp3.index(mp3[:2], 200) :]  # without the first, which has the length
    assert "cannot be decoded" in refusal(frames[: len(frames) // 2] + bytes(len(frames) // 2))


def test_only_convert_replaces_a_recorded_rate():
    command("convert", effect(), "m.rondel", *FRAMING)
    audio = encoded(TONE, "WAV", rate=48000)
    assert "made for 16000 Hz" in command_error("run", "m.rondel", "-", "--rate=48000", input=audio)
    command("convert", "m.rondel", "m.rondel", "--rate=48000")
    assert command("run", "m.rondel", "-", input=audio)
