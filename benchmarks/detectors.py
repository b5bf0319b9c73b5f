"""Times whole detectors in `reproducible()` beside plain PyTorch: `python -m benchmarks.detectors --help`."""

import contextlib
import json
import statistics
import time
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

from benchmarks import report
from benchmarks.detector_models import DETECTORS
from samebits import get_num_threads
from samebits.torch import reproducible

FORMAT_VERSION = 1
GOALS = dict.fromkeys(("DETR", "Faster R-CNN", "FCOS"), (0.35, 0.55))  # on a GPU, beside the default
_TURNS = {"cpu": 3, "cuda": 15}
_THREADS = get_num_threads()
_WARM_UPS = {"cpu": 1, "cuda": 3}


@torch.inference_mode()
def _times(model: torch.nn.Module, images: torch.Tensor, device: str) -> dict[str, float]:
    """Each of our calls also enters and leaves the mode."""
    times: dict[str, list[float]] = {
        name: [] for name in ("samebits", "default", *["float32"] * (device == "cuda"))
    }
    for _ in range(_WARM_UPS[device] + _TURNS[device]):
        for name, each in times.items():
            torch.backends.cudnn.allow_tf32 = name == "default"
            torch.set_num_threads(_THREADS)  # Ultralytics sets another number
            start = time.perf_counter()
            with reproducible() if name == "samebits" else contextlib.nullcontext():
                model(images)
            torch.get_device_module(device).synchronize()
            each.append(time.perf_counter() - start)
    return {
        name: round(statistics.median(each[_WARM_UPS[device] :]) * 1e6, 1) for name, each in times.items()
    }


def measure(name: str, device: str) -> dict[str, Any]:
    detector = DETECTORS[name]
    model, images = detector.model(is_small=False).to(device), detector.images(False, 1).to(device)
    goals = GOALS.get(name) if device == "cuda" else None
    return {
        "model": name,
        "size": detector.full_size[::-1],
        "goals": goals,
        "median_us": _times(model, images, device),
    }


def _speed_up(row: dict[str, Any]) -> float:
    return row["median_us"]["default"] / row["median_us"]["samebits"]


def _line(row: dict[str, Any]) -> str:
    times = " | ".join(map(report.duration, row["median_us"].values()))
    return f"| {row['model']} | {row['size'][0]} x {row['size'][1]} | {times} | **{_speed_up(row):.2f}x** |"


def table(run: dict[str, Any]) -> str:
    peers = ["Default", "float32"] if run["device"] == "cuda" else ["Default"]
    return "\n".join(
        [
            f"**{run['hardware']}**; {run['date']}; torch {run['versions']['torch']}.\n",
            f"| Model | Image | `reproducible()` | {' | '.join(peers)} | Speed beside the default |",
            "|---|---|--:|--:|" + "--:|" * len(peers),
            *map(_line, run["rows"]),
        ]
    )


def main(
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cuda"
    if torch.cuda.is_available()
    else "cpu",
    only: Annotated[str, typer.Option(help="Only the models whose name has this text.")] = "",
    output: Annotated[Path, typer.Option(dir_okay=False, help="Where to save the data.")] = Path(
        "detectors.json"
    ),
) -> None:
    """Prints each row as it is timed and a table at the end, and saves the rows as data."""
    if not (names := [name for name, each in DETECTORS.items() if only in name and each.is_installed]):
        raise typer.BadParameter(f"no model that is installed matches {only!r}", param_hint="--only")
    run = {"format_version": FORMAT_VERSION, **report.describe(device), "rows": []}
    for name in names:
        run["rows"].append(row := measure(name, device))
        missed = [f"under {goal:g}x" for goal in row["goals"] or () if _speed_up(row) < goal]
        print(_line(row), *missed[:1], flush=True)
        output.write_text(json.dumps(run, indent=1) + "\n")
    print(f"\n{table(run)}\n\nSaved {output}")


if __name__ == "__main__":
    typer.run(main)
