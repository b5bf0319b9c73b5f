"""Seeded choices and hostile tensors, of which families make the soak's random calls."""

import math
import random
from typing import Any

import numpy as np

from samebits.core.generator import Generator

FLOAT_TYPES = "float32", "float32", "float64", "float16", "bfloat16"
IOU_THRESHOLDS = 0, 1e-30, 0.1, 0.3, 0.5, 0.5, 0.7, 0.8, 0.95, 1


class Chance:
    """`fixed` makes the same choices in every call of an episode, and `free` new ones.

    What makes kernels compile is fixed: types, and options that are constants.
    """

    def __init__(self, episode: int, call: int, max_size: int) -> None:
        self.fixed, self._free = random.Random(episode).choice, random.Random(f"{episode} {call}")
        self.free, self.draw = self._free.choice, Generator(self._free.getrandbits(63))
        self._max_size = max_size

    def size(self, most: int, least: int = 1) -> int:
        """Even over the orders of magnitude, and often beside a power of two."""
        most = max(min(most, self._max_size), least)
        size = (most + 1) ** self._free.random()
        if self.free([True, False, False]):
            size = 2 ** round(math.log2(size)) + self.free([-1, 0, 1])
        return max(least, min(int(size), most))

    def tensor(self, values: np.ndarray, dtype: str) -> Any:
        import torch

        if values.dtype.kind == "f" and "float" in dtype:
            values = values.astype("f4" if dtype == "bfloat16" else dtype)
            if one_in := self.free([0, 0, 0, 6, 200]):
                values = self.draw.spoiled(values, one_in)
            return torch.from_numpy(np.ascontiguousarray(values)).to(getattr(torch, dtype))
        return torch.from_numpy(np.ascontiguousarray(values.astype(dtype)))

    def boxes(self, count: int, dtype: str) -> Any:
        kind, draw = self.free(["clusters"] * 4 + ["whole", "pairs", "chain", "scaled", "far"]), self.draw
        boxes = draw.detections(count, "f8", per_object=self.free([1, 6, 6, 100]))
        if kind == "whole":
            boxes = (boxes / 4).round()
        elif kind == "pairs":
            narrow = "f8" if dtype == "float64" else "f4"
            boxes = draw.threshold_pairs(count, self.free([0.5, 0.7]), narrow)[:count]
        elif kind == "chain":
            boxes = np.arange(count)[:, None] * np.array([1.0, 0, 1, 0]) + [0, 0, 4, 4]
        elif kind == "scaled":
            boxes = (boxes - 100) * self.free([1e-22, 1e-3, 1e16, 1e150])
        elif kind == "far":
            boxes[::17] += 1e7
        return self.tensor(boxes, dtype)

    def scores(self, dtype: str, *shape: int) -> Any:
        scores = self.draw.scores(math.prod(shape), "f8")
        scores = self.free([scores, scores, scores, scores * 30, -np.sort(-scores), 0 * scores])
        return self.tensor((scores if "float" in dtype else scores * 100 + 100).reshape(shape), dtype)
