"""The code that torchvision's functions run while they are patched.

It runs among torchvision's globals and with its defaults, so each stand-in has to import this module.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch

from samebits.core.arrays import unlisted
from samebits.ops.roi_align import multiscale_roi_align
from samebits.runtime.entry import PUBLIC

ORIGINALS: dict[str, Callable[..., Any]] = {}
EXPORT_WARNING = (
    "TorchScript and ONNX graphs hold torchvision's own operators, and so are outside samebits' promise. "
    "Undo the patch to silence this, or use torch.export, which keeps ours."
)


def nms(boxes: Any, scores: Any, iou_threshold: Any) -> Any:
    import samebits.torch.stand_ins as here

    return here.ours_or_theirs("nms", [boxes, scores], [iou_threshold], iou_threshold >= 0)


def batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: Any) -> Any:
    import samebits.torch.stand_ins as here

    return here.ours_or_theirs("batched_nms", [boxes, scores, idxs], [iou_threshold], iou_threshold >= 0)


def box_iou(boxes1: Any, boxes2: Any, fmt: Any) -> Any:
    import samebits.torch.stand_ins as here

    return here.ours_or_theirs("box_iou", [boxes1, boxes2], [fmt], fmt in ("xyxy", "xywh", "cxcywh"))


def roi_align(
    input: Any, boxes: Any, output_size: Any, spatial_scale: Any, sampling_ratio: Any, aligned: Any
) -> Any:
    import samebits.torch.stand_ins as here

    return here.ours_or_theirs(
        "roi_align", [input, boxes], [output_size, spatial_scale, sampling_ratio, aligned]
    )


def _multiscale_roi_align(
    x_filtered: Any, boxes: Any, output_size: Any, sampling_ratio: Any, scales: Any, mapper: Any
) -> Any:
    import samebits.torch.stand_ins as here

    options = [output_size, sampling_ratio, scales, mapper]
    return here.ours_or_theirs(
        "_multiscale_roi_align", [x_filtered, boxes], options, here.is_usual(mapper, scales)
    )


def ours_or_theirs(name: str, arrays: list[Any], options: list[Any], covered: Any = True) -> Any:
    if _are_plain(arrays) and covered and not _is_leaving_pytorch():
        ours = _pyramid if name == "_multiscale_roi_align" else PUBLIC[name]
        try:
            return ours(*arrays, *options)
        except (TypeError, ValueError):
            pass  # a refusal. torchvision has the last word on what its function takes
    return ORIGINALS[name](*arrays, *options)


def _is_leaving_pytorch() -> bool:
    if torch.compiler.is_dynamo_compiling():  # which can neither warn nor call the test for tracing
        return torch.onnx.is_in_onnx_export()
    leaving = torch._C._is_tracing() or (torch.compiler.is_compiling() and torch.onnx.is_in_onnx_export())
    if leaving:
        warnings.warn(EXPORT_WARNING, stacklevel=4)
    return leaving


def _are_plain(arrays: Sequence[Any]) -> bool:
    """What can be told before a compiled call, in which a refusal would come too late."""
    for each in unlisted(arrays):
        if not isinstance(each, torch.Tensor) or each.is_quantized or not (each.is_cuda or each.is_cpu):
            return False
    return not torch._C._are_functorch_transforms_active()


def is_usual(mapper: Any, scales: Any) -> bool:
    """Whether the levels are chosen as `MultiScaleRoIAlign` itself sets them up."""
    if type(mapper).__name__ != "LevelMapper" or not scales:
        return False
    return (mapper.eps, 2.0**-mapper.k_min, 2.0**-mapper.k_max) == (1e-6, scales[0], scales[-1])


def _pyramid(
    features: Any, boxes: Any, output_size: Any, sampling_ratio: int, scales: Any, mapper: Any
) -> Any:
    levels = {"canonical_scale": mapper.s0, "canonical_level": mapper.lvl0}
    return multiscale_roi_align(features, boxes, output_size, scales, sampling_ratio, **levels)
