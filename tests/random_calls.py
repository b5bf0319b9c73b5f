"""Random calls of every operator, with hostile values and odd layouts, for the soak.

The calls of an *episode* share the choices that make kernels compile: types, and options that are constants.
"""

import random

import numpy as np
import torch

import samebits
from samebits.check.inputs import Generator

FLOATS = "float32", "float32", "float64", "float16", "bfloat16"
THRESHOLDS = 0, 1e-30, 0.1, 0.3, 0.5, 0.5, 0.7, 0.8, 0.95, 1


class Chance:
    """`fixed` makes the same choices in every call of an episode, and `free` new ones."""

    def __init__(self, episode, call, most):
        self.fixed, self._free = random.Random(episode).choice, random.Random(f"{episode} {call}")
        self.free, self.draw, self._most = self._free.choice, Generator(self._free.getrandbits(63)), most

    def size(self, most, least=1):
        """Spread evenly over the orders of magnitude, and often beside a power of two."""
        most = max(min(most, self._most), least)
        size = (most + 1) ** self._free.random()
        if self.free([True, False, False]):
            size = 2 ** round(np.log2(size)) + self.free([-1, 0, 1])
        return max(least, min(int(size), most))

    def tensor(self, values, dtype):
        if values.dtype.kind == "f" and "float" in dtype:
            values = values.astype("f4" if dtype == "bfloat16" else dtype)
            if one_in := self.free([0, 0, 0, 6, 200]):
                values = self.draw.spoiled(values, one_in)
            return torch.from_numpy(np.ascontiguousarray(values)).to(getattr(torch, dtype))
        return torch.from_numpy(np.ascontiguousarray(values.astype(dtype)))

    def boxes(self, count, dtype):
        kind, draw = self.free(["clusters"] * 4 + ["whole", "pairs", "chain", "scaled", "far"]), self.draw
        boxes = draw.detections(count, "f8", per_object=self.free([1, 6, 6, 100]))
        if kind == "whole":
            boxes = (boxes / 4).round()
        elif kind == "pairs":
            narrow = "f8" if dtype == "float64" else "f4"
            boxes = draw.threshold_pairs(count, self.free([0.5, 0.7]), narrow)[:count]
        elif kind == "chain":
            boxes = np.arange(count)[:, None] * [1.0, 0, 1, 0] + [0, 0, 4, 4]
        elif kind == "scaled":
            boxes = (boxes - 100) * self.free([1e-22, 1e-3, 1e16, 1e150])
        elif kind == "far":
            boxes[::17] += 1e7
        return self.tensor(boxes, dtype)

    def scores(self, dtype, *shape):
        scores = self.draw.scores(int(np.prod(shape)), "f8")
        scores = self.free([scores, scores, scores, scores * 30, -np.sort(-scores), 0 * scores])
        return self.tensor((scores if "float" in dtype else scores * 100 + 100).reshape(shape), dtype)


def nms(chance, labelled=False):
    fixed, free, count = chance.fixed, chance.free, chance.size(chance.free([400] * 30 + [20_000, 70_000]), 0)
    arrays = [
        chance.boxes(count, fixed([*FLOATS, "int32"])),
        chance.scores(fixed([*FLOATS, "int64", "uint8"]), count),
    ]
    if labelled:
        labels = chance.draw.integers(free([1, 3, 80, 10**6]), count) * free([1, -(2**40)])
        arrays.append(chance.tensor(labels, fixed(["int64", "int64", "int32", "float32", "bool"])))
    limits = {
        "score_threshold": free([None, None, 0, 0.5]),
        "max_output": free([None, None, chance.size(count, 0)]),
    }
    options = {"iou_threshold": free(THRESHOLDS), "metric": fixed(["iou", "ios"]), **limits}
    return samebits.batched_nms if labelled else samebits.nms, arrays, options


def batched_nms(chance):
    return nms(chance, labelled=True)


def with_gradient(operator, count):
    """The result, and its gradient by the first `count` arguments."""

    def call(*arguments, upstream, **options):
        inputs = [each.requires_grad_() for each in arguments[:count]]
        result = operator(*inputs, *arguments[count:], **options)
        weights = upstream[: result.numel()].reshape(result.shape).to(result.dtype)
        return result, *torch.autograd.grad(result, inputs, weights)

    return call


def upstream(chance, *shape):
    return chance.tensor(chance.draw.uniform(-1, 1, int(np.prod(shape))), "float32")


def box_iou(chance):
    dtype, sets, height, width = (
        chance.fixed(FLOATS),
        chance.free([1, 1, 3]),
        chance.size(60),
        chance.size(1200),
    )
    arrays = chance.boxes(sets * height, dtype).reshape(sets, height, 4), chance.boxes(width, dtype)
    options = {
        "fmt": chance.fixed(["xyxy", "xywh", "cxcywh"]),
        "upstream": upstream(chance, sets, height, width),
    }
    return with_gradient(samebits.box_iou, 2), arrays, options


