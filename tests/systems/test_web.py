"""The package that `./dev wasm` builds: in Node, in Chromium, and in the example page."""

import gzip
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT
from pages import FILES, snippets
from playwright.sync_api import expect
from webassembly import CASES, VARIANTS, in_node, in_page, make_site, native_stream, open_page


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if "RONDEL_CORPUS" not in os.environ:
        pytest.skip("RONDEL_CORPUS is not set")
    folder = tmp_path_factory.mktemp("site")
    make_site(folder, Path(os.environ["RONDEL_CORPUS"]))
    return folder


@pytest.fixture
def page(site):
    with open_page(site) as opened:
        yield opened


def node(script, folder):
    return subprocess.check_output(["node", "--input-type=module", "-e", script], cwd=folder, text=True)


def check_beside_native(result, site, case):
    stream = native_stream(site, case)
    clip = np.fromfile(site / "clip.f32", "f4")
    sound = stream.process(clip)
    expected = sound[stream.outputs[0]] if sound else np.ravel([step["output"] for step in stream.steps])
    # Unfused multiply-adds round twice.
    np.testing.assert_allclose(
        np.float32(result["output"]), expected, 0, 0 if result["hasSameBits"] else 1e-4
    )
    assert result["allocationsBefore"] > 0
    assert result["allocations"] == 0


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", CASES)
def test_streams_agree_with_the_native_library(name, variant, site, page):
    for result in in_node(site, CASES[name], variant), in_page(page, CASES[name], variant):
        check_beside_native(result, site, CASES[name])
        assert result["hasSameBits"] == (variant == "relaxed")


@pytest.mark.parametrize("variant", VARIANTS)
def test_size(variant, site):
    assert len(gzip.compress((site / f"rondel/{variant}.wasm").read_bytes())) < 660_000


def test_the_documented_program_runs(corpus, tmp_path):
    subprocess.run(
        ["npm", "install", "--offline", "--install-links", ROOT / "build/wasm/package"],
        cwd=tmp_path,
        check=True,
    )
    (tmp_path / "silero_vad.onnx").symlink_to(corpus.resolve() / FILES["silero_vad.onnx"])
    printed = node(snippets((ROOT / "docs/systems.md").read_text(), "js")[0], tmp_path)
    by_run, by_step = map(float, printed.split())
    assert 0 < by_run == by_step < 0.1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("await load(new Uint8Array(40).fill(7))", "ONNX"),
        ("await load(file, {states: {}})", 'no option "states"'),
        ("(await load(file)).run({sound: [1]})", 'no input "sound"'),
        ("(await load(file)).run({sr: 0.5})", "not int64"),
        ("(await load(file)).run({sr: 16000})", "input"),
    ],
)
def test_bad_input_is_an_error_that_names_the_cause(call, cause, site):
    script = f"""import {{ load }} from "./rondel/rondel.js";
        const file = "{FILES["silero_vad.onnx"]}";
        try {{ {call}; }} catch (error) {{ console.log(error.name, error.message); }}"""
    printed = node(script, site)
    assert printed.startswith("RondelError")
    assert cause in printed


@pytest.mark.parametrize(
    ("name", "button"), [("Silero VAD", "play"), ("GTCRN", "play"), ("NAM LSTM", "microphone")]
)
def test_the_page_plays(name, button, site, page):
    page.click("summary")
    page.fill("#options", json.dumps(CASES[name].options))
    page.set_input_files("#model", site / CASES[name].file)
    page.set_input_files("#sound", site / FILES["noisy.wav"])
    page.click(f"#{button}")
    expect(page.locator("#status")).to_contain_text("CPU load")
    page.wait_for_timeout(4000)
    page.screenshot(path=ROOT / f"build/wasm/{name}.png")
    expect(page.locator("#error")).to_be_empty()
    blue_pixels = """new Uint32Array(plot.getContext("2d")
        .getImageData(0, 0, plot.width, plot.height).data.buffer)
        .filter((pixel) => pixel === 0xffb46f1f).length"""
    assert page.evaluate(blue_pixels) > 100


@pytest.mark.parametrize(("field", "cause"), [("model", "ONNX"), ("sound", "cannot play")])
def test_the_page_explains_a_bad_file(field, cause, page):
    page.set_input_files(
        f"#{field}", {"name": "<b>notes.onnx", "mimeType": "text/plain", "buffer": b"no model"}
    )
    expect(page.locator("#error")).to_contain_text("<b>notes.onnx: ")
    expect(page.locator("#error")).to_contain_text(cause)
