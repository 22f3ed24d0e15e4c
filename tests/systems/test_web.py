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

import rondel
from rondel.graph import GraphBuilder, op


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


@pytest.fixture(scope="module")
def files(site):
    """Small models and other files to drop, by name."""

    def save(name, shape, function, **streaming):
        graph = GraphBuilder()
        x = graph.input("x", shape, "float32")
        model = graph.model({"x": x}, {"y": function(x)})
        model.streaming = rondel.Streaming(**streaming)
        model.save(site / name)
        return site / name

    def tanh(x):
        return op("Tanh", x)

    (site / "weights.pt").write_bytes(b"PK, and no sound")
    frames = rondel.Framing(64, 64, rate=16000)
    made = [
        save("good.rondel", [1, 64], tanh, framing=frames),
        save("raw.rondel", [1, "samples"], tanh),
        save("rateless.rondel", [1, 64], tanh, framing=rondel.Framing(64, 64)),
        save("vector.rondel", [1, 64], lambda x: op("Slice", x, [0], [5], [1]) * 0 + 2.75, framing=frames),
        site / "weights.pt",
    ]
    return {path.stem: path for path in made} | {"sound": site / FILES["noisy.wav"]}


@pytest.fixture
def drop(page, files):
    """Drops files on the page as a user does. The page's scripts must throw nothing."""
    browser, thrown = page.context.new_cdp_session(page), []
    page.on("pageerror", lambda error: thrown.append(error))

    def drop_files(*names):
        data = {"items": [], "files": [str(files[name].resolve()) for name in names], "dragOperationsMask": 1}
        for event in "dragEnter", "dragOver", "drop":
            browser.send("Input.dispatchDragEvent", {"type": event, "x": 300, "y": 100, "data": data})

    yield drop_files
    assert not thrown


def give_options(page, options):
    page.fill("#options", json.dumps(options))
    page.locator("#options").blur()


def test_a_model_that_needs_options_keeps_the_sound_and_its_error(page, drop, files):
    drop("raw", "sound")
    expect(page.locator("#sound-name")).to_have_text(files["sound"].name)
    expect(page.locator("#error")).to_contain_text(
        'raw.rondel: the model needs a time axis (the option "time")'
    )
    expect(page.locator("#error")).to_contain_text("Options box")
    expect(page.locator("#error")).not_to_contain_text("--")
    give_options(page, {"time": {"x": 1}, "framing": {"rate": 8000}})
    expect(page.locator("#play")).to_be_enabled()
    expect(page.locator("#error")).to_be_empty()
    drop("good")
    expect(page.locator("#status")).to_contain_text("16000 Hz")
    expect(page.locator("#options")).to_have_value("")


def test_the_page_asks_for_a_missing_rate(page, drop):
    drop("sound", "rateless")
    expect(page.locator("#error")).to_contain_text("no sample rate")
    expect(page.locator("#play")).to_be_disabled()
    give_options(page, {"framing": {"rate": 8000}})
    expect(page.locator("#status")).to_have_text("Ready, at 8000 Hz")


def test_a_file_that_is_neither_leaves_the_model_and_the_sound(page, drop, files):
    drop("good", "sound", "weights")
    expect(page.locator("#error")).to_contain_text("rondel.torch.export")
    expect(page.locator("#sound-name")).to_have_text(files["sound"].name)
    expect(page.locator("#play")).to_be_enabled()


def test_a_model_may_be_dropped_while_another_plays_or_starts(page, drop):
    drop("vector", "sound")
    page.click("#play")
    expect(page.locator("#status")).to_contain_text("first output value 2.75")
    drop("good")
    expect(page.locator("#status")).to_have_text("Ready, at 16000 Hz")
    page.evaluate("""() => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File(["no model"], "bad.onnx"));
        play.click();
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }""")
    page.wait_for_timeout(500)
    expect(page.locator("#error")).to_contain_text("bad.onnx: ")
    expect(page.locator("#error")).not_to_contain_text("Playing")
    expect(page.locator("#stop")).to_be_disabled()
