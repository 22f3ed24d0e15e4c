"""Times Silero VAD on one thread: `step_many` against one batch, and a step with tracing on and off."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from timing import best_median

import rondel

ROUNDS = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="silero_vad.onnx")
    model = rondel.load(parser.parse_args().model, threads=1)
    model.streaming = rondel.Streaming({"state": "stateN"}, {"sr": 16000})
    x = np.random.default_rng(0).standard_normal((32, 576), np.float32)
    streams, frames = [model.stream() for _ in x], [{"input": row[None]} for row in x]
    batch = {"input": x, "state": np.zeros((2, 32, 128), "f4")}
    calls = [lambda: rondel.step_many(streams, frames, threads=1), lambda: model.run(batch)]
    many, whole = np.min([[best_median(call, seconds=0.02) for call in calls] for _ in range(ROUNDS)], 0)
    print(f"32 streams {1e6 * many:.0f} us, a batch of 32 {1e6 * whole:.0f} us: {many / whole:.2f} times")

    clip, times = {"input": np.tile(x[:, None], (4, 1, 1))}, []
    with tempfile.TemporaryDirectory() as folder:
        with rondel.trace(path := Path(folder, "trace.json")) as counts:
            streams[0].step(frames[0])
        for _ in range(ROUNDS):
            off = best_median(lambda: streams[0].run_frames(clip), seconds=0.02)
            with rondel.trace(path):
                times.append((off, best_median(lambda: streams[0].run_frames(clip), seconds=0.02)))
    off, on = 1e9 * np.min(times, 0) / len(clip["input"])
    print(
        f"a step {off:.0f} ns, traced {on:.0f}: {counts.ranges} ranges of {(on - off) / counts.ranges:.0f} ns"
    )


if __name__ == "__main__":
    main()
