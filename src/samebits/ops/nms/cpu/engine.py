"""The way into the NMS engine for every kernel. It is compiled once for each type and format of boxes.

An *engine* is an array of its addresses and its options.
"""

import functools
from typing import Any

import numpy as np

from samebits.ops.box_iou.cpu.rotated_table import FORMATS
from samebits.ops.nms.cpu import settling, suppression
from samebits.ops.nms.params import OverlapThreshold
from samebits.runtime.cpu.jit import helper, inlined, kernel
from samebits.runtime.cpu.linking import call_at, entry_of

# The budget of `pick`, after which the rest is sorted and indexed. There a box costs about as much as in so
# many passes.
BUDGET = 4, 100
BLOCK = 4096  # ranks that share an index

_SUPPRESS, _SETTLE, _METRIC, _THRESHOLD, _IS_CENTRED, _TRUSTED, _WORTH, _BLOCK = range(8)


@functools.lru_cache(maxsize=256)
def engine_for(float64: bool, fmt: str, test: OverlapThreshold) -> np.ndarray:
    """`float64` is about the boxes as given. Any `fmt` but a rotated one stands for corners."""
    is_centred, has_corners = FORMATS.get(fmt, (0.0, None))
    engine = np.array([0, 0, test.metric, 0, is_centred, *BUDGET, BLOCK], np.int64)
    engine.view(np.float64)[_THRESHOLD] = test.threshold
    _linker(fmt in FORMATS, has_corners)(np.empty((0, 0), "f8" if float64 else "f4"), engine)
    return engine


@inlined
def suppress(
    engine: np.ndarray, boxes: np.ndarray, words: np.ndarray, limit: int, owners: np.ndarray | None = None
) -> int:
    """That of `suppression`."""
    return call_at(
        engine[_SUPPRESS],
        (engine, boxes, words, np.int64(limit), engine.view(np.int32)[:0] if owners is None else owners),
    )


@inlined
def settle(
    engine: np.ndarray, boxes: np.ndarray, words: np.ndarray, states: np.ndarray, claims: np.ndarray
) -> None:
    """That of `settling`, to the end."""
    call_at(engine[_SETTLE], (engine, boxes, words, states, claims))


@inlined
def test_of(engine: np.ndarray) -> tuple[int, float]:
    return engine[_METRIC], engine[_THRESHOLD].view(np.float64)


@functools.cache
def _linker(is_rotated: bool, has_corners: bool | None) -> Any:
    @helper
    def enter_suppress(
        engine: np.ndarray, boxes: np.ndarray, words: np.ndarray, limit: int, owners: np.ndarray
    ) -> int:
        rotation = (np.float64(engine[_IS_CENTRED]), has_corners) if is_rotated else None
        budget = engine[_TRUSTED], engine[_WORTH]
        return suppression.suppress(
            boxes, words, rotation, test_of(engine), limit, budget, engine[_BLOCK], owners
        )

    @helper
    def enter_settle(
        engine: np.ndarray, boxes: np.ndarray, words: np.ndarray, states: np.ndarray, claims: np.ndarray
    ) -> int:
        rotation = (np.float64(engine[_IS_CENTRED]), has_corners) if is_rotated else None
        settling.settle(boxes, words, rotation, test_of(engine), len(words), engine[_BLOCK], states, claims)
        return 0

    @kernel
    def link(boxes: np.ndarray, engine: np.ndarray) -> None:
        states, claims = engine.reshape(1, len(engine)), engine.view(np.int32)  # for their types
        engine[_SUPPRESS] = entry_of(enter_suppress, (engine, boxes, engine, 0, claims))
        engine[_SETTLE] = entry_of(enter_settle, (engine, boxes, engine, states, claims))

    return link
