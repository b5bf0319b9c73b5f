"""The shapes and options of softmax and the norms, checked and in the form that both back ends take."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from samebits.core.options import finite_number, integer
from samebits.core.planning import dense_strides, planned
from samebits.ops.layers.lines import Lines, RowParams, Step, rows_over
from samebits.ops.layers.params import Shape, is_channels_last, merged_axes

LANES = 1024  # among which a row's terms are dealt. This decides bits

Named = tuple[tuple[str, Shape | None], ...]


class Weighting(NamedTuple):
    """What attention does to its scores before their softmax."""

    scale: float
    first_query: int  # if it is causal, and else -1


class Planes(NamedTuple):
    images: Step
    channels: Step
    pixels: Step
    channels_last: bool


@dataclass(frozen=True, eq=False)
class ChannelParams:
    shape: Shape
    groups: int  # 0 if the statistics are given
    eps: float

    def planes(self, strides: Shape) -> Planes | None:
        """None if the input must first be made dense."""
        channels_last = self.is_channels_last(strides)
        y_strides = dense_strides(self.shape, channels_last)
        pixels = merged_axes(self.shape[2:], strides[2:], y_strides[2:])
        images, channels = (Step(self.shape[axis], strides[axis], y_strides[axis]) for axis in (0, 1))
        if len(pixels) > 1:
            return None
        if not pixels and not self.groups:  # then a batch is as good as one image
            return Planes(Step(), channels, images, channels_last)
        return Planes(images, channels, Step(*pixels[0]) if pixels else Step(), channels_last)

    def is_channels_last(self, strides: Shape) -> bool:
        return len(self.shape) == 4 and is_channels_last(self.shape, strides)


def moments_lines(planes: Planes) -> Lines:
    """A line for each channel of each image, with its place in a table."""
    images, channels, pixels, _ = planes
    return Lines(Step(), images._replace(y_stride=channels.size), channels._replace(y_stride=1), pixels)


def epsilon(eps: Any) -> float:
    number = finite_number("eps", eps)
    if number < 0:
        raise ValueError(f"eps must be 0 or more, got {number}")
    return number + 0.0


def sizes_of(normalized_shape: Any) -> Shape:
    sizes = normalized_shape if isinstance(normalized_shape, (tuple, list)) else [normalized_shape]
    return tuple([size if type(size) is int else integer("normalized_shape", size) for size in sizes])


@planned
def layer_norm_params(shape: Shape, sizes: Shape, eps: float, others: Named) -> RowParams:
    shape = tuple(shape)
    if not sizes or shape[-len(sizes) :] != sizes:
        raise ValueError(f"normalized_shape must be the last sizes of input, {shape}, got {sizes}")
    _check_others(others, sizes, shape)
    return rows_over(shape, len(shape) - len(sizes), len(shape), epsilon(eps))


@planned
def channel_params(shape: Shape, groups: int | None, eps: float, others: Named) -> ChannelParams:
    shape = tuple(shape)
    if len(shape) < 2:
        raise ValueError(f"input must have shape (N, C, ...), got {shape}")
    if groups is not None and (groups < 1 or shape[1] % groups):
        raise ValueError(f"num_groups must be positive and divide the {shape[1]} channels, got {groups}")
    _check_others(others, shape[1:2], shape)
    rows_over(shape, 2, len(shape))
    return ChannelParams(shape, groups or 0, epsilon(eps))


def _check_others(others: Named, due: Shape, shape: Shape) -> None:
    for name, own in others:
        if own is not None and own != due:
            raise ValueError(
                f"{name} must have shape {due} to go with input of shape {shape}, got {tuple(own)}"
            )
