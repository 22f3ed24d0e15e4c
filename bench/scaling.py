"""Peak memory of a training step beside PyTorch's, and Rondel's growth at ten times the length or batch.

Memory is how far the process's peak resident size rises above what it was with the layer and input made.
Growth is per row of input, so 1.0 is linear.
"""

import re
import time
import warnings
from dataclasses import replace
from pathlib import Path

from cases import CASES, Case, Step
from processes import in_own_process


def resident_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) / 1024


def measure(case: Case, engine: str) -> tuple[float, float, int]:
    """Returns a training step's best time in seconds, its peak megabytes, and its rows of input."""
    warnings.simplefilter("ignore")
    Step(
        replace(case, input=2, hidden=4, projection=min(case.projection, 2), steps=2), engine
    )()  # loads code
    step = Step(case, engine)
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak from here
    before = resident_megabytes("VmRSS")
    samples = []
    for _ in range(4):
        start = time.perf_counter()
        step()
        samples.append(time.perf_counter() - start)
    return min(samples), resident_megabytes("VmHWM") - before, step.rows


def main() -> None:
    print(f"{'':12}{'peak MB':>16}{'10x length':>16}{'10x batch':>16}")
    print(f"{'case':12}{'PyTorch':>8}{'Rondel':>8}" + f"{'time':>8}{'memory':>8}" * 2)
    for case in CASES:
        seconds, megabytes, rows = in_own_process(1, measure, case, "rondel")
        line = f"{case.name:12}{in_own_process(1, measure, case, 'torch')[1]:8.0f}{megabytes:8.0f}"
        for larger in (replace(case, steps=10 * case.steps), replace(case, batch=10 * case.batch)):
            more_seconds, more_megabytes, more_rows = in_own_process(1, measure, larger, "rondel")
            growth = more_rows / rows
            line += f"{more_seconds / seconds / growth:8.2f}{more_megabytes / megabytes / growth:8.2f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
