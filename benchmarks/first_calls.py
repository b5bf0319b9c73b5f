"""Times first calls from empty compile caches, each in a new process."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from samebits.check.fingerprints import CASES

TARGETS = {"demo": 8, "call": 6}  # seconds, on two cores

_CALL = """
import sys, time
from samebits.check.arrays import hold
from samebits.check.fingerprints import CASES
name, device = sys.argv[1:]
((record, case),) = [each for each in CASES if each[1].name == name]
inputs, options, _ = case.sample()
def put(value):
    if isinstance(value, (list, tuple)):
        return type(value)(map(put, value))
    return hold("", value).as_tensor(device) if device != "cpu" and hasattr(value, "ndim") else value
inputs, options = put(inputs), {key: put(value) for key, value in options.items()}
start = time.perf_counter()
record.function(*inputs, **options)
print(time.perf_counter() - start)
"""


def _cold_and_warm(*arguments: str) -> list[float]:
    """What the program prints, if that is a time, and otherwise how long it runs."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        variables = {"SAMEBITS_CACHE_DIR": folder, "TRITON_CACHE_DIR": folder}
        for _ in range(2):
            start = time.perf_counter()
            printed = subprocess.check_output([sys.executable, *arguments], env=os.environ | variables)
            times.append(float(printed) if arguments[0] == "-c" else time.perf_counter() - start)
    return times


def _row(what: str, times: list[float], target: int) -> None:
    print(
        f"| {what} | {times[0]:.1f} s | {times[1]:.2f} s |{' Over its target' * (times[0] > target)}",
        flush=True,
    )


def main(
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cpu",
    only: Annotated[str, typer.Option(help="Time only the cases whose name has this text.")] = "",
    jobs: Annotated[int, typer.Option(help="Processes at a time.")] = 1,
) -> None:
    """The demo, and for each operator the slowest of its fingerprints' kinds of call."""
    print("| | Empty cache | Warm cache |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        demo = "-m", "samebits", "demo", "--output", str(Path(folder, "demo.png"))
        _row("`samebits demo`", _cold_and_warm(*demo), TARGETS["demo"])
    kinds: dict[str, dict[str, str]] = {}
    for record, case in CASES:
        if only in case.name and not case.large:
            kinds.setdefault(record.name, {}).setdefault(case.name.split("/")[1], case.name)
    with ThreadPoolExecutor(jobs) as pool:
        timed = [
            {name: pool.submit(_cold_and_warm, "-c", _CALL, name, device) for name in names.values()}
            for names in kinds.values()
        ]
        for each in timed:
            times, name = max((future.result(), name) for name, future in each.items())
            _row(name, times, TARGETS["call"])


typer.run(main)
