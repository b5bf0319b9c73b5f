"""Checks results, then takes times and memory."""

import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np
import torch

import samebits
from benchmarks.cases import Case
from benchmarks.peers import Call, peer_calls, tensor_call

_SECONDS_PER_TIMING = 0.5
_MOST_CALLS = 500
_SECONDS_TOO_SLOW_TO_REPEAT = 2.0

_FIRST_CALL = """
import time
{prepare}
start = time.perf_counter()
import samebits
samebits.nms(boxes, boxes[:, 0], 0.5)
print(time.perf_counter() - start)
"""
_PREPARE = {
    "cpu": "import numpy; boxes = numpy.ones((300, 4), 'f4')",
    "cuda": "import torch; boxes = torch.ones(300, 4, device='cuda')",
}


def measure(case: Case, device: str) -> dict[str, Any]:
    ours = tensor_call(samebits, case, device)
    expected = _as_numpy(tensor_call(samebits, case, "cpu")())
    if _as_numpy(ours()).tobytes() != expected.tobytes():
        raise SystemExit(
            f"{case.operator} on {case.name}: samebits gives other bytes on {device} than on the CPU"
        )
    timings = {
        name: _time(call, device, expected)
        for name, call in {"samebits": ours, **peer_calls(case, device)}.items()
    }
    # torchvision's batched_nms rounds boxes or reorders ties, so only its other CPU results bind us.
    if device == "cpu" and case.operator != "batched_nms" and timings["torchvision"]["differences"]:
        raise SystemExit(f"{case.operator} on {case.name}: samebits and torchvision disagree on the CPU")
    sizes = expected.shape if case.operator == "box_iou" else [len(case.arrays[0])]
    return {
        "operator": case.operator,
        "input": case.name,
        "sizes": list(sizes),
        "goals": case.goals.get(device),
        "timings": timings,
    }


def first_call_seconds(device: str) -> dict[str, float]:
    """From importing samebits to its first result, in a new process: with empty caches, and again."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "SAMEBITS_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
        command = sys.executable, "-c", _FIRST_CALL.format(prepare=_PREPARE[device])
        return {state: float(subprocess.check_output(command, env=environment)) for state in ("cold", "warm")}


def _time(call: Call, device: str, expected: np.ndarray) -> dict[str, Any]:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
    start = time.perf_counter()
    result = call()
    wait()
    times = [time.perf_counter() - start]
    peak = torch.cuda.max_memory_allocated() - held if device == "cuda" else None
    differences = _differences(_as_numpy(result), expected)
    del result

    if times[0] < _SECONDS_TOO_SLOW_TO_REPEAT:
        times, deadline = [], time.perf_counter() + _SECONDS_PER_TIMING
        while len(times) < 3 or (len(times) < _MOST_CALLS and time.perf_counter() < deadline):
            start = time.perf_counter()
            call()
            wait()
            times.append(time.perf_counter() - start)
    low, median, high = (round(float(seconds) * 1e6, 1) for seconds in np.quantile(times, (0.25, 0.5, 0.75)))
    return {
        "median_us": median,
        "quartiles_us": [low, high],
        "calls": len(times),
        "peak_bytes": peak,
        "differences": differences,
    }


def _as_numpy(result: Any) -> np.ndarray:
    return result.cpu().numpy() if isinstance(result, torch.Tensor) else np.asarray(result)


def _differences(result: np.ndarray, expected: np.ndarray) -> int:
    """IoUs that differ, or boxes that only one of the two kept."""
    if expected.dtype.kind == "f":
        return int(np.count_nonzero(result != expected))
    return len(np.setxor1d(result.astype(np.int64), expected))
