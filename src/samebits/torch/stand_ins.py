"""The code that torchvision's functions run while they are patched.

It runs among torchvision's globals and with its defaults, so each stand-in has to import this module.
Dynamo reads this file's code, so it keeps to plain Python.
"""

import warnings
from typing import Any

import torch

from samebits.core.arrays import unlisted
from samebits.core.errors import UnsupportedSetupError
from samebits.core.operands import tracks_gradient
from samebits.core.options import BOX_FORMATS, ROTATED_FORMATS, box_columns
from samebits.ops.roi_align import multiscale_roi_align
from samebits.runtime.entry import PUBLIC
from samebits.runtime.forking import load
from samebits.torch import iou_derivatives
from samebits.torch.fallback import ORIGINALS, against_tensors, warn_once
from samebits.torch.tracing import is_jit_tracing

SCRIPT_WARNING = (
    "TorchScript graphs hold torchvision's own operators, and so are outside samebits' promise. "
    "Undo the patch to silence this, or use torch.export or torch.onnx.export, which keep ours."
)


def nms(boxes: Any, scores: Any, iou_threshold: Any) -> Any:
    import samebits.torch.stand_ins as here

    return here.ours_or_theirs("nms", [boxes, scores], [iou_threshold])


def batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: Any) -> Any:
    import samebits.torch.stand_ins as here

    return here.ours_or_theirs("batched_nms", [boxes, scores, idxs], [iou_threshold])


def box_iou(boxes1: Any, boxes2: Any, fmt: Any) -> Any:
    import samebits.torch.stand_ins as here

    return here.ours_or_theirs("box_iou", [boxes1, boxes2], [fmt])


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
    return here.ours_or_theirs("_multiscale_roi_align", [x_filtered, boxes], options)


def ours_or_theirs(name: str, arrays: list[Any], options: list[Any]) -> Any:
    # In compiled code a refusal would come too late, so what can be told beforehand is.
    if not is_jit_tracing():
        reason = _against(name, arrays, options)
    elif torch.onnx.is_in_onnx_export():
        with load("samebits.torch.onnx.torchscript").untraced():  # or each look at a shape would warn
            reason = _against(name, arrays, options)
    else:
        warnings.warn(SCRIPT_WARNING, stacklevel=3)
        return ORIGINALS[name](*arrays, *options)
    if reason is None:
        try:
            return _ours(name, arrays, options)(*arrays, *options)
        except (TypeError, ValueError, UnsupportedSetupError) as refusal:
            reason = str(refusal)
        except NotImplementedError as refusal:  # of an export, which torchvision has for no rotated box
            if name == "box_iou":
                raise
            reason = str(refusal)
    result = ORIGINALS[name](*arrays, *options)  # it has the last word on what its function takes
    is_traced = torch.compiler.is_compiling() or is_jit_tracing()
    if is_traced or not isinstance(result, torch.Tensor) or result.numel():
        warn_once("MultiScaleRoIAlign" if name == "_multiscale_roi_align" else name, reason)
    return result


def _ours(name: str, arrays: list[Any], options: list[Any]) -> Any:
    if name == "box_iou" and options[0] in ROTATED_FORMATS:
        return _rotated_iou
    if name == "box_iou" and not torch.compiler.is_compiling() and tracks_gradient(arrays):
        is_eager = not torch._C._len_torch_dispatch_stack() and not any(
            each._python_dispatch for each in arrays
        )
        if is_eager and not is_jit_tracing():
            return iou_derivatives.box_iou
    return _pyramid if name == "_multiscale_roi_align" else PUBLIC[name]


def _against(name: str, arrays: list[Any], options: list[Any]) -> str | None:
    tensors = unlisted(arrays) if name.endswith("roi_align") else arrays
    return against_tensors(tensors, not name.endswith("nms")) or _against_options(name, arrays, options)


def _against_options(name: str, arrays: list[Any], options: list[Any]) -> str | None:
    if name.endswith("nms"):
        is_negative = isinstance(options[0], (int, float)) and options[0] < 0
        return "the threshold is negative" if is_negative else None
    if name == "box_iou":
        if options[0] not in ROTATED_FORMATS:
            return None if options[0] in BOX_FORMATS else "samebits does not know this format"
        columns = box_columns(options[0])
        are_matrices = all(each.ndim == 2 and each.shape[1] == columns for each in arrays)
        return None if are_matrices else "the rotated boxes are not one row each"
    # Ours would also take corners without an image, which in a batch is a mistake that torchvision catches.
    is_list = isinstance(arrays[1], (list, tuple))
    sets = arrays[1] if is_list else [arrays[1]]
    if not sets or not all(each.ndim == 2 and each.shape[1] == (4 if is_list else 5) for each in sets):
        return "the boxes are neither a (K, 5) tensor nor a list of (L, 4) tensors"
    if name == "_multiscale_roi_align" and not _is_usual(options[3], options[2]):
        return "its levels are chosen by a mapper of your own"
    return None


def _is_usual(mapper: Any, scales: Any) -> bool:
    """Whether the levels are chosen as `MultiScaleRoIAlign` itself sets them up."""
    if type(mapper).__name__ != "LevelMapper" or not scales:
        return False
    return (mapper.eps, 2.0**-mapper.k_min, 2.0**-mapper.k_max) == (1e-6, scales[0], scales[-1])


def _rotated_iou(boxes1: Any, boxes2: Any, fmt: str) -> Any:
    """torchvision's is float32 for float64 boxes too."""
    return PUBLIC["box_iou"](boxes1, boxes2, fmt, dtype=torch.float32)


def _pyramid(
    features: Any, boxes: Any, output_size: Any, sampling_ratio: int, scales: Any, mapper: Any
) -> Any:
    levels = {"canonical_scale": mapper.s0, "canonical_level": mapper.lvl0}
    return multiscale_roi_align(features, boxes, output_size, scales, sampling_ratio, **levels)
