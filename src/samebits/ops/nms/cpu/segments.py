"""Brings the words of each label together."""

from typing import Any

import numpy as np

from samebits.ops.nms.params import EVERY_KEY
from samebits.runtime.cpu import simd
from samebits.runtime.cpu.jit import helper, kernel
from samebits.runtime.cpu.keys import key_of, sortable
from samebits.runtime.cpu.radix import ROW_MASK, rank_rows


def by_label(rows: np.ndarray, labels: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """`rows` brought together by their labels, in order, and the bounds of those segments."""
    return (rows, np.array([0, len(rows)])) if labels is None else grouped_by_label(rows, sortable(labels))


@kernel
def grouped_by_label(words: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`words` brought together by the labels of their rows, in order, and the bounds of the groups."""
    lowest, highest = EVERY_KEY.last, EVERY_KEY.first
    for label in labels:
        lowest, highest = simd.minimum(lowest, key_of(label)), simd.maximum(highest, key_of(label))
    if len(words) and np.uint64(highest - lowest) < np.uint64(len(words)):
        return _by_counting(words, labels, lowest, highest - lowest + 1)
    keys = np.empty(len(words), np.int64)
    for place in range(len(words)):
        keys[place] = key_of(labels[np.uint64(words[place] & ROW_MASK)])
    order = rank_rows(keys, EVERY_KEY.first, EVERY_KEY.last, len(words))
    bounds, groups, previous = np.empty(len(words) + 1, np.int64), 0, 0
    for place in range(len(order)):
        source = np.uint64(order[place])
        if place == 0 or keys[source] != previous:
            bounds[groups] = place
            groups, previous = groups + 1, keys[source]
        order[place] = words[source]
    bounds[groups] = len(order)
    return order, bounds[: groups + 1]


@helper
def _by_counting(
    words: np.ndarray, labels: np.ndarray, lowest: int, span: int
) -> tuple[np.ndarray, np.ndarray]:
    starts, bounds, grouped = np.zeros(span, np.uint32), np.empty(span + 1, np.int64), np.empty_like(words)
    for word in words:
        starts[np.uint64(key_of(labels[np.uint64(word & ROW_MASK)]) - lowest)] += np.uint32(1)
    groups: Any = 0
    total: Any = 0
    for label, count in enumerate(starts):
        starts[label] = bounds[groups] = total
        groups, total = groups + (count > 0), total + count
    bounds[groups] = total
    for word in words:
        own = np.uint64(key_of(labels[np.uint64(word & ROW_MASK)]) - lowest)
        grouped[starts[own]] = word
        starts[own] += np.uint32(1)
    return grouped, bounds[: groups + 1]
