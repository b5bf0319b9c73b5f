"""Takes a layer's arrays in, and hands back images in the layout that they came in."""

from typing import Any

import numpy as np

from samebits.core.arrays import FLOATS, ArrayLike
from samebits.core.operands import Operand, deliver, receive


def receive_like(name: str, value: ArrayLike, first: Operand) -> Operand:
    """As in PyTorch, a layer's arrays have one type."""
    operand = receive(name, value, FLOATS)
    if operand.dtype != first.dtype:
        raise TypeError(f"{name} must hold {first.dtype}, as {first.name} does, got {operand.dtype}")
    return operand


def deliver_layer(result: Any, operands: tuple[Operand, ...]) -> Any:
    """In the first operand's type. A CPU back end's result is contiguous, or a channels-last image."""
    if operands[0].gpu is not None:
        return result
    if result.flags.c_contiguous:
        return deliver(result, operands, operands[0].dtype)
    image = deliver(result.base, operands, operands[0].dtype)
    if isinstance(image, np.ndarray):
        return image.transpose(0, 3, 1, 2)
    return image.transpose_(1, 3).transpose_(2, 3)  # in place, so that the tensor is no view
