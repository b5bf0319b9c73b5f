"""Describes the machine, and turns saved results into Markdown."""

import datetime
import itertools
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import samebits
from samebits import get_num_threads

FORMAT_VERSION = 1

_PACKAGES = {"numpy", "numba", "torch", "torchvision", "triton", "onnxruntime", "powerboxes", "lsnms"}


def describe(device: str) -> dict[str, Any]:
    cpu_info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpu_info.read_text()) if cpu_info.exists() else None
    cpu = f"{model[1] if model else platform.machine()}, {get_num_threads()} threads"
    packages = reversed([*metadata.distributions()])  # of two versions, the first on the path is in use
    installed = {package.name.lower(): package.version for package in packages}
    versions = {name: installed[name] for name in sorted(installed) if name in _PACKAGES or "opencv" in name}
    return {
        "device": device,
        "hardware": torch.cuda.get_device_name() if device == "cuda" else cpu,
        "date": datetime.date.today().isoformat(),
        "versions": {"samebits": samebits.__version__, "python": platform.python_version(), **versions},
    }


def table(run: dict[str, Any]) -> str:
    """Neighbouring rows with the same columns share a header."""
    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    lines = [f"**{run['hardware']}**; {run['date']}; {versions}."]
    every_row = *map(_cells, run["rows"]), *map(_growth_cells, run.get("growth", ()))
    for columns, rows in itertools.groupby(every_row, list):
        lines += ["", f"| {' | '.join(columns)} |", f"|---|---|{'--:|' * (len(columns) - 2)}"]
        lines += [f"| {' | '.join(cells.values())} |" for cells in rows]
    return "\n".join(lines)


def under_target(run: dict[str, Any]) -> list[str]:
    """A line on each row that is slower than its final target."""
    return [
        f"Under its target of {row['goals'][1]:g}x: {row['operator']}, {row['input']}, at {speed_up:.2f}x."
        for row in run["rows"]
        if row["goals"] and (speed_up := _beside_the_peers(row)[1]) < row["goals"][1]
    ]


def _beside_the_peers(row: dict[str, Any]) -> tuple[dict[str, str], float]:
    """The middle cells, and the speed-up."""
    timings = row["timings"]
    has_torchvision = "torchvision" in timings and "rotated" not in row["input"]
    if "copy" in timings:
        cells, peer = _beside_a_copy(timings)
    else:
        cells, peer = (_beside_torchvision if has_torchvision else _beside_the_fastest)(timings)
    return cells, peer["median_us"] / timings["samebits"]["median_us"]


def _cells(row: dict[str, Any]) -> dict[str, str]:
    timings, is_reduction = row["timings"], "copy" in row["timings"]
    middle, speed_up = _beside_the_peers(row)
    return {
        "Operator": f"`{row['operator']}`",
        "Input": row["input"],
        "Shape" if is_reduction else "Boxes": " x ".join(f"{size:,}" for size in row["sizes"]),
        "samebits": _time(timings["samebits"]),
        **middle,
        "Speed-up": f"**{speed_up:,.{1 + (is_reduction or speed_up < 0.95)}f}x**",
    }


def _growth_cells(row: dict[str, Any]) -> dict[str, str]:
    (small, large), timings = row["sizes"], row["timings"]
    times, peaks = ([timing[name] for timing in timings] for name in ("median_us", "peak_bytes"))
    return {
        "Operator": f"`{row['operator']}`",
        "Growing": row["input"],
        "From, to": f"{small:,}; {large:,}",
        "Time": "; ".join(map(duration, times)),
        "Peak MB": "; ".join(f"{peak / 1e6:,.2f}" for peak in peaks),
        "Size grows": f"{large / small:.0f}x",
        "Time grows": f"**{times[1] / times[0]:.1f}x**",
        "Memory grows": f"{peaks[1] / peaks[0]:.1f}x",
    }


def _beside_torchvision(timings: dict[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """The middle cells, and the timing that the speed-up refers to."""
    peers = {name: timing for name, timing in timings.items() if not name.startswith("samebits")}
    name, fastest = min(peers.items(), key=lambda peer: peer[1]["median_us"])
    cells = {"torchvision": _time(peers["torchvision"])}
    if "samebits on tensors" not in timings:
        peaks = [f"{timings[each]['peak_bytes'] / 1e6:,.2f}" for each in ("samebits", "torchvision")]
        return {**cells, "Peak MB, ours / theirs": " / ".join(peaks)}, fastest
    cells["Fastest peer"] = f"{name} {_time(fastest)}" if len(peers) > 1 else ""
    return {"On tensors": _time(timings["samebits on tensors"]), **cells}, fastest


def _beside_the_fastest(timings: dict[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """For rows whose peers vary."""
    peers = sorted(
        (peer for peer in timings.items() if not peer[0].startswith("samebits")),
        key=lambda peer: peer[1]["median_us"],
    )
    fastest, *others = (f"{name} {_time(timing)}" for name, timing in peers)
    cells = {"Fastest peer": fastest, "Other peers": "; ".join(others)}
    if "samebits on tensors" not in timings:
        peaks = (f"{timing['peak_bytes'] / 1e6:,.2f}" for timing in (timings["samebits"], peers[0][1]))
        cells["Peak MB, ours / theirs"] = " / ".join(peaks)
    return cells, peers[0][1]


def _beside_a_copy(timings: dict[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """A copy moves each byte twice, and a reduction once."""
    peers = {name: timings[name] for name in ("OpenCV", "torch.sum") if name in timings}
    fraction = timings["copy"]["median_us"] / (2 * timings["samebits"]["median_us"])
    cells = {name: _time(timing) for name, timing in peers.items()}
    return {**cells, "Of a copy's bandwidth": f"{fraction:.0%}"}, next(iter(peers.values()))


def duration(micros: float) -> str:
    return f"{micros:.0f} µs" if micros < 1000 else f"{micros / 1000:,.{2 if micros < 100_000 else 0}f} ms"


def _time(timing: dict[str, Any]) -> str:
    text = duration(timing["median_us"])
    return f"{text} ({timing['differences']:,} differ)" if timing["differences"] else text
