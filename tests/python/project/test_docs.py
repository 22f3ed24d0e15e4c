"""The snippets in the README and docs/ run, and their links lead somewhere."""

import re

import pytest
from helpers import ROOT
from pages import run_page, snippets

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
# The snippets of the contributors' pages are parts of Rondel's own source.
RUNNABLE = [
    pytest.param(page, language, id=f"{language}-{page.name}")
    for page in PAGES
    for language in ("python", "sh", "cpp")
    if snippets(page.read_text(), language) and page.name not in ("extending.md", "CONTRIBUTING.md")
]


@pytest.mark.parametrize(("page", "language"), RUNNABLE)
def test_snippets(page, language, corpus, tmp_path, monkeypatch):
    if (page.name, language) == ("cuda.md", "cpp"):
        pytest.skip("it needs a GPU")
    monkeypatch.chdir(tmp_path)
    run_page(page.read_text(), language, corpus)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
