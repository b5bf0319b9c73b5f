"""Times exported graphs in onnxruntime, ours and torchvision's: `python -m benchmarks.onnx_graphs`."""

import contextlib
import functools
import io
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import onnxruntime
import torch
from torch import Tensor
from torchvision import ops

import samebits
from benchmarks import head_inputs
from benchmarks.case import Call
from benchmarks.detector_models import DETECTORS
from samebits.core.generator import Generator

_TOP_K = 30_000


class _Calling(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def _exported(function: Callable[..., Any], *inputs: Tensor, patched: bool = False) -> Call:
    """By the TorchScript exporter, since only that takes torchvision's `batched_nms`."""
    file, names = io.BytesIO(), [f"input{place}" for place in range(len(inputs))]
    patch = samebits.torch.patch_torchvision(warmup=False) if patched else contextlib.nullcontext()
    with patch, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(_Calling(function).eval(), inputs, file, dynamo=False, input_names=names)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file.getvalue(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {name: each.numpy() for name, each in zip(names, inputs, strict=True)})


def _detect(head: Tensor, **options: Any) -> Any:
    rows, limits = (
        head.transpose(1, 2),
        {"iou_threshold": 0.7, "max_detections": 300, "pre_nms_top_k": _TOP_K},
    )
    return samebits.detect(rows[..., :4], rows[..., 4:], fmt="cxcywh", **limits, **options)


def _by_hand(head: Tensor, score_threshold: float, multi_label: bool) -> Any:
    """For one image. `head_loops` has steps that do not export."""
    boxes, table = head[0, :4].t(), head[0, 4:].t()
    if multi_label:
        anchors, labels = torch.where(table > score_threshold)
        scores = table[anchors, labels]
    else:
        scores, labels = table.max(1)
        anchors = torch.where(scores > score_threshold)[0]
        scores, labels = scores[anchors], labels[anchors]
    corners = ops.box_convert(boxes[anchors], "cxcywh", "xyxy")
    kept = ops.batched_nms(corners, scores, labels, 0.7)[:300]
    return corners[kept], scores[kept], labels[kept]


def _with_and_without_the_patch(function: Callable[..., Any], *inputs: Tensor) -> tuple[Call, Call]:
    return _exported(function, *inputs, patched=True), _exported(function, *inputs)


def _rows() -> Iterator[tuple[str, Call, Call]]:
    head = torch.from_numpy(head_inputs.yolo_head(1))
    for threshold, multi_label in (0.25, False), (0.001, False), (0.001, True):
        options = {"score_threshold": threshold, "multi_label": multi_label}
        name = f"`detect`, 8,400 x 80, over {threshold}{', every class' * multi_label}"
        yield name, *(_exported(functools.partial(each, **options), head) for each in (_detect, _by_hand))
    draw = Generator(0)
    boxes, scores = torch.from_numpy(draw.detections(5000)), torch.from_numpy(draw.distinct_scores(5000))
    for name, function, inputs in (
        ("`nms`, 5,000 boxes", functools.partial(ops.nms, iou_threshold=0.5), (boxes, scores)),
        (
            "`batched_nms`, 5,000 boxes, 80 labels",
            functools.partial(ops.batched_nms, iou_threshold=0.5),
            (boxes, scores, torch.arange(5000) % 80),
        ),
        ("`box_iou`, 1,000 x 1,000", ops.box_iou, (boxes[:1000], boxes[1000:2000])),
    ):
        yield name, *_with_and_without_the_patch(function, *inputs)
    detector = DETECTORS["Faster R-CNN"]
    yield (
        "Faster R-CNN, ResNet-50, 800 x 1,066",
        *_with_and_without_the_patch(detector.model(False), detector.images(False, 1)),
    )


def _seconds(call: Call) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def main() -> None:
    """Prints the least processor time of each, over turns that fill three seconds, and at least three."""
    print("| | samebits | torchvision |\n|---|--:|--:|")
    for name, *calls in _rows():
        turns: list[list[float]] = []
        while len(turns) < 3 or sum(map(sum, turns)) < 3:
            turns.append([_seconds(call) for call in calls])
        print(
            f"| {name} |", *(f"{min(each) * 1000:,.1f} ms |" for each in zip(*turns, strict=True)), flush=True
        )


if __name__ == "__main__":
    main()
