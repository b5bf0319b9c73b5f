"""Checks results, then takes times and memory."""

import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import numpy as np
import torch

from benchmarks.case import Call, Case

_TURNS = 10
_SECONDS_PER_TURN = 0.03
_SECONDS_TOO_SLOW_TO_REPEAT = 1.5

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
    if _as_numpy(on_tensors()).tobytes() != expected.tobytes():
        raise SystemExit(f"{case.operator} on {case.name}: samebits gives other bytes on {device} tensors")
    calls = {"samebits": on_tensors, "torchvision": case.prepare("torchvision", device)}
    if device == "cpu":
        calls |= {"samebits": call_on_arrays, "samebits on tensors": on_tensors, **case.other_cpu_peers()}
    timings = _time_in_turns(calls, device, expected)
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


def _time_in_turns(calls: dict[str, Call], device: str, expected: np.ndarray) -> dict[str, dict[str, Any]]:
    """Taking turns shares out the moments when the machine is slow."""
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
            "differences": _differences(_as_numpy(result), expected),
        }
        del result

    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_TURNS):
        for name, call in calls.items():
            if first_seconds[name] < _SECONDS_TOO_SLOW_TO_REPEAT:
                deadline = time.perf_counter() + _SECONDS_PER_TURN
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


def _as_numpy(result: Any) -> np.ndarray:
    return result.cpu().numpy() if isinstance(result, torch.Tensor) else np.asarray(result)


def _differences(result: np.ndarray, expected: np.ndarray) -> int:
    """Values that differ, or boxes that only one of the two kept."""
    if expected.dtype.kind == "f":
        result = result if result.shape == expected.shape else result.transpose(0, 2, 3, 1)  # a peer's NCHW
        return int(np.count_nonzero(result != expected))
    return len(np.setxor1d(result.astype(np.int64), expected))
