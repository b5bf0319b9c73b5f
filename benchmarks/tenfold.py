"""Layers at ten times their usual size, and detectors on more: `python -m benchmarks.tenfold --help`."""

import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import torch
import typer

import samebits
from benchmarks import detector_growth, head_inputs, report
from benchmarks.case import Call, Growth, placed
from benchmarks.measure import measure_growth
from samebits import nn
from samebits.core.generator import Generator
from samebits.ops import functions, ordering, pools, sums
from samebits.ops.box_iou.rotated_samples import in_format, scattered
from samebits.ops.sampling.api import grid_sample_backward, interpolate_backward

N = "the size that grows"


def _layer(function: Callable[..., Any], name: str, size: int, /, *shapes: Any, **options: Any) -> Growth:
    """`N` stands for the size in a shape or an option. A grid's values are from -1 to 1, others from 0."""

    def filled(value: Any, size: int) -> Any:
        if isinstance(value, tuple):
            return tuple(filled(each, size) for each in value)
        return size if value is N else value

    def prepare(size: int, device: str | None) -> Call:
        torch.manual_seed(0)
        arrays: list[Any] = [torch.rand(filled(shape, size), device=device or "cpu") for shape in shapes]
        if "grid" in function.__name__:
            arrays[-1] = 2 * arrays[-1] - 1
        named = {name: filled(value, size) for name, value in options.items()}
        return functools.partial(function, *(each if device else each.numpy() for each in arrays), **named)

    return Growth(function.__name__, name, (size, 10 * size), prepare)


def _layers() -> Iterator[Growth]:
    kernel, heads, vector = (64, 64, 3, 3), (1, 8, 850, 32), (256,)
    yield _layer(nn.conv2d, "images", 1, (N, 64, 200, 272), kernel, padding=1)
    yield _layer(nn.conv2d, "an image's rows", 200, (1, 64, N, 272), kernel, padding=1)
    yield _layer(nn.conv2d, "channels", 256, (1, N, 25, 34), (256, N, 3, 3), padding=1)
    yield _layer(nn.conv2d, "depthwise images", 1, (N, 96, 160, 160), (96, 1, 3, 3), padding=1, groups=96)
    yield _layer(nn.conv_transpose2d, "regions", 100, (N, 256, 14, 14), (256, 256, 2, 2), stride=2)
    yield _layer(nn.linear, "rows", 850, (N, 256), (2048, 256))
    yield _layer(nn.linear, "terms", 2048, (850, N), (256, N))
    yield _layer(nn.matmul, "batches", 8, (N, 850, 32), (N, 32, 850))
    yield _layer(nn.scaled_dot_product_attention, "queries", 850, (1, 8, N, 32), heads, heads)
    yield _layer(nn.scaled_dot_product_attention, "keys", 850, heads, *[(1, 8, N, 32)] * 2)
    yield _layer(nn.softmax, "rows", 6800, (N, 850), dim=-1)
    yield _layer(nn.softmax, "a row's length", 850, (6800, N), dim=-1)
    yield _layer(nn.softmax, "the length of one row", 10**6, (N,), dim=-1)
    yield _layer(nn.layer_norm, "rows", 18_000, (N, 256), normalized_shape=vector)
    yield _layer(nn.group_norm, "an image's rows", 100, (1, 256, N, 136), num_groups=32)
    yield _layer(nn.batch_norm, "images", 1, (N, 256, 100, 136), vector, vector)
    bilinear = {"mode": "bilinear"}
    yield _layer(nn.interpolate, "images", 1, (N, 256, 50, 68), scale_factor=2, **bilinear)
    shrinking = {"size": (300, 400), "antialias": True, **bilinear}
    yield _layer(nn.interpolate, "rows, antialiased to 300", 800, (1, 3, N, 1066), **shrinking)
    yield _layer(
        interpolate_backward, "rows", 100, (1, 256, N, 136), input_size=(50, 68), size=(N, 136), **bilinear
    )
    maps, places = (8, 32, 100, 136), (8, N, 4, 2)
    yield _layer(nn.grid_sample, "queries", 18_000, maps, places, align_corners=False)
    yield _layer(grid_sample_backward, "queries", 18_000, (8, 32, N, 4), maps, places)
    yield _layer(functions.elementwise, "images, `silu`", 1, (N, 64, 320, 320), function="silu")
    yield _layer(functions.pairwise, "values, `pow`", 10**6, (N,), (N,), function="pow")
    yield _layer(sums.sum_over, "rows of 16", 768_000, (N, 16), dim=-1)
    yield _layer(sums.mean_over, "the length of one row", 10**7, (N,))
    yield _layer(sums.cumsum, "a row's length", 100, (8, N, 136), dim=1)
    yield _layer(pools.avg_pool2d, "images", 1, (N, 256, 160, 160), kernel_size=2)
    yield _layer(pools.adaptive_avg_pool2d, "an image's rows", 40, (8, 672, N, 40), output_size=1)
    yield _layer(pools.adaptive_max_pool2d, "an image's rows", 40, (8, 672, N, 40), output_size=6)
    yield _layer(ordering.topk, "a row's length", 163_200, (8, N), k=1000)
    yield _layer(ordering.topk, "k", 1000, (8, 163_200), k=N)
    yield _layer(ordering.sort, "values", 10**6, (N,))


def _rotated_pairs(size: int, device: str | None) -> Call:
    sets = (in_format(scattered(Generator(each), each, 2000), "cxcywhr", "f4") for each in (1000, size))
    return functools.partial(samebits.box_iou, *placed(device, *sets), fmt="cxcywhr")


def _queries(size: int, device: str | None) -> Call:
    boxes, logits = placed(device, *head_inputs.query_head(8, size, 92, True))
    options: dict[str, Any] = {"score_threshold": 0, "iou_threshold": None, "softmax": True, "background": -1}
    return functools.partial(samebits.detect, boxes, logits, max_detections=size, **options)


def cases() -> list[Growth]:
    """The other operators have their rows in `python -m benchmarks --only growth`."""
    return [
        Growth("box_iou", "rotated boxes, against 1,000", (10_000, 100_000), _rotated_pairs),
        Growth("detect", "DETR's queries", (900, 9000), _queries),
        *_layers(),
    ]


def table(run: dict[str, Any]) -> str:
    return "\n\n".join(filter(None, [report.table(run), detector_growth.table(run["detectors"])]))


def main(
    device: Annotated[str, typer.Option(help="cpu or cuda.")] = "cuda"
    if torch.cuda.is_available()
    else "cpu",
    only: Annotated[str, typer.Option(help="Only the operators and detectors whose name has this.")] = "",
    output: Annotated[Path, typer.Option(dir_okay=False, help="Where to save the data.")] = Path(
        "tenfold.json"
    ),
) -> None:
    """Prints a table, and saves its rows as data."""
    jobs = [("growth", measure_growth, case) for case in cases() if only in case.operator]
    jobs += [("detectors", detector_growth.measure, each) for each in detector_growth.MODELS if only in each]
    if not jobs:
        raise typer.BadParameter(f"no row matches {only!r}", param_hint="--only")
    run = {"format_version": report.FORMAT_VERSION, **report.describe(device)}
    run |= {"rows": [], "growth": [], "detectors": []}
    for part, measure, case in jobs:
        run[part].append(measure(case, device))
        output.write_text(json.dumps(run) + "\n")  # a run cut short keeps its rows
    print(table(run), f"Saved {output}", sep="\n\n")


if __name__ == "__main__":
    typer.run(main)
