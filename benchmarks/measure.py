"""Checks results, then takes times and memory."""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks.case import Call, Case, Growth
from samebits.check.fingerprints import digest

_TURNS = 10
_SECONDS_PER_TURN = {"cpu": 0.03, "cuda": 0.005}
_SECONDS_TOO_SLOW_TO_REPEAT = {"cpu": 1.5, "cuda": 0.1}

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
    call_on_arrays = case.prepare("samebits", None)  # the fastest CPU peers take NumPy arrays too
    expected, on_tensors = _as_numpy(call_on_arrays()), case.prepare("samebits", device)
    if digest(_as_numpy(on_tensors())) != digest(expected):
        raise SystemExit(f"{case.operator} on {case.name}: samebits gives other bytes on {device} tensors")
    calls = {"samebits": on_tensors, case.peers[device]: case.prepare(case.peers[device], device)}
    if device == "cpu":
        calls |= {"samebits": call_on_arrays, "samebits on tensors": on_tensors, **case.other_cpu_peers()}
    else:
        calls |= case.other_gpu_peers()
    if case.beside_a_copy:
        calls["copy"] = case.prepare("copy", device)
    timings = time_in_turns(calls, device, lambda result: case.differences(_as_numpy(result), expected))
    if device == "cpu" and case.equals_torchvision and timings["torchvision"]["differences"]:
        raise SystemExit(f"{case.operator} on {case.name}: samebits and torchvision disagree on the CPU")
    return {
        "operator": case.operator,
        "input": case.name,
        "sizes": case.sizes,
        "goals": case.goals.get(device),
        "timings": timings,
    }


def first_call_seconds(device: str) -> dict[str, float]:
    """From importing samebits to its first result, in a new process: with empty caches, and again."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "SAMEBITS_CACHE_DIR": cache, "TRITON_CACHE_DIR": cache}
        command = sys.executable, "-c", _FIRST_CALL.format(prepare=_PREPARE[device])
        return {state: float(subprocess.check_output(command, env=environment)) for state in ("cold", "warm")}


def time_in_turns(
    calls: dict[str, Call], device: str, differences: Callable[[Any], int]
) -> dict[str, dict[str, Any]]:
    """Taking turns evens out the moments when the machine is slow."""
    on_gpu = device == "cuda"
    timings, first_seconds = {}, {}
    for name, call in calls.items():
        if on_gpu:
            call()  # torchvision's deterministic mode compiles on first use
            torch.cuda.synchronize()
            torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated() if on_gpu else 0
        result, first_seconds[name] = _run(call, on_gpu)
        timings[name] = {
            "peak_bytes": torch.cuda.max_memory_allocated() - held if on_gpu else None,
            "differences": None if name == "copy" else differences(result),
        }
        del result

    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_TURNS):
        for name, call in calls.items():
            if first_seconds[name] < _SECONDS_TOO_SLOW_TO_REPEAT[device]:
                deadline = time.perf_counter() + _SECONDS_PER_TURN[device]
                while time.perf_counter() < deadline:
                    times[name].append(_run(call, on_gpu)[1])

    for name, timing in timings.items():
        seconds = times[name] or [first_seconds[name]]
        low, median, high = (np.quantile(seconds, (0.25, 0.5, 0.75)) * 1e6).round(1).tolist()
        timing.update(median_us=median, quartiles_us=[low, high], calls=len(seconds))
    return timings


def _run(call: Call, on_gpu: bool) -> tuple[Any, float]:
    start = time.perf_counter()
    result = call()
    if on_gpu:
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def _as_numpy(result: Any) -> Any:
    if isinstance(result, tuple) and result and np.ndim(result[0]):
        return tuple(map(_as_numpy, result))
    if isinstance(result, list) and result and isinstance(result[0], tuple):  # one for each image
        return list(map(_as_numpy, result))
    return result.cpu().numpy() if isinstance(result, torch.Tensor) else np.asarray(result)


def measure_growth(case: Growth, device: str) -> dict[str, Any]:
    timings = []
    for size in case.sizes:
        call = case.prepare(size, None if device == "cpu" else device)
        call()
        timing = time_in_turns({"samebits": call}, device, lambda _: 0)["samebits"]
        if device == "cpu":  # NumPy and Numba both report to it
            tracemalloc.start()
            call()
            timing["peak_bytes"] = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        timings.append({name: timing[name] for name in ("median_us", "quartiles_us", "peak_bytes")})
    return {"operator": case.operator, "input": case.name, "sizes": case.sizes, "timings": timings}
