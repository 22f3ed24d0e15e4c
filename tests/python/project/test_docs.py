"""The snippets in the README and docs/ run, and their links lead somewhere."""

import re
import subprocess

import numpy as np
import pytest
from helpers import ROOT
from pages import compile_command, run_commands, run_page, snippets

import rondel

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
# The snippets of the contributors' pages are parts of Rondel's own source.
RUNNABLE = [
    pytest.param(page, language, id=f"{language}-{page.name}")
    for page in PAGES
    for language in ("python", "sh", "cpp")
    if snippets(page.read_text(), language) and page.name not in ("extending.md", "CONTRIBUTING.md")
    if page not in GUIDES
]


@pytest.mark.parametrize(("page", "language"), RUNNABLE)
def test_snippets(page, language, corpus, tmp_path, monkeypatch):
    if (page.name, language) == ("cuda.md", "cpp"):
        pytest.skip("it needs a GPU")
    monkeypatch.chdir(tmp_path)
    run_page(page.read_text(), language, corpus)


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_guide_works_from_start_to_end(page, corpus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text()
    run_page(text, "python", corpus)
    run_commands("".join(snippets(text, "sh")))
    for host in snippets(text, "c"):
        subprocess.run(
            ["cc", "-c", f"-I{ROOT}/include", "-xc", "-", "-ohost.o"], input=host, text=True, check=True
        )
        subprocess.run(compile_command("host.o"), check=True)
        clip = np.random.default_rng(0).standard_normal(5000, "f4") / 10
        played = np.frombuffer(subprocess.check_output("./a.out", input=clip.tobytes()), "f4")
        model = rondel.load("denoiser.rondel")
        late = model.audio_stream().latency
        np.testing.assert_array_equal(played[late:], model.run({"audio": clip[None]})["output"][0, :-late])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
