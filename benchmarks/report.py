"""Describes the machine, and turns saved results into Markdown."""

import datetime
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import samebits
from samebits.cpu.threads import thread_count

FORMAT_VERSION = 1

_PACKAGES = {"numpy", "numba", "torch", "torchvision", "triton", "onnxruntime", "powerboxes", "lsnms"}


def describe(device: str) -> dict[str, Any]:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    cpu = f"{model[1] if model else platform.machine()}, {thread_count()} threads"
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = {name: installed[name] for name in sorted(installed) if name in _PACKAGES or "opencv" in name}
    return {
        "device": device,
        "hardware": torch.cuda.get_device_name() if device == "cuda" else cpu,
        "date": datetime.date.today().isoformat(),
        "versions": {"samebits": samebits.__version__, "python": platform.python_version(), **versions},
    }


def heading(run: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    middle = (
        "torchvision | Peak MB, ours / theirs"
        if run["device"] == "cuda"
        else "On tensors | torchvision | Fastest peer"
    )
    first_call = run["first_call_seconds"]
    return (
        f"**{run['hardware']}**; {run['date']}; {versions}.\n\n"
        f"First `nms` in a new process: {first_call['cold']:.1f} s with an empty compile cache, "
        f"{first_call['warm']:.2f} s with a warm one.\n\n"
        f"| Operator | Input | Boxes | samebits | {middle} | Speed-up | Required | Aim |\n"
        f"|---|---|{'--:|' * (middle.count('|') + 6)}"
    )


def line(row: dict[str, Any]) -> str:
    peers = dict(row["timings"])
    ours, torchvision = peers.pop("samebits"), peers["torchvision"]
    on_tensors = peers.pop("samebits on tensors", None)
    name, fastest = min(peers.items(), key=lambda peer: peer[1]["median_us"])
    speed_up = fastest["median_us"] / ours["median_us"]
    if on_tensors:
        middle = [_time(on_tensors), _time(torchvision), f"{name} {_time(fastest)}" if len(peers) > 1 else ""]
    else:
        middle = [
            _time(torchvision),
            f"{ours['peak_bytes'] / 1e6:,.2f} / {torchvision['peak_bytes'] / 1e6:,.2f}",
        ]
    goals = [f"{goal:g}x{'' if speed_up >= goal else ' missed'}" for goal in row["goals"] or ()] or ["", ""]
    sizes = " x ".join(f"{size:,}" for size in row["sizes"])
    cells = f"`{row['operator']}`", row["input"], sizes, _time(ours), *middle
    return f"| {' | '.join([*cells, f'**{speed_up:,.1f}x**', *goals])} |"


def table(run: dict[str, Any]) -> str:
    return "\n".join([heading(run), *map(line, run["rows"])])


def _time(timing: dict[str, Any]) -> str:
    micros = timing["median_us"]
    text = f"{micros:.0f} µs" if micros < 1000 else f"{micros / 1000:,.{2 if micros < 100_000 else 0}f} ms"
    return f"{text} ({timing['differences']:,} differ)" if timing["differences"] else text
