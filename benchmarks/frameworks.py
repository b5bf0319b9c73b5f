"""Times other libraries with and without their patch: `python -m benchmarks.frameworks --help`."""

import contextlib
import functools
import io
import itertools
import json
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from unittest import mock

import torch
import torchvision  # noqa: F401  # with it, Ultralytics takes its faster NMS
import typer

import samebits
from benchmarks import report
from benchmarks.case import Call
from benchmarks.framework_inputs import coco_evaluation, tiled_predictions
from benchmarks.head_inputs import oriented_head, yolo_head
from benchmarks.measure import time_in_turns
from samebits.thread_limit import limited

FORMAT_VERSION = 1
_TURNS = 3
_TOO_SLOW_TO_REPEAT_US = 3e6
_PREDICT = {"conf_thres": 0.25, "iou_thres": 0.7}
_VAL = {"conf_thres": 0.001, "iou_thres": 0.7, "multi_label": True}
_ROTATED = {"nc": 15, "rotated": True, "max_det": 2000}
_HEADS = {
    "`predict`, 1 image": (yolo_head, 1, _PREDICT),
    "`predict`, 16 images": (yolo_head, 16, _PREDICT),
    "`val`, 16 images": (yolo_head, 16, _VAL),
    "`predict`, rotated, 1 image": (oriented_head, 1, _PREDICT | _ROTATED),
    "`val`, rotated, 4 images": (oriented_head, 4, _VAL | _ROTATED | {"conf_thres": 0.01}),
}


class Row(NamedTuple):
    library: str
    name: str
    call: Call
    settings: dict[str, Callable[[], Any]]  # contexts for the call: "samebits", and each way of their own
    items: Callable[[Any], set[Any]]  # of a result, to compare


@contextlib.contextmanager
def _ultralytics_patched(threads: int) -> Iterator[None]:
    with samebits.torch.patch_ultralytics(warmup=False), limited(threads):
        yield


def _detections(images: list[torch.Tensor]) -> set[Any]:
    return {(image, *row) for image, rows in enumerate(images) for row in rows.tolist()}


def ultralytics_rows(device: str) -> Iterator[Row]:
    """Importing it leaves our kernels one thread, unless a program asks for more."""
    with mock.patch.dict(os.environ, YOLO_OFFLINE="true", YOLO_CONFIG_DIR=tempfile.gettempdir()):
        from ultralytics.utils import NUM_THREADS
        from ultralytics.utils.nms import non_max_suppression

    torch.set_num_threads(NUM_THREADS)  # as its `predict` and `val` do
    for name, (make, images, options) in _HEADS.items():
        head = torch.from_numpy(make(images)).to(device)
        call = functools.partial(non_max_suppression, head, max_time_img=math.inf, **options)
        for threads in sorted({1, samebits.get_num_threads() if device == "cpu" and images == 16 else 1}):
            patched = functools.partial(_ultralytics_patched, threads)
            title = f"{name}, `set_num_threads({threads})`" if threads > 1 else name
            yield Row(
                "Ultralytics", title, call, {"samebits": patched, "own": contextlib.nullcontext}, _detections
            )


def sahi_rows() -> Iterator[Row]:
    from sahi import ObjectPrediction
    from sahi.postprocess import backends, combine

    def backend(name: str) -> Any:
        return contextlib.nullcontext(backends.set_postprocess_backend(name))

    def groups(found: dict[int, list[int]]) -> set[Any]:
        return {(kept, *others) for kept, others in found.items()}

    def boxes(found: list[Any]) -> set[Any]:
        return {tuple(each.bbox.to_xyxy()) for each in found}

    settings = {"samebits": samebits.patch_sahi}
    settings |= {name: functools.partial(backend, name) for name in ("numpy", "numba", "torchvision")}
    for function, items in (combine.batched_nms, set), (combine.batched_greedy_nmm, groups):
        for count in 1000, 10_000:
            call = functools.partial(function, tiled_predictions(count), "IOS", 0.5)
            yield Row("SAHI", f"`{function.__name__}`, {count:,} boxes", call, settings, items)
    rows, merge = tiled_predictions(1000).tolist(), combine.GreedyNMMPostprocess(0.5, "IOS", False)
    objects = [ObjectPrediction(row[:4], int(row[5]), "object", score=row[4]) for row in rows]
    yield Row("SAHI", "All of `GREEDYNMM`, 1,000 objects", lambda: merge(objects.copy()), settings, boxes)


