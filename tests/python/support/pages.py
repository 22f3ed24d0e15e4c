"""Running the snippets of a page of the docs, given the names and files that their text assumes."""

import os
import re
import subprocess

from helpers import COMMAND, ROOT

FILES = {
    "silero_vad.onnx": "models/silero-vad/silero_vad.onnx",
    "speech.wav": "models/silero-vad/test.wav",
    "gtcrn.onnx": "models/gtcrn/gtcrn.onnx",
    "noisy.wav": "models/gtcrn/mix.wav",
    "enc.onnx": "models/deepfilternet3/enc.onnx",
    "en_number_mobile_v2.0_rec_infer.onnx": "models/ppocr-crnn/en_number_mobile_v2.0_rec_infer.onnx",
    "en_dict.txt": "models/ppocr-crnn/en_dict.txt",
    "train.conllu": "data/ud-atis/en_atis-ud-train.conllu",
    "amp.nam": "models/amps/nam/wavenet.nam",
    "guitar.wav": "models/gtcrn/mix.wav",
    "ETTh1.csv": "data/etth/ETTh1.csv",
    "input.txt": "data/tinyshakespeare/input.txt",
}
PYTHON_NAMES = """
import numpy as np, torch, rondel, rondel.torch as rt
model = torch.nn.ModuleDict({"encoder": torch.nn.ModuleDict({"lstm": torch.nn.LSTM(4, 8)})})
array, x, state, episode_starts = np.ones(3), torch.ones(12, 3, 64), None, torch.ones(12, 3, dtype=bool)
lstm = rt.LSTM(64, 8)
block = lambda x, generator: generator.dropout(x)
np.zeros(256 * 64, "u2").tofile("weights.bin")
rondel.save_safetensors("model.safetensors", model.state_dict())
"""
CPP_NAMES = """
#include <rondel/io.h>
#include <rondel/rnn_stream.h>
const rondel::Tensor x = rondel::Tensor::zeros({5, 2, 8}), dy = rondel::Tensor::zeros({5, 2, 32});
float frame[8], features[32];
const char* path = "model.safetensors";
"""


def snippets(text, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    return [each for each in found if language != "sh" or each.startswith("rondel ")]


def run_commands(snippet):
    path = f"{os.path.dirname(COMMAND)}:{os.environ['PATH']}"
    subprocess.run(["bash", "-ec", snippet], check=True, env={**os.environ, "PATH": path})


def run_page(text, language, corpus):
    """In the current folder."""
    for name, source in FILES.items():
        os.symlink((corpus / source).resolve(), name)
    run_commands(snippets((ROOT / "docs/command.md").read_text(), "sh")[0].splitlines()[0])
    names = {}
    exec(PYTHON_NAMES, names)
    if language == "python":
        for snippet in snippets(text, language):
            exec(snippet, names)
    elif language == "sh":
        run_commands("".join(snippets(text, language)))
    else:
        body = re.sub("#include.*", "", "".join(snippets(text, language)))
        subprocess.run(
            compile_command("-xc++", "-"), input=f"{CPP_NAMES}int main() {{\n{body}}}", text=True, check=True
        )
        subprocess.run("./a.out", check=True)


def compile_command(*sources):
    return ["c++", "-std=c++20", f"-I{ROOT}/include", *sources, "-xnone", ROOT / "build/test/librondel.a"]
