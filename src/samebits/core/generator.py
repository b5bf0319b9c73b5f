"""Inputs that are the same on every machine: they come from integer and IEEE arithmetic, with no libm.

Fingerprints and benchmarks depend on every value drawn here. Add methods, and change none.
"""

import math

import numpy as np
from numpy.typing import DTypeLike


class Generator:
    """A SplitMix64 stream, and detection data made from it."""

    def __init__(self, seed: int) -> None:
        self._seed = np.uint64(seed)
        self._drawn = 0

    def bits(self, *shape: int) -> np.ndarray:
        count = math.prod(shape)
        steps = np.arange(self._drawn + 1, self._drawn + count + 1, dtype=np.uint64)
        self._drawn += count
        state = self._seed + steps * np.uint64(0x9E37_79B9_7F4A_7C15)
        state = (state ^ state >> 30) * np.uint64(0xBF58_476D_1CE4_E5B9)
        state = (state ^ state >> 27) * np.uint64(0x94D0_49BB_1331_11EB)
        return np.asarray(state ^ state >> 31).reshape(shape)

    def integers(self, stop: int, *shape: int) -> np.ndarray:
        return (self.bits(*shape) % np.uint64(stop)).astype(np.int64)

    def uniform(self, low: float, high: float, *shape: int) -> np.ndarray:
        """float64 values that fill the mantissa. Round ones would hide a fused multiply-add."""
        return low + (high - low) * ((self.bits(*shape) >> 11) / 2**53)

    def scores(self, count: int, dtype: DTypeLike = "f4") -> np.ndarray:
        """Between -1 and 1, of which about half tie with others."""
        tied = (self.integers(9, count) - 4) / 4
        return np.where(self.integers(2, count), tied, self.uniform(-1, 1, count)).astype(dtype)

    def distinct_scores(self, count: int, dtype: DTypeLike = "f4") -> np.ndarray:
        """Above 0 and at most 1, in any order. Each is a whole number over a power of two."""
        return ((self.bits(count).argsort() + 1) / 2 ** max(count - 1, 0).bit_length()).astype(dtype)

    def detections(self, count: int, dtype: DTypeLike = "f4", *, per_object: int = 6) -> np.ndarray:
        """Corners of boxes that cluster around objects of many sizes, equally dense at any count."""
        objects = count // per_object + 1
        centres = self.uniform(0, 40 * math.isqrt(objects), objects, 2)
        sizes = self.uniform(8, 20, objects, 2) * (1 << self.integers(4, objects, 1))
        chosen = self.integers(objects, count)
        centre = centres[chosen] + sizes[chosen] * self.uniform(-0.15, 0.15, count, 2)
        reach = sizes[chosen] * self.uniform(0.4, 0.6, count, 2)
        return np.hstack([centre - reach, centre + reach]).astype(dtype)

    def threshold_pairs(self, pairs: int, threshold: float, dtype: DTypeLike = "f4") -> np.ndarray:
        """Boxes 2i and 2i + 1 have an IoU within a few units in the last place of `threshold`.

        No other two overlap. The pairs are stacked downwards, which keeps x near 0, where it is finest.
        """
        left, width = self.uniform(0, 0.05, pairs), self.uniform(5, 50, pairs)
        top = 4 * np.arange(pairs) + self.uniform(0, 1, pairs)
        wide = np.stack([left, top, left + width, top + self.uniform(1, 2.5, pairs)], 1).astype(dtype)
        narrow = wide.copy()
        narrow[:, 2] = left + width * threshold
        narrow.view(f"i{narrow.itemsize}")[:, 2] += self.integers(3, pairs) - 1
        return np.stack([wide, narrow], 1).reshape(-1, 4)

    def regions(
        self, count: int, images: int, height: float, width: float, dtype: DTypeLike = "f4"
    ) -> np.ndarray:
        """Rows of image and corners, from tiny to larger than the map. Some stick out or are inverted."""
        size = np.array([width, height])
        corners = size * self.uniform(-0.2, 1, count, 2)
        sides = size * self.uniform(-0.1, 1.2, count, 2) / (1 << self.integers(4, count, 1))
        return np.hstack([self.integers(images, count, 1), corners, corners + sides]).astype(dtype)

    def head(
        self, images: int, anchors: int, classes: int, dtype: DTypeLike = "f4"
    ) -> tuple[np.ndarray, ...]:
        """(B, A, 4) clustered boxes and (B, A, C) scores, as `detect` takes them."""
        boxes = np.stack([self.detections(anchors, dtype) for _ in range(images)])
        return boxes, self.scores(images * anchors * classes, dtype).reshape(images, anchors, classes)

    def multibox_head(
        self, images: int, classes: int, anchors: int, dtype: DTypeLike = "f4"
    ) -> tuple[np.ndarray, ...]:
        """The inputs of `multibox_detection`. Some anchors stick out of the unit square."""
        scores = self.scores(images * classes * anchors, dtype).reshape(images, classes, anchors)
        corners = self.detections(anchors, "f8") / (40 * math.isqrt(anchors // 6 + 1))
        return scores, self.uniform(-2, 2, images, 4 * anchors).astype(dtype), corners[None].astype(dtype)

    def proposal_head(
        self, images: int, per_cell: int, height: int, width: int, dtype: DTypeLike = "f4"
    ) -> tuple[np.ndarray, ...]:
        """The inputs of `proposal` at a stride of 16. Images end near the maps' last cells."""
        scores = self.scores(images * 2 * per_cell * height * width, dtype).reshape(images, -1, height, width)
        deltas = self.uniform(-0.7, 0.7, images, 4 * per_cell, height, width).astype(dtype)
        sizes = 16 * (np.array([height, width]) + self.uniform(-0.9, 0.5, images, 2))
        return scores, deltas, np.hstack([sizes, self.uniform(0.5, 1.5, images, 1)]).astype(dtype)

    def numbers(self, dtype: DTypeLike, *shape: int) -> np.ndarray:
        """Integers from the type's whole range, or floats of either sign over eight binades."""
        if np.dtype(dtype).kind != "f":
            return self.bits(*shape).astype(dtype)
        return np.ldexp(self.uniform(-1, 1, *shape), self.integers(8, *shape) - 4).astype(dtype)

    def midpoint_rows(self, rows: int, length: int, dtype: DTypeLike = "f4") -> np.ndarray:
        """Rows whose sum is halfway between two floats, or the least subnormal away from that.

        The other values cancel in pairs. They take any exponent, so no sum in floating point survives them.
        """
        values = np.zeros((rows, length), dtype)
        limits, pairs = np.finfo(values.dtype), (length - 3) // 2
        exponents = limits.minexp + self.integers(limits.maxexp - limits.minexp, rows, pairs)
        large = np.ldexp(self.uniform(-1, 1, rows, pairs), exponents).astype(dtype)
        values[:, 0] = self.uniform(1, 8, rows) * (2 * self.integers(2, rows) - 1)
        values[:, 1] = np.spacing(values[:, 0]) / 2
        values[:, 2] = (self.integers(3, rows) - 1) * limits.smallest_subnormal
        values[:, 3 : 3 + 2 * pairs] = np.hstack([large, -large])
        return np.take_along_axis(values, self.bits(rows, length).argsort(1), 1)

    def spoiled(self, values: np.ndarray, one_in: int = 8) -> np.ndarray:
        """A copy with some floats replaced by NaNs, infinities, zeros and the type's extremes."""
        limits = np.finfo(values.dtype)
        edges = np.array(
            [math.nan, math.inf, 0, limits.max, limits.tiny, limits.smallest_subnormal], values.dtype
        )
        edges = np.concatenate([edges, -edges])
        chosen = edges[self.integers(len(edges), *values.shape)]
        return np.where(self.integers(one_in, *values.shape), values, chosen)
