"""Compiles what patched calls need before the first of them, which a detector may be timing."""

import contextlib
import functools

import numpy as np
import torch

from samebits.core.errors import UnsupportedSetupError
from samebits.core.gpus import why_unusable
from samebits.ops.nms.samples import many_boxes
from samebits.runtime.announcement import announcing
from samebits.runtime.entry import EAGER
from samebits.runtime.forking import load

_LINE = "samebits is compiling its {} kernels for torchvision. They are cached, so this happens once."


@functools.cache
def warm_start() -> None:
    with announcing(_LINE.format("CPU")), contextlib.suppress(UnsupportedSetupError):  # calls will warn of it
        _call_on_the_cpu()
    # Starting CUDA here would keep forked children from using it, so this waits for the program to do so.
    torch.cuda._lazy_call(_compile_for_gpus)


def _call_on_the_cpu() -> None:
    """16-bit floats are widened, and then share the kernels of float32."""
    boxes, scores = np.array([[0, 0, 2, 2], [1, 1, 3, 3]], "f4"), np.ones(2, "f4")
    for own in boxes, boxes.astype("f2"):  # only the first takes the shortcut
        EAGER["nms"](own, scores, 0.5)
        for labels in (scores.astype("i8"), scores):
            EAGER["batched_nms"](own, scores, labels, 0.5)
    for arrays in many_boxes():
        EAGER["nms"](*arrays, 0.5)
    EAGER["nms"](np.zeros((2**17, 4), "f2"), np.zeros(2**17, "f4"), 0.5, max_output=1)  # widened by threads
    EAGER["box_iou_backward"](EAGER["box_iou"](boxes, boxes), boxes, boxes, "xyxy")
    maps = np.ones((1, 64, 4, 4), "f4")
    EAGER["roi_align_backward"](EAGER["roi_align"](maps, boxes, 2), boxes, maps.shape)


def _compile_for_gpus() -> None:
    """RoIAlign's kernels depend on sizes that only its calls know. This takes no memory on any GPU."""
    devices = [torch.device("cuda", index) for index in range(torch.cuda.device_count())]
    generations = {torch.cuda.get_device_capability(each) for each in devices if not why_unusable(each)}
    # An error here would stop CUDA from starting. The first call meets it again, and raises it.
    with announcing(_LINE.format("GPU")), contextlib.suppress(Exception):
        for major, minor in generations:
            load("samebits.ops.nms.cuda.backend").rehearse(10 * major + minor)
