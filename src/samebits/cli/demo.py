"""`samebits demo`: the promise on one real example."""

import contextlib
import ctypes
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import typer
from PIL import Image, ImageDraw, ImageFont
from rich.console import Console
from rich.table import Table

import samebits
from samebits.check.arrays import hold
from samebits.check.devices import gpu_names, gpus, problem_with
from samebits.check.fingerprints import digest
from samebits.cli.files import FileError, replacing

EXAMPLE = Path(__file__).parent / "example" / "detr_coffee_example"

_IOU_THRESHOLD = 0.5
_CONFIDENT = 0.5
_CLASSES = {
    39: ("baseball bat", "#b0bec5"),
    47: ("cup", "#00e5ff"),
    48: ("fork", "#b388ff"),
    49: ("knife", "#ff80ab"),
    50: ("spoon", "#ffea00"),
    51: ("bowl", "#82b1ff"),
    62: ("chair", "#ffffff"),
    67: ("dining table", "#76ff03"),
}


def run_demo(output: Path) -> bool:
    """Returns whether all devices agree."""
    if output.suffix.lower() != ".png":
        raise FileError(f"{output}: the name must end in .png")
    with np.load(EXAMPLE.with_suffix(".npz")) as example:
        arrays = [example[name] for name in ("boxes", "scores", "labels")]
    typer.echo(f"batched_nms of {len(arrays[0])} boxes at IoU {_IOU_THRESHOLD} (a first run compiles it):")

    table = Table("device", "kept", "time per call", "SHA-256 of the result", box=None)
    results = []
    for device, inputs in _on_each_device(arrays):
        kept, seconds = _time_nms(*inputs)
        table.add_row(device, str(len(kept)), f"{seconds * 1e6:.0f} us", digest(kept)[:16])
        results.append(kept)
    Console().print(table)
    agree = len({digest(kept) for kept in results}) == 1
    if len(results) == 1:
        typer.echo("No GPU is in use here. A machine with one prints the same hash for it.")
    else:
        typer.echo(
            "All devices gave the same bits." if agree else "The devices DISAGREE: this is a bug in samebits."
        )

    with replacing(output) as stream:
        _draw(*(array[results[0]] for array in arrays)).save(stream, "PNG")
    typer.echo(f"Drew the kept boxes in {output}, bold where the score is above {_CONFIDENT}.")
    typer.echo("Photo: Rachel Michetti, courtesy of Pikolo Espresso Bar (CC0).")
    typer.echo("Boxes: the model facebook/detr-resnet-50 (Apache-2.0).")
    return agree


def _on_each_device(arrays: list[np.ndarray]) -> Iterator[tuple[str, list[Any]]]:
    yield "cpu", arrays
    for device, name in gpu_names(gpus() if _may_have_a_gpu() else []).items():
        if problem := problem_with(device):
            typer.echo(f"Not run on {device}: {problem}.", err=True)
        else:
            yield f"{device} {name}", [hold("", array).as_tensor(device) for array in arrays]


def _may_have_a_gpu() -> bool:
    """Asking PyTorch would double the demo's time where there is no driver."""
    with contextlib.suppress(OSError):
        return "torch" in sys.modules or bool(ctypes.CDLL("libcuda.so.1"))
    return False


def _time_nms(boxes: Any, scores: Any, labels: Any) -> tuple[np.ndarray, float]:
    times = []
    for _ in range(101):
        start = time.perf_counter()
        kept = samebits.batched_nms(boxes, scores, labels, _IOU_THRESHOLD)  # waits for the device
        times.append(time.perf_counter() - start)
    return np.array(kept.tolist(), np.int64), statistics.median(times)


def _draw(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> Image.Image:
    with Image.open(EXAMPLE.with_suffix(".jpg")) as photo:
        picture = photo.convert("RGB")
    pen, font = ImageDraw.Draw(picture, "RGBA"), ImageFont.load_default(14)
    for box, score, label in zip(
        boxes[::-1].tolist(), scores[::-1], labels[::-1], strict=True
    ):  # best on top
        name, colour = _CLASSES[label]
        if score <= _CONFIDENT:
            pen.rectangle(box, outline=f"{colour}90")
            continue
        pen.rectangle(box, outline=colour, width=3)
        corner, caption = (max(box[0], 0) + 3, max(box[1], 0)), f"{name} {score:.3f} "
        pen.rectangle(pen.textbbox(corner, caption, font), fill=colour, outline=colour)
        pen.text(corner, caption, "black", font)
    return picture
