"""The snippets in the README and docs/ run, in order, given the names and files that their text assumes."""

import os
import re
import subprocess

import pytest
from helpers import COMMAND, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILES = {
    "silero_vad.onnx": "models/silero-vad/silero_vad.onnx",
    "speech.wav": "models/silero-vad/test.wav",
    "gtcrn.onnx": "models/gtcrn/gtcrn.onnx",
    "noisy.wav": "models/gtcrn/mix.wav",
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


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language, start=""):
    found = [page for page in PAGES if any(each.startswith(start) for each in snippets(page, language))]
    return pytest.mark.parametrize("page", found, ids=lambda page: page.name)


def run_commands(snippet):
    path = f"{os.path.dirname(COMMAND)}:{os.environ['PATH']}"
    subprocess.run(["bash", "-ec", snippet], check=True, env={**os.environ, "PATH": path})


@pytest.fixture
def names(corpus, tmp_path, monkeypatch):
    for name, source in FILES.items():
        (tmp_path / name).symlink_to((corpus / source).resolve())
    monkeypatch.chdir(tmp_path)
    run_commands(snippets(ROOT / "docs/command.md", "sh")[0].splitlines()[0])
    given = {}
    exec(PYTHON_NAMES, given)
    return given


@pages_with("python")
def test_python(page, names):
    for snippet in snippets(page, "python"):
        exec(snippet, names)


@pages_with("sh", "rondel ")
def test_commands(page, names):
    run_commands("".join(each for each in snippets(page, "sh") if each.startswith("rondel ")))


@pages_with("cpp")
def test_cpp(page, names):
    library = ROOT / "build/test/librondel.a"
    if page.name == "cuda.md" or not library.exists():
        pytest.skip("it needs a GPU" if library.exists() else "./dev test builds the library")
    body = re.sub("#include.*", "", "".join(snippets(page, "cpp")))
    compiler = ["c++", "-std=c++20", f"-I{ROOT}/include", "-xc++", "-", "-xnone", library]
    subprocess.run(compiler, input=f"{CPP_NAMES}int main() {{\n{body}}}", text=True, check=True)
    subprocess.run("./a.out", check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
