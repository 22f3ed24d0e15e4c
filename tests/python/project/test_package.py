import importlib.metadata
import os
import subprocess

import pytest
import torch
from helpers import run_python

import rondel
import rondel.torch as rt
from rondel import _core


def test_importing_rondel_does_not_import_torch():
    assert run_python("import sys, rondel; print('torch' in sys.modules)") == "False\n"


def test_the_extension_needs_only_the_c_and_cpp_runtimes():
    listing = subprocess.run(
        ["readelf", "-d", _core.__file__], capture_output=True, text=True, check=True
    ).stdout
    needed = {line.split("[")[1].split(".so")[0] for line in listing.splitlines() if "NEEDED" in line}
    assert "libc" in needed
    assert all(name in {"libc", "libm", "libstdc++", "libgcc_s"} or name.startswith("ld-") for name in needed)


def test_the_version_is_the_distributions():
    assert rondel.__version__ == importlib.metadata.version("rondel")


@pytest.mark.parametrize("isa", rondel.available_isas())
def test_rondel_isa_picks_the_kernels(isa):
    assert run_python("import rondel; print(rondel.isa())", {**os.environ, "RONDEL_ISA": isa}).strip() == isa


def test_the_widest_instruction_set_is_the_default():
    code = "import rondel; print(rondel.isa() == rondel.available_isas()[-1])"
    assert run_python(code, {**os.environ, "RONDEL_ISA": ""}).strip() == "True"


def test_an_unknown_isa_lists_the_known_ones():
    source = "import rondel\ntry: rondel.isa()\nexcept rondel.Error as error: print(error)"
    message = run_python(source, {**os.environ, "RONDEL_ISA": "mmx"})
    assert message.startswith('RONDEL_ISA is "mmx", expected one that this CPU can run: portable')


def test_working_memory_can_be_released():
    rt.LSTM(8, 64)(torch.zeros(100, 32, 8))[0].sum().backward()
    assert rondel.release_memory() >= 100 * 32 * 6 * 64 * 4
    assert rondel.release_memory() == 0
