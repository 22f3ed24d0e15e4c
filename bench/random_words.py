"""Writes raw random words to stdout for dieharder, endlessly: one stream, or split streams interleaved."""

import argparse
import contextlib
import sys

import numpy as np

from rondel.random import Generator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=1)
    count = parser.parse_args().streams
    root = Generator(0, threads=1)
    streams = [root] if count == 1 else root.split(count)
    with contextlib.suppress(BrokenPipeError), open(sys.stdout.fileno(), "wb", buffering=0) as output:
        while True:
            output.write(np.stack([stream.bits(1 << 16) for stream in streams], 1).tobytes())


if __name__ == "__main__":
    main()
