"""Checks the arguments of an exported operator, as far as they are known before the graph runs."""

from typing import Any

from samebits.core.arrays import FLOATS
from samebits.core.options import box_columns, whole_number
from samebits.runtime.onnx.graph import END, InexpressibleError, Value


def check_upright(fmt: str) -> None:
    if box_columns(fmt) > 4:
        raise InexpressibleError(f"there is no operator for rotated boxes, got fmt={fmt!r}")


def check_shape(name: str, value: Value, *shapes: str) -> None:
    """It must fit one of `shapes`, such as "N, 4". A letter is any size, and "..." any leading ones."""
    for shape in shapes:
        sizes = shape.removeprefix("..., ").split(", ")
        found = value.shape[-len(sizes) :] if shape.startswith("...") else value.shape
        pairs = zip(sizes, found, strict=False)
        if len(found) == len(sizes) and all(
            not due.isdigit() or size in (None, int(due)) for due, size in pairs
        ):
            return
    raise ValueError(f"{name} must have shape ({') or ('.join(shapes)}), got {value.shape}")


def count_of(name: str, given: Any) -> Any:
    """A number, or a value of shape (1,)."""
    if not isinstance(given, Value):
        return min(whole_number(name, given), END)
    if given.dtype in FLOATS:
        raise TypeError(f"{name} must be an integer, got {given.dtype}")
    return given.to("int64").reshape(1)
