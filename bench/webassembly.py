"""Streams in Node and Chromium beside the native library.

After `./dev wasm`: python bench/webassembly.py CORPUS
"""

import json
import shutil
import subprocess
import sys
import tempfile
import threading
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from engines import session
from playwright.sync_api import sync_playwright
from timing import best_median

import rondel

ROOT = Path(__file__).resolve().parent.parent
VARIANTS = ("relaxed", "simd128")


class Case(NamedTuple):
    file: str
    options: dict[str, Any]
    block: int


CASES = {
    "Silero VAD": Case(
        "models/silero-vad/silero_vad.onnx",
        {
            "state": {"state": "stateN"},
            "fixed": {"sr": 16000},
            "framing": {"window": 576, "hop": 512, "rate": 16000},
        },
        512,
    ),
    "GTCRN": Case(
        "models/gtcrn/gtcrn.onnx",
        {
            "state": {name: name + "_out" for name in ("conv_cache", "tra_cache", "inter_cache")},
            "framing": {"window": 512, "hop": 256, "rate": 16000, "stft": "sqrt-hann"},
        },
        256,
    ),
    "NAM a1_standard": Case("models/amps/nam/wavenet_a1_standard.nam", {}, 128),
    "NAM LSTM": Case("models/amps/nam/lstm.nam", {}, 128),
}


def make_site(folder: Path, corpus: Path) -> np.ndarray:
    """Fills a folder with the example page, the package, the models and a clip. Returns the clip."""
    shutil.copytree(ROOT / "examples/web", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "build/wasm/package", folder / "rondel")
    shutil.copy(ROOT / "bench/webassembly.js", folder)
    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "models").symlink_to(corpus.resolve() / "models")
    with wave.open(str(corpus / "models/gtcrn/mix.wav")) as sound:
        clip: np.ndarray = np.frombuffer(sound.readframes(128 * 512), "i2").astype("f4") / 32768
    clip.tofile(folder / "clip.f32")
    return clip


@contextmanager
def open_page(site: Path) -> Iterator[Any]:
    """The example page in headless Chromium, which has a fake microphone."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_: Any) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=str(site)))
    with server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        yield page
        server.shutdown()


def in_node(site: Path, case: Case, variant: str) -> Any:
    script = f"""
        import {{ readFile }} from "node:fs/promises";
        import {{ streamClip }} from "./webassembly.js";
        const job = {json.dumps({**case._asdict(), "variant": variant})};
        console.log(JSON.stringify(await streamClip(readFile, job)));"""
    return json.loads(subprocess.check_output(["node", "--input-type=module", "-e", script], cwd=site))


def in_page(page: Any, case: Case, variant: str) -> Any:
    script = """async (job) => {
        const { streamClip } = await import("./webassembly.js");
        return streamClip(async (name) => (await fetch(name)).arrayBuffer(), job);
    }"""
    return page.evaluate(script, {**case._asdict(), "variant": variant})


def native_stream(site: Path, case: Case) -> rondel.AudioStream:
    model = rondel.load(site / case.file)
    if not case.options:
        return model.audio_stream(max_block=case.block)
    framing = rondel.Framing(**case.options["framing"])
    fixed = case.options.get("fixed", {})
    return model.audio_stream(rondel.Streaming(case.options["state"], fixed=fixed, framing=framing))


def onnx_runtime_seconds(site: Path, case: Case) -> float:
    """A frame of zeros in native ONNX Runtime, without any STFT."""
    peer = session(site / case.file, threads=1)
    feeds = {
        port.name: np.zeros([size if isinstance(size, int) else 1 for size in port.shape], "f4")
        for port in peer.get_inputs()
    }
    if "sr" in feeds:
        feeds |= {"input": np.zeros((1, 576), "f4"), "sr": np.array(16000)}
    return best_median(partial(peer.run, None, feeds), rounds=3)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder)
        clip = make_site(site, Path(sys.argv[1]))
        print(f"Microseconds a block: native; Node and Chromium, each with {VARIANTS}; ONNX Runtime")
        with open_page(site) as page:
            for name, case in CASES.items():
                whole = best_median(partial(native_stream(site, case).process, clip), rounds=3)
                times = [whole * case.block / len(clip)]
                times += [in_node(site, case, variant)["seconds"] for variant in VARIANTS]
                times += [in_page(page, case, variant)["seconds"] for variant in VARIANTS]
                if case.file.endswith(".onnx"):
                    times.append(onnx_runtime_seconds(site, case))
                print(f"| {name} |", *(f"{1e6 * each:.1f} |" for each in times))


if __name__ == "__main__":
    main()
