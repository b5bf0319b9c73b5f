"""Reads an image's class scores inside kernels, and finds each anchor's best."""

import functools
from typing import NamedTuple

import triton
import triton.language as tl

from samebits.formulas import exp
from samebits.ops.heads.params import ScoreParams
from samebits.runtime.cuda.formulas import compiled
from samebits.runtime.cuda.inputs import key_of, passes, read_number, worst_key
from samebits.runtime.cuda.scalars import from_bits_like, to_bits

ANCHOR_BLOCK, CLASS_BLOCK = 64, 16

_sigmoid, _far_below = map(compiled, (exp.sigmoid, exp.far_below))


class Scores(NamedTuple):
    """The layout of (B, A, C) scores, and which of them pass. Kernels take it as one argument."""

    anchors: int
    classes: int
    start: int  # in the tensor
    image_stride: int
    anchor_stride: int
    class_stride: int
    first: int  # the keys that pass, as is the next
    last: int
    floor: int  # its bits


@functools.lru_cache(maxsize=256)
def describe(
    anchors: int, classes: int, strides: tuple[int, ...], scoring: ScoreParams, start: int = 0
) -> tuple[Scores, int]:
    """Also the dimension whose stride is 1, or 0. Knowing it lets Triton put neighbours in one warp."""
    dense = 1 if strides[1] == 1 else 2 if strides[2] == 1 else 0
    return Scores._make((anchors, classes, start, *strides, *scoring.passing, *to_bits(scoring.floor))), dense


@triton.jit
def read_scores(
    source: tl.tuple, anchors: tl.tensor, labels: tl.tensor, mask: tl.tensor, DENSE: tl.constexpr
) -> tl.tensor:
    """`source` is the tensor and its `Scores`. The second axis of the launch grid names the image."""
    scores, layout = source
    rows = anchors if DENSE == 1 else anchors.to(tl.int64) * layout.anchor_stride
    columns = labels if DENSE == 2 else labels.to(tl.int64) * layout.class_stride
    image = scores + layout.start + tl.program_id(1).to(tl.int64) * layout.image_stride
    return read_number(image + rows + columns, mask)


@triton.jit
def may_pass(logits: tl.tensor, layout: tl.tuple) -> tl.tensor:
    return ~(logits < from_bits_like(layout.floor, logits))


@triton.jit
def _read_keys(
    source: tl.tuple,
    anchors: tl.tensor,
    labels: tl.tensor,
    SIGMOID: tl.constexpr,
    NAN_WINS: tl.constexpr,
    DENSE: tl.constexpr,
) -> tl.tensor:
    mask = (anchors < source[1].anchors.to(tl.int32)) & (labels < source[1].classes.to(tl.int32))
    scores = read_scores(source, anchors, labels, mask, DENSE)
    if not NAN_WINS:
        mask &= scores == scores
    keys = key_of(_sigmoid(scores) if SIGMOID else scores)
    return tl.where(mask, keys, worst_key(keys))


@triton.jit
def _compare_classes(
    source: tl.tuple,
    anchors: tl.tensor,
    SIGMOID: tl.constexpr,
    NAN_WINS: tl.constexpr,
    DENSE: tl.constexpr,
    CLASSES: tl.constexpr,
) -> tl.tuple:
    """Each anchor's best key, the first class that has it, and the next key that differs from it."""
    anchors, lanes = anchors[:, None], tl.arange(0, CLASSES)[None, :]
    best = _read_keys(source, anchors, lanes, SIGMOID, NAN_WINS, DENSE)
    labels, second = tl.broadcast_to(lanes, best.shape), tl.zeros_like(best) + worst_key(best)
    for first in range(CLASSES, source[1].classes.to(tl.int32), CLASSES):
        keys = _read_keys(source, anchors, lanes + first, SIGMOID, NAN_WINS, DENSE)
        second = tl.where(keys == best, second, tl.minimum(second, tl.maximum(keys, best)))
        labels = tl.where(keys < best, lanes + first, labels)
        best = tl.minimum(best, keys)
    key = tl.min(best, 1)
    leads = best == key[:, None]
    return key, tl.min(tl.where(leads, labels, 0x7FFF_FFFF), 1), tl.min(tl.where(leads, second, best), 1)


@triton.jit
def best_class(
    source: tl.tuple,
    anchors: tl.tensor,
    SIGMOID: tl.constexpr,
    NAN_WINS: tl.constexpr,
    DENSE: tl.constexpr,
    CLASSES: tl.constexpr,
) -> tl.tuple:
    """Each anchor's best key and class, and whether it passes."""
    mask = anchors < source[1].anchors
    keys, labels, runners_up = _compare_classes(source, anchors, False, NAN_WINS, DENSE, CLASSES)
    if SIGMOID:  # which is float64 work, slow on most GPUs: other logits get it only if they could tie
        logits = read_scores(source, anchors, labels, mask, 0)
        close = mask & may_pass(logits, source[1]) & (runners_up <= key_of(_far_below(logits)))
        if tl.max(close.to(tl.int32), 0) != 0:
            keys, labels, _ = _compare_classes(source, anchors, True, NAN_WINS, DENSE, CLASSES)
        else:
            keys = key_of(_sigmoid(logits))
    return keys, labels, mask & passes(keys, source[1])
