"""Published models, against ONNX Runtime."""

import wave

import numpy as np
import pytest
from graphs import assert_agree, floats, peer

import rondel

SIZES = {
    "silero-vad/silero_vad.onnx": [
        {"input": (batch, rate // 250 * 9), "state": (2, batch, 128), "sr": rate}
        for batch in (1, 5, 32)
        for rate in (16000, 8000)
    ],
    "gtcrn/gtcrn.onnx": [{}],
    "gtcrn/gtcrn_simple.onnx": [{}],
    "dtln/model_1.onnx": [{}],
    "dtln/model_2.onnx": [{}],
    "deepfilternet3/enc.onnx": [
        {"feat_erb": (1, 1, steps, 32), "feat_spec": (1, 2, steps, 96)} for steps in (1, 7, 100)
    ],
    "deepfilternet3/erb_dec_streaming.onnx": [
        {"emb": (1, steps, 512), **{f"e{k}": (1, 64, steps, width) for k, width in enumerate([32, 16, 8, 8])}}
        for steps in (1, 3, 50)
    ],
    "ppocr-crnn/en_number_mobile_v2.0_rec_infer.onnx": [
        {"x": (batch, 3, 32, width)} for batch, width in [(1, 320), (3, 47), (1, 8), (2, 1001)]
    ],
}
SIZES["silero-vad/silero_vad_op18_ifless.onnx"] = SIZES["silero-vad/silero_vad.onnx"]


def read_wav(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2").astype("f4") / 32768


@pytest.mark.parametrize("name", SIZES)
def test_a_model_at_several_sizes(name, corpus, tmp_path):
    path, random = corpus / "models" / name, np.random.default_rng(0)
    model, session = rondel.load(path, threads=1), peer(path)
    model.save(tmp_path / "saved.rondel")
    saved = rondel.load(tmp_path / "saved.rondel", threads=3)
    for sizes in SIZES[name]:
        shapes = {port.name: sizes.get(port.name, port.shape) for port in model.inputs}
        feeds = {
            key: np.array(shape) if key == "sr" else floats(random, *shape, scale=0.1)
            for key, shape in shapes.items()
        }
        outputs = model.run(feeds).values()
        assert_agree(outputs, session.run(None, feeds), 2e-4)
        assert_agree(saved.run(feeds).values(), outputs, 0)


@pytest.mark.parametrize("file", ["silero_vad.onnx", "silero_vad_op18_ifless.onnx"])
def test_silero_makes_the_same_decisions_alone_and_in_a_batch(file, corpus):
    folder = corpus / "models/silero-vad"
    samples, model, session = read_wav(folder / "test.wav"), rondel.load(folder / file), peer(folder / file)
    model.streaming = rondel.Streaming({"state": "stateN"}, {"sr": 16000}, framing=rondel.Framing(576, 512))
    ours = model.stream().run_clip(samples)["output"].ravel()
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, (64, -len(samples) % 512)), 576)[
        ::512, None
    ]
    state, theirs = np.zeros((2, 1, 128), "f4"), []
    for frame in frames:
        probability, state = session.run(None, {"input": frame, "state": state, "sr": np.array(16000)})
        theirs.append(probability.item())
    assert 0.2 < np.mean(ours > 0.5) < 0.9
    np.testing.assert_array_equal(ours > 0.5, np.array(theirs) > 0.5)

    streams = [model.stream() for _ in range(32)]
    for step in range(20):
        outputs = rondel.step_many(streams, [{"input": frames[50 * i + step]} for i in range(32)])
    for i, output in enumerate(outputs):
        assert (
            output["output"]
            == model.stream().run_frames({"input": frames[50 * i : 50 * i + 20]})["output"][-1]
        )


@pytest.mark.parametrize("file", ["silero_vad.onnx", "silero_vad_op18_ifless.onnx"])
@pytest.mark.parametrize("fixed", [{}, {"sr": 16000}])
def test_the_batch_of_sileros_state_follows_from_its_input(file, fixed, corpus):
    stream = rondel.load(corpus / "models/silero-vad" / file).stream({"state": "stateN"}, fixed)
    stream.step({"input": np.zeros((3, 576), "f4")} | ({} if fixed else {"sr": 16000}))
    assert stream.get_state()["state"].shape == (2, 3, 128)
