"""Compiles every Triton kernel for an H100, with no GPU, and prints the instructions that could change bits.

It runs as a process of its own, since kernels loaded for the interpreter cannot be compiled.
"""

import gc
import json
import re
import sys
from unittest import mock

import torch

import samebits
from samebits import cuda
from samebits.cuda import label_segments, launch, memory, ranking, suppression, thinning
from samebits.ops.options import EVERY_KEY, KillTest
from samebits.ops.pooling import NCHW, NHWC, Level, Pooling, Shape

FLOAT = r"\.b?f(16|32|64)"
FORBIDDEN = {
    "fused": rf"^(fma|mad)\b.*{FLOAT}",
    "fusable": rf"^(add|sub|mul)\b(?!.*\.rn\b).*{FLOAT}",  # without .rn, the assembler may still fuse these
    "approximate": r"\.(approx|full)\b",
    "flushing": r"\.ftz\b",
    "float atomic": rf"^(atom|red)\b.*{FLOAT}",
}


def violations(ptx):
    instructions = set(re.findall(r"\b[a-z][a-z0-9]*(?:\.[\w:]+)+", re.sub(r"//.*|\.file.*", "", ptx)))
    return {rule for rule, pattern in FORBIDDEN.items() for text in instructions if re.search(pattern, text)}


def saturates(compiled):
    """The assembler turns a clamp from 0 to 1 into a flag that sends NaN to 0, whatever the PTX asked for."""
    return "min.f32" in compiled.asm["ptx"] and bool(re.search(r"\bF[A-Z0-9.]+\.SAT\b", compiled.asm["sass"]))


def fits_the_launcher(compiled, tensors, integers):
    """It passes 64 bits for each of our values, and no scratch memory in the two that Triton adds."""
    declared = re.findall(r"\.param \.[ub](\d+) [^,\n]*_param_\d+", compiled.asm["ptx"])
    ours = len(tensors) + sum(len(each) if isinstance(each, tuple) else 1 for each in integers)
    scratch = compiled.metadata.global_scratch_size + compiled.metadata.profile_scratch_size
    return declared == ["64"] * (ours + 2) and not scratch and compiled.metadata.num_ctas == 1


def launch_everything(types):
    """Each kernel, on each side of each choice between code paths."""
    for box_type, score_type in types:
        wide = box_type not in (torch.float16, torch.bfloat16, torch.float32)
        for size in (300, 30_000):
            boxes, scores = torch.zeros(size, 4, dtype=box_type), torch.zeros(size, dtype=score_type)
            labels = None if (size == 300) == wide else torch.zeros(size, dtype=torch.int64)
            table = ranking.rank_all(boxes, scores, labels, wide, EVERY_KEY)
            suppression.suppress(table, KillTest(int(size > 300), 0.5), size, table.words)
        thinning.thin_out(table, KillTest(int(wide), 0.5))
        table, seats = label_segments.rank_labels(boxes, scores, scores, wide, EVERY_KEY)
        label_segments.merge_kept(table, seats, size, table.words, 0)
        for fmt, width in (("xyxy", 600), ("xywh", 200), ("cxcywh", 20), ("xyxy", 2)):
            cuda.box_iou(boxes[:9], boxes[:width], fmt, (9, width), wide, box_type == torch.float64)
        if box_type.is_floating_point:
            fmt = {torch.float32: "xyxy", torch.float64: "xywh"}.get(box_type, "cxcywh")
            cuda.box_iou_backward(boxes[None, :9], boxes[None, :9], torch.zeros(1, 9, 9), fmt, fmt != "xyxy")
            launch_roi_align(box_type, score_type, boxes)
            launch_heads(box_type, score_type)
        launch_reduce(box_type if box_type.is_floating_point else torch.int32)


def launch_roi_align(map_type, grad_type, boxes):
    wide = map_type == torch.float64
    for ratio, axes, channels, regions in ((2, NCHW, 256, 20), (0, NHWC, 3, 5000))[wide:]:
        pooling = Pooling((7, 7), ratio, True, axes, wide, (Level(1.0),) * (2 - (ratio > 0)))
        maps = torch.zeros(pooling.result_shape(1, channels), dtype=map_type)
        pooled = cuda.roi_align([maps] * len(pooling.levels), boxes[:regions], pooling)
        shapes, names = [Shape(1, 7, 7, channels, axes == NHWC)], [str(grad_type).removeprefix("torch.")]
        cuda.roi_align_backward(
            pooled, boxes[:regions], shapes, names, pooling._replace(levels=(Level(1.0),))
        )


@mock.patch.object(torch.Tensor, "is_cuda", True)
def launch_heads(box_type, score_type):
    boxes, scores = torch.zeros(2, 600, 4, dtype=box_type), torch.zeros(2, 600, 80, dtype=score_type)
    options = {"score_threshold": 0.1, "iou_threshold": 0.5, "max_detections": 9, "sigmoid": True}
    samebits.detect(boxes, scores.mT.contiguous().mT, **options, image_size=torch.zeros(2, 2))
    samebits.detect(boxes, scores, **options, multi_label=True, min_size=1)
    samebits.multibox_prior(scores[None])
    samebits.multibox_detection(scores.mT, boxes.flatten(1), boxes[:1])
    samebits.proposal(scores.view(2, 24, 40, 50), torch.zeros(2, 48, 40, 50, dtype=box_type), boxes[:, 0, :3])
    for coding in ({}, {"variances": (1, 1, 1, 1)}):
        samebits.decode_boxes(boxes.clone().requires_grad_(), boxes, **coding).sum().backward()


@mock.patch.object(torch.Tensor, "is_cuda", True)
def launch_reduce(dtype):
    samebits.reduce(torch.zeros(2000, 64, dtype=dtype), 0, "avg")
    samebits.reduce(torch.zeros(3, 100_001, dtype=dtype), 1, "sum2")
    samebits.reduce(torch.zeros(200, 3, dtype=dtype), 1, "max")


def main(fusion):
    kernels = [item for item in gc.get_objects() if type(item) is launch.Kernel]
    found = {kernel.function.__name__: None for kernel in kernels}  # None stays for one never compiled

    def compile_instead(kernel, grid, warps, tensors, integers, constants, registers=None):
        name, dtypes = kernel.function.__name__, [tensor.dtype for tensor in tensors]
        if name == "_measure":  # the host reads its result
            tensors[0][:] = torch.tensor([0, 20, 0, 20, 3, 3, 1600])
        variant = kernel.compile(warps, dtypes, integers, constants, registers, 90)
        broken = violations(variant.asm["ptx"]) | ({"saturating"} if saturates(variant) else set())
        if not fits_the_launcher(variant, tensors, integers):
            broken.add("parameters")
        found[name] = sorted(broken.union(found[name] or ()))

    launch.Kernel.launch, memory.INTERPRETED = compile_instead, True
    types = [(torch.float32, torch.float32)]
    if fusion:
        launch.OPTIONS["enable_fp_fusion"] = True
    else:
        types += [
            (torch.float64, torch.float64),
            (torch.float16, torch.bfloat16),
            (torch.int64, torch.uint64),
        ]
    launch_everything(types)
    print(json.dumps(found))


if __name__ == "__main__":
    main(fusion="--fusion" in sys.argv)
