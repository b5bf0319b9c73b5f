"""What the samples of layers are made with."""

import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from samebits.core.arrays import FLOATS
from samebits.core.chance import Chance
from samebits.core.generator import Generator
from samebits.core.samples import Case, Sample
from samebits.ops.layers.params import Shape

FINGERPRINTED_TYPES = "float32", "float64", "float16"
SOAKED_TYPES = *["float32"] * 5, "float64", "float16", "bfloat16"


def case(
    name: str,
    dtype: str,
    shapes: Sequence[Shape],
    *,
    spoiled: bool = False,
    large: bool = False,
    **options: Any,
) -> Case:
    """Of arrays with `shapes`. If `spoiled`, each has a few NaNs, infinities, zeros and extremes."""

    def make_inputs(draw: Generator) -> tuple[np.ndarray, ...]:
        arrays = [draw.numbers(dtype, *shape) for shape in shapes]
        return tuple(draw.spoiled(each, 40) for each in arrays) if spoiled else tuple(arrays)

    return Case(f"{name}/{dtype}", make_inputs, options, large)


def sample(name: str, *shapes: Shape, **options: Any) -> Sample:
    draw = Generator(zlib.crc32(name.encode()))
    return Sample(tuple(draw.numbers("f4", *shape) for shape in shapes), options, name)


def channels_last(image: Any) -> Any:
    """The same (N, C, H, W) values, of an array or a tensor."""
    if isinstance(image, np.ndarray):
        return np.ascontiguousarray(image.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2)
    return image.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)


def in_both_layouts(image: Any, *others: Any, **options: Any) -> Iterator[Sample]:
    return (Sample((each, *others), options) for each in (image, channels_last(image)))


def float_type(dtype: str) -> str:
    """For the audits, which ask for integer types too."""
    return dtype if dtype in FLOATS else "float32"


def random_tensor(chance: Chance, dtype: str, *shape: int) -> Any:
    """Spoiled less often than `Chance.tensor` would, since one NaN takes a whole sum with it."""
    import torch

    values = chance.draw.numbers("f8", *shape) * chance.free([1] * 12 + [30, 1e-4, 1e-21, 1e18])
    if chance.free([True, False, False, False]):
        return chance.tensor(values, dtype).reshape(shape)
    return torch.as_tensor(values).to(getattr(torch, dtype))


def random_image(chance: Chance, dtype: str) -> Any:
    channels = chance.fixed([1, 4]) * chance.size(chance.fixed([3, 20]))
    return random_tensor(chance, dtype, chance.size(3), channels, chance.size(70), chance.size(70))
