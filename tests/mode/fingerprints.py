"""Writes the fingerprints of new cases and detectors, on a GPU: `python -m tests.mode.fingerprints`."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from benchmarks.detector_models import DETECTORS
from samebits import get_num_threads
from tests.devices import run_python
from tests.mode import cases
from tests.mode.detectors import TRAINED

PATH = Path(__file__).with_name("fingerprints.json")
SIZES = {"small": list(DETECTORS), "full": [*DETECTORS, TRAINED]}


def saved():
    return json.loads(PATH.read_bytes())


def run_detectors(names, size, *flags):
    printed = run_python("-m", "tests.mode.detectors", *names, *flags, *["--full-size"] * (size == "full"))
    return json.loads(printed.splitlines()[-1])


def differing_ways(digests, expected):
    return [way for way, found in digests.items() if found != expected[-len(found) :]]


def main():
    """Each is the GPU's, and the CPU must agree. None is ever replaced."""
    if not torch.cuda.is_available():
        raise SystemExit("Fingerprints are made on a GPU.")
    known = saved()

    def add(group, name, key, value, disagreements):
        if disagreements:
            raise SystemExit(f"{name}, {key}: no agreement from {disagreements}")
        known[group].setdefault(name, {}).setdefault(key, value)
        PATH.write_text(json.dumps(known, indent=1) + "\n")

    for dtype in cases.TYPES:
        on_cpu = cases.digests(dtype, "cpu")
        for case, found in cases.digests(dtype, "cuda").items():
            add("cases", dtype, case, found, ["cpu"] * (on_cpu[case] != found))
    new = [
        (size, name) for size in SIZES for name in SIZES[size] if name not in known["detectors"].get(size, {})
    ]
    with ThreadPoolExecutor(max(get_num_threads() // 2, 1)) as pool:
        runs = [pool.submit(run_detectors, [name], size) for size, name in new]
        for (size, name), run in zip(new, runs, strict=True):
            digests = run.result()[name]["digests"]
            first = next(iter(digests.values()))
            add("detectors", size, name, first, differing_ways(digests, first))


if __name__ == "__main__":
    main()