def roi_align(chance, levels=1):
    fixed, free, draw = chance.fixed, chance.free, chance.draw
    dtype, layout, ratio = fixed(FLOATS), fixed(["NCHW", "NHWC"]), fixed([-1, 2, 2, 1, 3])
    channels, images, height, width = (
        fixed([1, 3, 8, 20, 64, 130]),
        chance.size(3),
        chance.size(24),
        chance.size(24),
    )
    bins, count = (chance.size(7), chance.size(7)), chance.size(24)
    regions = draw.regions(count, images, 4 * height, 4 * width, "f8") * free([1, 1, 1, 1, 1, 0.01, 0])
    shapes = [(images, -(-height >> level), -(-width >> level), channels) for level in range(levels)]
    order = (0, 1, 2, 3) if layout == "NHWC" else (0, 3, 1, 2)
    maps = [chance.tensor(draw.uniform(-1, 1, *shape).transpose(order), dtype) for shape in shapes]

    def pool(*arrays, **options):
        if levels == 1:
            return samebits.roi_align(*arrays, bins, 0.25, ratio, **options)
        scales = [0.25 / 2**level for level in range(levels)]
        return samebits.multiscale_roi_align(
            arrays[:-1], arrays[-1], bins, scales, ratio, canonical_scale=60, **options
        )

    options = {
        "aligned": free([False, True]),
        "layout": layout,
        "upstream": upstream(chance, count, channels, *bins),
    }
    return with_gradient(pool, levels), [*maps, chance.tensor(regions, fixed(["float32", dtype]))], options


def multiscale_roi_align(chance):
    return roi_align(chance, levels=3)


def decode_boxes(chance):
    dtype, images, count = chance.fixed(FLOATS), chance.size(3), chance.size(3000)
    deltas = chance.draw.uniform(-3, 3, images, count, 4) * chance.free([1, 1, 40])
    options = {
        chance.fixed(["weights", "variances"]): chance.free(
            [(1, 1, 1, 1), (10, 10, 5, 5), (0.1, 0.1, 0.2, 0.2)]
        ),
        "image_size": chance.free([None, (300, 200.5)]),
        "upstream": upstream(chance, images, count, 4),
    }
    return (
        with_gradient(samebits.decode_boxes, 1),
        (chance.tensor(deltas, dtype), chance.boxes(count, dtype)),
        options,
    )


def detect(chance):
    fixed, free = chance.fixed, chance.free
    images, anchors, classes = chance.size(4), chance.size(free([300] * 9 + [5000])), chance.size(20, 2)
    shape = free([(images, anchors)] * 3 + [(images, anchors, classes)])
    boxes = chance.boxes(int(np.prod(shape)), fixed(FLOATS)).reshape(*shape, 4)
    options = {name: fixed([False, True]) for name in ("sigmoid", "multi_label", "class_agnostic")} | {
        "metric": fixed(["iou", "ios"]),
        "min_size": fixed([None, free([0, 9])]),
        "score_threshold": free([None, 0, 0.5, 0.7]),
        "iou_threshold": free(THRESHOLDS),
        "max_detections": chance.size(300),
        "fmt": free(["xyxy", "xyxy", "xywh", "cxcywh"]),
        "image_size": free([None, (200, 300)]),
        "pre_nms_top_k": free([None, chance.size(2000)]),
    }
    return samebits.detect, (boxes, chance.scores(fixed(FLOATS), images, anchors, classes)), options


def multibox_prior(chance):
    sizes, ratios = (chance.draw.uniform(0.1, 3, chance.size(5)).tolist() for _ in range(2))
    options = {"sizes": sizes, "ratios": ratios, "clip": chance.free([False, True])}
    return samebits.multibox_prior, [torch.zeros(1, 1, chance.size(40), chance.size(40))], options


def multibox_detection(chance):
    dtype, free = chance.fixed(FLOATS), chance.free
    arrays = chance.draw.multibox_head(chance.size(4), chance.size(21, 3), chance.size(2000), "f8")
    options = {
        "force_suppress": chance.fixed([False, True]),
        "clip": free([False, True]),
        "threshold": free([-2, 0.01, 0.5]),
        "nms_threshold": free(THRESHOLDS),
        "nms_topk": free([-1, chance.size(400)]),
    }
    return samebits.multibox_detection, [chance.tensor(each, dtype) for each in arrays], options


def proposal(chance):
    dtype, free = chance.fixed(FLOATS), chance.free
    arrays = chance.draw.proposal_head(chance.size(3), 6, chance.size(24), chance.size(24), "f8")
    options = {
        "rpn_pre_nms_top_n": free([-1, chance.size(6000)]),
        "rpn_post_nms_top_n": chance.size(300),
        "threshold": free([*THRESHOLDS, -0.5]),
        "rpn_min_size": free([0, 16]),
        "iou_loss": free([False, True]),
    }
    options |= {"scales": (2, 8), "output_score": True}
    return samebits.proposal, [chance.tensor(each, dtype) for each in arrays], options


def reduce(chance):
    fixed, free, draw = chance.fixed, chance.free, chance.draw
    dtype = fixed([*FLOATS, "uint8", "int8", "uint16", "int16", "int32"])
    op = free(fixed([["sum", "avg"], ["sum", "avg"], ["sum2"], ["min", "max"]]))
    length, channels, dim = chance.size(20_000), fixed([1, 1, 3, 4]), fixed([0, 1])
    lines, kind = (
        chance.size(max(60_000 // (length * channels), 1)),
        "float32" if dtype == "bfloat16" else dtype,
    )
    values = draw.numbers(kind, lines * channels, length)
    if "float" in dtype and length > 2 and free([True, False, False]):
        values[:3] = draw.midpoint_rows(len(values[:3]), length, kind)
    values = values.reshape(lines, channels, length).transpose((0, 2, 1) if dim else (2, 0, 1))
    wanted = fixed([None, None, "float32", "float64", "float16"])
    return samebits.reduce, [chance.tensor(values, dtype)], {"dim": dim, "op": op, "dtype": wanted}


CALLS = (
    nms,
    batched_nms,
    box_iou,
    roi_align,
    multiscale_roi_align,
    decode_boxes,
    detect,
    multibox_prior,
    multibox_detection,
    proposal,
    reduce,
)
