"""Takes a layer's arrays in, and hands back images in the layout that they came in."""

from typing import Any

from samebits.core.arrays import FLOATS, ArrayLike
from samebits.core.operands import Operand, deliver, receive


def receive_like(name: str, value: ArrayLike, first: Operand) -> Operand:
    """As in PyTorch, a layer's arrays have one type."""
    operand = receive(name, value, FLOATS)
    if operand.dtype != first.dtype:
        raise TypeError(f"{name} must hold {first.dtype}, as {first.name} does, got {operand.dtype}")
    return operand


def strides_of(operand: Operand) -> tuple[int, ...]:
    """In bytes on the CPU, and in values on a GPU: as each back end counts them."""
    return operand.data.strides if operand.gpu is None else operand.data.stride()


def is_channels_last(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    """Whether an (N, C, H, W) image has its channels closer together than its pixels. A crop may, too."""
    pixel_strides = [abs(strides[axis]) for axis in (2, 3) if shape[axis] > 1]
    return shape[1] > 1 and bool(pixel_strides) and 0 < abs(strides[1]) < min(pixel_strides)


def deliver_image(result: Any, operands: tuple[Operand, ...], channels_last: bool) -> Any:
    """As (N, C, H, W). With `channels_last`, a CPU back end gives it as a contiguous (N, H, W, C) array."""
    if operands[0].gpu is not None:
        return result
    image = deliver(result, operands, operands[0].dtype)
    if not channels_last:
        return image
    if hasattr(image, "transpose_"):  # in place, so that the tensor is no view
        return image.transpose_(1, 3).transpose_(2, 3)
    return image.transpose(0, 3, 1, 2)
