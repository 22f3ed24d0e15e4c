"""Programs that follow the last release's docs keep working. The docs are read from that commit."""

import functools
import re
import subprocess
import sys

import pytest
from helpers import ROOT, command
from pages import compile_command, run_page, snippets

import rondel
import rondel.torch as rt

RELEASE = "7067672"
# They describe the source, not the product.
NOT_FOR_USERS = ("docs/architecture.md", "docs/extending.md")
COMMANDS = [
    "run",
    "convert",
    "inspect",
    "bench",
    "profile",
    "generate",
    "demo",
    "train forecast",
    "train text",
]


def git(*words):
    return subprocess.run(["git", "-C", ROOT, *words], capture_output=True, text=True, check=False).stdout


@functools.cache
def released(*paths):
    names = git("ls-tree", "-r", "--name-only", RELEASE, *paths).split()
    if not names:
        pytest.skip("the release's commit is not in this clone")
    return {name: git("show", f"{RELEASE}:{name}") for name in names if name not in NOT_FOR_USERS}


def pages():
    return {name: text for name, text in released("README.md", "docs").items() if name.endswith(".md")}


def today(name):
    return (ROOT / name).read_text() if (ROOT / name).exists() else ""


@pytest.mark.parametrize("language", ["python", "sh", "cpp"])
def test_its_snippets_run(language, corpus, tmp_path_factory, monkeypatch):
    """test_docs.py runs those that have not changed since."""
    assert any(snippets(text, language) for text in pages().values())
    for name, text in pages().items():
        if snippets(text, language) not in ([], snippets(today(name), language)):
            monkeypatch.chdir(tmp_path_factory.mktemp("page"))
            run_page(text, language, corpus)


@pytest.mark.parametrize("example", ["minimal.cc", "classify.cc", "stream.cc", "stream.c", "stream.py"])
def test_its_examples_run(example, tmp_path):
    source = tmp_path / example
    source.write_text(released("examples")[f"examples/{example}"])
    program = [sys.executable, source] if example.endswith(".py") else [tmp_path / "a.out"]
    if example.endswith(".c"):
        subprocess.run(["cc", "-c", f"-I{ROOT}/include", source], cwd=tmp_path, check=True)
        source = source.with_suffix(".o")
    if not example.endswith(".py"):
        subprocess.run(compile_command(source), cwd=tmp_path, check=True)
    lines = subprocess.check_output(
        [*program, ROOT / "tests/data/version1.rondel"], input=bytes(480), cwd=tmp_path
    ).splitlines()
    if example.startswith("stream"):
        assert len(lines) == 10
    else:
        assert float(lines[-1].split()[-1]) < float(lines[0].split()[-1]) / 3  # the loss


@pytest.mark.parametrize("example", ["chorales.py", "tagger.py", "thinc_tagger.py"])
def test_its_long_examples_are_the_ones_that_are_tested(example):
    """If one has to change, run the released one here instead."""
    assert released("examples")[f"examples/{example}"] == today(f"examples/{example}")


def test_its_python_names_are_there():
    names = {name for text in pages().values() for name in re.findall(r"`((?:rondel|rt)(?:\.\w+)+)", text)}
    names -= {
        *rondel.model_ops(),
        "rondel.h",
        "rondel.LSTM.v1",
        "rondel.GRU.v1",
        "rondel.RNN.v1",
        "rondel.task",
    }
    assert len(names) > 10
    for name in names:
        found = {"rondel": rondel, "rt": rt}[name.split(".")[0]]
        for part in name.split(".")[1:]:
            found = getattr(found, part, None) or __import__(f"{found.__name__}.{part}", fromlist=["_"])
        assert found is not None


def test_its_c_and_cpp_names_are_in_installed_headers():
    def words(texts):
        return set(re.findall(r"\w+", re.sub(r"//.*|(?s:/\*.*?\*/)", "", "\n".join(texts))))

    old = released("include")
    shown = {
        word for text in pages().values() for code in re.findall("`([^`]+)`", text) for word in words([code])
    }
    promised = (shown & words(old.values())) | words([old["include/rondel/rondel.h"]])
    promised.remove("kind")  # the docs use it for an argument of their own; in the headers it was DTypeInfo's
    assert promised - words(path.read_text() for path in (ROOT / "include/rondel").glob("*.h")) == set()


def test_its_flags_are_there():
    helps = "".join(command(*words.split(), "--help").decode() for words in ["", *COMMANDS])
    flags = set(re.findall(r'[",](--[a-z-]+)', released("cli/main.cc")["cli/main.cc"]))
    assert len(flags) > 30
    assert flags - set(re.findall(r"--[a-z-]+", helps)) == set()
