"""Times whole detectors under `compile` beside their peers: `python -m benchmarks.compiled --help`."""

import itertools
import json
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from torch.utils._pytree import tree_leaves

import samebits
from benchmarks import report
from benchmarks.detector_models import DETECTORS
from benchmarks.detector_peers import PEERS, Call

FORMAT_VERSION = 1
MODELS = "DETR", "Faster R-CNN", "FCOS", "RT-DETR", "YOLO11"
BATCHES = 1, 4
# By device and batch: for each peer, the first goal and the target.
GOALS = {
    ("cuda", 1): {"default": (1.2, 2)},
    ("cuda", 4): {"float32": (1.2, 1.7), "default": (0.7, 1)},
    ("cpu", 1): {"default": (0.8, 1.3)},
}
_MIN_TURNS, _MAX_TURNS, _ENOUGH_SECONDS = 3, 25, 40
_WARM_UPS = {"cpu": 2, "cuda": 4}
_PAUSE = {"cpu": 0.3, "cuda": 0}  # seconds, for the last side's threads to stop spinning
_THREADS = samebits.get_num_threads()


def _bytes(result: Any) -> list[bytes]:
    return [each.cpu().numpy().tobytes() for each in tree_leaves(result)]


def _warm_up(call: Call, times: int) -> None:
    """Ultralytics' first call sets another thread count. It is not counted, since graphs depend on that."""
    while times:
        torch.set_num_threads(_THREADS)
        call()
        times -= torch.get_num_threads() == _THREADS


def _warm_calls(model: torch.nn.Module, images: torch.Tensor, peers: list[str]) -> dict[str, Call]:
    """Ours goes last, since Ultralytics keeps for the plain model what it has set up in the mode."""
    calls, device = {}, images.device.type
    for name in peers:
        try:
            call = PEERS[device][name](model, images)
            _warm_up(call, _WARM_UPS[device] if name == "reduce-overhead" or device == "cuda" else 1)
            calls[name] = call
        except Exception as error:
            print(f"{name} failed: {error!r:.300}", file=sys.stderr, flush=True)
    fast = samebits.torch.compile(model)
    _warm_up(lambda: fast(images.flip(3)), _WARM_UPS[device])  # so that a stale result would show
    return {"samebits": lambda: fast(images)} | calls


def _median_times(calls: dict[str, Call], device: str) -> tuple[dict[str, float], Any]:
    """Also our last result."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    deadline = time.perf_counter() + _ENOUGH_SECONDS
    turns = itertools.takewhile(
        lambda turn: turn < _MIN_TURNS or time.perf_counter() < deadline, range(_MAX_TURNS)
    )
    for name, call in (each for _ in turns for each in calls.items()):
        torch.set_num_threads(_THREADS)  # Ultralytics sets another number
        time.sleep(_PAUSE[device])
        start, result = time.perf_counter(), call()
        torch.get_device_module(device).synchronize()
        times[name].append(time.perf_counter() - start)
        if name == "samebits":
            ours = result
    return {name: round(statistics.median(each) * 1e6, 1) for name, each in times.items()}, ours


def measure(name: str, batch: int, device: str, peers: list[str], ready: Any, turn: Any) -> dict[str, Any]:
    """Processes compile side by side, and are timed one by one once all are ready."""
    try:
        detector = DETECTORS[name]
        model = detector.model(False, device)
        with torch.inference_mode():
            images = detector.images(False, batch).to(device)
            calls = _warm_calls(model, images, peers)
            with samebits.torch.reproducible():
                expected = _bytes(model(images))
    finally:
        ready.wait()
    with turn, torch.inference_mode():
        times, ours = _median_times(calls, device)
    if _bytes(ours) != expected:
        raise AssertionError(f"{name} at batch {batch}: compile does not give the bytes of reproducible()")
    return {"model": name, "size": detector.full_size[::-1], "batch": batch, "median_us": times}


def speed_up(row: dict[str, Any], peer: str) -> float:
    return row["median_us"][peer] / row["median_us"]["samebits"]


def _line(row: dict[str, Any], device: str) -> str:
    times = row["median_us"]
    peers = [
        f"{report.duration(times[peer])}, **{speed_up(row, peer):.2f}x**" if peer in times else "not timed"
        for peer in PEERS[device]
    ]
    return f"| {row['model']} | {row['batch']} | {report.duration(times['samebits'])} | {' | '.join(peers)} |"


def table(run: dict[str, Any]) -> str:
    peers = PEERS[run["device"]]
    return "\n".join(
        [
            f"**{run['hardware']}**; {run['date']}; torch {run['versions']['torch']}.\n",
            f"| Model | Batch | `compile` | {' | '.join(peers)} |",
            "|---|--:|--:|" + "--:|" * len(peers),
            *(_line(row, run["device"]) for row in run["rows"]),
        ]
    )


def under_target(run: dict[str, Any]) -> list[str]:
    return [
        f"{row['model']}, batch {row['batch']}: {speed_up(row, peer):.2f}x {peer}, under {missed[0]:g}x."
        for row in run["rows"]
        for peer, goals in GOALS.get((run["device"], row["batch"]), {}).items()
        if peer in row["median_us"] and (missed := [goal for goal in goals if speed_up(row, peer) < goal])
    ]


def main(
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cuda"
    if torch.cuda.is_available()
    else "cpu",
    model: Annotated[list[str] | None, typer.Option(help="Only this one. May be repeated.")] = None,
    batch: Annotated[list[int] | None, typer.Option(help="Only this size. May be repeated.")] = None,
    peer: Annotated[list[str] | None, typer.Option(help="Only this one. May be repeated.")] = None,
    jobs: Annotated[int, typer.Option(min=1, help="How many rows compile at once.")] = 1,
    output: Annotated[Path, typer.Option(dir_okay=False, help="Where to save the data.")] = Path(
        "compiled.json"
    ),
) -> None:
    """Prints each row as it is timed and a table at the end, and saves the rows as data."""
    for option, given, known in ("--model", model, DETECTORS), ("--peer", peer, PEERS[device]):
        if not set(given or ()) <= set(known):
            raise typer.BadParameter(f"choose from {', '.join(known)}", param_hint=option)
    rows = list(
        itertools.product(
            model or [each for each in MODELS if DETECTORS[each].is_installed], batch or BATCHES
        )
    )
    run = {"format_version": FORMAT_VERSION, **report.describe(device), "rows": []}
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager:
        for first in range(0, len(rows), jobs):
            some = rows[first : first + jobs]
            shared = device, peer or list(PEERS[device]), manager.Barrier(len(some)), manager.Lock()
            with ProcessPoolExecutor(len(some), context) as pool:
                for future in [pool.submit(measure, *each, *shared) for each in some]:
                    run["rows"].append(future.result())
                    print(_line(run["rows"][-1], device), flush=True)
                    output.write_text(json.dumps(run, indent=1) + "\n")
    print("", table(run), "", *under_target(run), f"Saved {output}", sep="\n")


if __name__ == "__main__":
    typer.run(main)
