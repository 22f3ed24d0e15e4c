"""stream.cc, in Python: sox speech.wav -r 16000 -c 1 -t f32 - | python stream.py vad.rondel"""

import sys

import numpy as np

import rondel

model = rondel.load(sys.argv[1])
framing, stream = model.streaming.framing, model.stream()
if framing is None:
    sys.exit("the model records no framing; see rondel convert --help")

window = np.zeros(framing.window, np.float32)
while len(fresh := np.frombuffer(sys.stdin.buffer.read(4 * framing.hop), np.float32)) == framing.hop:
    window = np.concatenate([window[framing.hop :], fresh])
    outputs = stream.step({stream.inputs[0].name: window[None]})
    print(f"{outputs[stream.outputs[0].name].flat[0]:.6f}")
