"""Writes small files to start the fuzzers from.

They are a few of ONNX's tests of each op, the sampler, amps, CSV files and audio.
"""

import datetime
import io
import json
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import soundfile
from onnx.backend.test.case import node

import rondel

folder, counts = Path(sys.argv[1]), Counter()
models = {"sampler": (Path(__file__).parent.parent / "data/sampler.onnx").read_bytes()}
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    cases = node.collect_testcases()
for case in cases:
    graph, values = case.model.graph, case.data_sets[0][0]
    if not all(isinstance(value, np.ndarray | np.generic) for value in values):
        continue
    # All but the first input become weights, which the fuzzer can change.
    for port, value in list(zip(graph.input, values, strict=True))[1:]:
        graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), port.name))
    if case.model.ByteSize() < 2000 and rondel.onnx_backend.is_compatible(case.model):
        counts[graph.node[0].op_type] += 1
        if counts[graph.node[0].op_type] % 4 == 1:
            models[case.name] = case.model.SerializeToString()

for name, data in models.items():
    (folder / "onnx" / name).write_bytes(data)
    model = rondel.load(data if name != "sampler" else Path(__file__).parent.parent / "data/version1.rondel")
    model.save(folder / "model" / name)
    (folder / "model" / name).write_bytes(
        rondel.load_safetensors(folder / "model" / name)["model"].numpy().tobytes()
    )


def halves(*shape):
    return np.full(shape, 0.5).tolist()


def nam(architecture, count, **config):
    return {"version": "0.7.0", "architecture": architecture, "config": config, "weights": halves(count)}


def layer(kind, *shapes, **more):
    return {"type": kind, "shape": [None, None, 1], "weights": [halves(*shape) for shape in shapes], **more}


wavenet = json.loads((Path(__file__).parent.parent / "data/amp.nam").read_text())
keras = [
    layer("conv1d", (2, 1, 1), (1,), kernel_size=[2], dilation=[3], activation="tanh"),
    layer("gru", (1, 3), (1, 3), (2, 3)),
    layer("lstm", (1, 4), (1, 4), (4,)),
    layer("dense", (1, 1), (1,)),
]
sizes = {"input_size": 1, "output_size": 1, "hidden_size": 1, "num_layers": 1}
weights = {f"rec.{name}_l0": halves(3, 1) for name in ("weight_ih", "weight_hh")} | {
    "lin.weight": halves(1, 1)
}
weights |= {f"rec.{name}_l0": halves(3) for name in ("bias_ih", "bias_hh")}
amps = [
    wavenet,
    nam("SlimmableContainer", 0, submodels=[{"max_value": 1, "model": wavenet}]),
    nam("Linear", 4, receptive_field=3, bias=True),
    nam("LSTM", 16, **sizes),
    nam("ConvNet", 9, channels=1, dilations=[2], batchnorm=True, activation="ReLU"),
    {"in_shape": [None, None, 1], "layers": keras, "in_skip": 1, "samplerate": 44100},
    {
        "model_data": sizes | {"model": "SimpleRNN", "unit_type": "GRU", "skip": 1, "bias_fl": False},
        "state_dict": weights,
    },
]
for number, amp in enumerate(amps):
    (folder / "amp" / str(number)).write_text(json.dumps(amp, separators=",:"))
    rondel.load(folder / "amp" / str(number))


def rows(form, hours=24, steps=range(30)):
    start = datetime.datetime(2023, 10, 28)
    times = {step: start + datetime.timedelta(hours=hours * step) for step in steps}
    return "".join(form.format(times[step], step, step * 7 % 11, step % 2) + "\n" for step in steps)


# table.cc explains the lines that start with "!".
weekdays = [step for step in range(40) if step % 7 > 1]
tables = [
    "Title\n\na,b\n# note\n" + rows("{1},{2}.5e1"),
    "\ufeff" + rows("{1};{2},25\r"),
    "!t2\n" + rows("{0:%F} {2}"),
    "date,x,note\nUTC,MW,\n" + rows('{0:%F},"$1,{2:03}.5","a\nb"', steps=weekdays) + "Total,9,\n",
    "!tx\n!iid\n!f0\nid,date,x\n" + rows("{3},{0:%d.%m.%Y},({2})", steps=[0, 1, 2, 3, 5, 8, 9, 13, 20]),
    "!tx\n!cy\n!m-200\n!r9999\n!p\nDate;Time;x;y\n" + rows("{0:%d/%m/%Y};{0:%H.%M.%S};1.{2:03};NA", 1),
    "!tx\n!v2\nwhen,x\n" + rows("{0:%FT%T}.5+02:00,{2}", 1, [*range(27), 26, 27]),
    "!tx\n!v3\n!,\nmonth\tx\n" + rows("{0:%b-%y}\t{2},5 €", 731),
    "!tx\n!g\nyear,month,day,hour,x\n" + rows("{0.year},{0.month},{0.day},{0.hour},{2}", 5),
    "!tx\n!dwhen\n!F%m/%d/%Y %I:%M %p\nwhen|x\n" + rows("{0:%m/%d/%Y %I:%M %p}|{2}", 6),
    "!v1\ndate,x\n" + rows("{0:%G-W%V-%u},{2}", steps=weekdays[::-1]),
    "!v0\nt,x\n" + rows("{1}.5,{2}"),
    "timestamp,x\n" + rows("17000{1:02}000,{2}"),
    "day,x\n" + rows("{0:%b %d},{2}%"),
    "!dnone\n!o\ndate,x\n" + rows("{0:%Y%m%d},-{2}"),
]
for number, table in enumerate(tables):
    (folder / "table" / str(number)).write_bytes(table.encode())


def encoded(kind, subtype=None, channels=1):
    file = io.BytesIO()
    samples = np.sin(np.arange(200 * channels) / 3).reshape(-1, channels) / 2
    soundfile.write(file, samples, 8000, subtype, format=kind)
    return file.getvalue()


sounds = [
    encoded(kind) for kind in ("WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "FLAC", "MP3", "OGG")
]
sounds += [
    encoded("WAV", "FLOAT"),
    encoded("WAV", "IMA_ADPCM"),
    encoded("OGG", "OPUS") * 2 + b"TAG" + bytes(125),
    encoded("MP3") * 2 + b"APETAGEX" + bytes(3000),
]
# The first byte is the channel to read, or 0 for none.
sounds = [b"\0" + sound for sound in sounds] + [b"\2" + encoded(kind, channels=2) for kind in ("WAV", "MP3")]
for number, sound in enumerate(sounds):
    (folder / "audio" / str(number)).write_bytes(sound)