def pycocotools_rows() -> Iterator[Row]:
    from pycocotools import mask

    run, settings = (
        coco_evaluation(200, 80),
        {"samebits": samebits.patch_pycocotools, "own": contextlib.nullcontext},
    )

    def evaluate() -> list[Any]:
        with contextlib.redirect_stdout(io.StringIO()):
            run.evaluate()
        return list(run.ious.values())

    def overlaps() -> list[Any]:
        return [mask.iou(*each) for each in arguments]

    def matrices(found: list[Any]) -> set[Any]:
        return {(place, each.tobytes()) for place, each in enumerate(found) if len(each)}

    with mock.patch.object(mask, "iou", wraps=mask.iou) as noted:
        evaluate()
    arguments = [each.args for each in noted.call_args_list if all(map(len, each.args))]
    pairs = sum(len(found) * len(truths) for found, truths, _ in arguments) // len(arguments)
    name = f"{len(arguments)} calls of `iou`, of {pairs} pairs on average"
    yield Row("pycocotools", name, overlaps, settings, matrices)
    yield Row("pycocotools", "All of `evaluate`, 200 images", evaluate, settings, matrices)


def measure(row: Row, device: str) -> dict[str, Any]:
    """Each setting's best median, in turns. The fastest of their own is the peer."""
    timings: dict[str, list[Any]] = {name: [] for name in row.settings}
    items = {}
    for _, (name, setting) in itertools.product(range(_TURNS), row.settings.items()):
        if min(timings[name], default=0) > _TOO_SLOW_TO_REPEAT_US:
            continue
        with setting():
            items[name] = items.get(name) or row.items(row.call())
            timings[name].append(time_in_turns({name: row.call}, device, lambda _: 0)[name]["median_us"])
    times = {name: min(each) for name, each in timings.items()}
    peer = min(times.keys() - {"samebits"}, key=times.__getitem__)
    ours, theirs = items["samebits"], items[peer]
    counts = {
        "shared": len(ours & theirs),
        "only_ours": len(ours - theirs),
        "only_theirs": len(theirs - ours),
    }
    return {"library": row.library, "call": row.name, "peer": peer, "median_us": times, "results": counts}


def _line(row: dict[str, Any]) -> str:
    theirs, ours = row["median_us"][row["peer"]], row["median_us"]["samebits"]
    counts = " / ".join(f"{count:,}" for count in row["results"].values())
    cells = row["library"], row["call"], report.duration(theirs), report.duration(ours)
    return f"| {' | '.join(cells)} | **{theirs / ours:,.1f}x** | {counts} |"


def table(run: dict[str, Any]) -> str:
    return "\n".join(
        [
            f"**{run['hardware']}**; {run['date']}; torch {run['versions']['torch']}.\n",
            "| Library | Call | Its own | Patched | Speed | Results in both / only ours / only theirs |",
            "|---|---|--:|--:|--:|--:|",
            *map(_line, run["rows"]),
        ]
    )


def main(
    device: Annotated[str, typer.Option(help="cpu, or cuda for Ultralytics alone.")] = "cpu",
    output: Annotated[Path, typer.Option(dir_okay=False, help="Where to save the data.")] = Path(
        "frameworks.json"
    ),
) -> None:
    """Prints a table, and saves its rows as data."""
    libraries = [ultralytics_rows(device), *([sahi_rows(), pycocotools_rows()] if device == "cpu" else [])]
    run = {"format_version": FORMAT_VERSION, **report.describe(device), "rows": []}
    for row in itertools.chain(*libraries):
        run["rows"].append(measure(row, device))
        output.write_text(json.dumps(run, indent=1) + "\n")
    print(f"{table(run)}\n\nSaved {output}")


if __name__ == "__main__":
    typer.run(main)
