"""Includes point one way: down the layers of docs/architecture.md."""

import re

from helpers import ROOT

LAYERS = [
    "base",
    "system",
    "threading",
    "profiler",
    "math",
    "tensor",
    "backend",
    "cast",
    "random",
    "rnn",
    "plan",
    "graph",
    "ops",
    "causal",
    "runtime",
    "io",
    "train",
    "capi",
]


def includes(*folders):
    found = [
        (path.relative_to(ROOT), name)
        for folder in folders
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".h", ".cc", ".cu")
        for name in re.findall(r'^#include ["<](.+)[">]', path.read_text(), re.MULTILINE)
    ]
    assert found
    return found


def layer_of(name):
    return name.split("/")[0] if "/" in name else None


def test_each_layer_includes_only_those_below_it():
    assert {path.name for path in (ROOT / "src").iterdir() if path.is_dir()} == set(LAYERS)
    for path, name in includes("src"):
        layer = layer_of(name)
        assert layer not in LAYERS or LAYERS.index(layer) <= LAYERS.index(path.parts[1]), f"{path}: {name}"


def test_no_back_end_includes_another():
    for path, name in includes("src"):
        if re.match(r"backend/\w+/", name):
            assert name.split("/")[:2] == list(path.parts[1:3]), f"{path}: {name}"


def test_public_headers_include_only_each_other_and_the_standard_library():
    for path, name in includes("include"):
        assert (
            name.startswith("rondel/")
            or "." not in name
            or name in ("stddef.h", "stdint.h", "export.h", "version.h")
        ), f"{path}: {name}"


def test_installed_headers_include_none_that_is_not_installed():
    for path, name in includes("include", "examples"):
        assert "internal" in path.parts or "internal/" not in name, f"{path}: {name}"


def test_every_public_function_is_exported():
    for path in (ROOT / "include").rglob("*.h"):
        declarations = re.findall(r"^\w[\w:<>,*& ]*[ &*]\w+\(.*", path.read_text(), re.MULTILINE)
        assert all(line.startswith(("RONDEL_API ", "inline ")) for line in declarations), path


def test_only_the_back_ends_and_the_table_of_modes_see_the_cells():
    """So that an edit to a cell rebuilds little."""
    users = {str(path) for path, name in includes("src") if name == "math/cells/cells.h"}
    back_ends = {
        f"src/backend/{name}" for name in ("step_forward.h", "step_backward.h", "cpu/narrow_loop.cc")
    }
    assert users == {*back_ends, "src/rnn/modes.cc"}


def test_the_command_bindings_and_examples_use_only_public_headers():
    for path, name in includes("cli", "python", "examples"):
        assert layer_of(name) not in LAYERS or (ROOT / "cli" / name).exists(), f"{path}: {name}"


def test_system_calls_stay_in_the_system_files():
    for path, name in includes("src", "include", "cli"):
        is_system = name.startswith("sys/") or name in {
            "unistd.h",
            "pthread.h",
            "sched.h",
            "dlfcn.h",
            "fcntl.h",
            "poll.h",
            "windows.h",
            "io.h",
        }
        assert not is_system or path.parts[1] == "system", f"{path}: {name}"
