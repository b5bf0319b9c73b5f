"""Products in `torch.ops.samebits`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from samebits.ops.layers.torch import listed, shaped_as
from samebits.runtime.bindings import Binding

_PAIRS = "stride", "padding", "output_padding", "dilation"
_NAMED_PADDINGS = {"same": None, "valid": 0}


def _traced(call: Callable[..., Tensor], **arguments: Any) -> Tensor:
    if isinstance(arguments["padding"], str):
        if arguments["padding"] not in _NAMED_PADDINGS:
            raise ValueError(f"padding must be numbers, 'valid' or 'same', got {arguments['padding']!r}")
        arguments["padding"] = _NAMED_PADDINGS[arguments["padding"]]
    return call(**{key: listed(value) if key in _PAIRS else value for key, value in arguments.items()})


def _conv2d(function: Callable[..., Tensor], padding: Any, **arguments: Any) -> Tensor:
    """To the op, no padding means "same"."""
    return function(padding="same" if padding is None else padding, **arguments)


def _fake_conv2d(input: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, *others: Any) -> Tensor:
    return shaped_as(functional.conv2d)(
        input, weight, bias, stride, "same" if padding is None else padding, *others
    )


def _fake_attention(query: Tensor, key: Tensor, value: Tensor, *options: Any) -> Tensor:
    heads = [(*each.shape[:-3], 1) if options[-1] else each.shape[:-2] for each in (key, value)]
    return query.new_empty(
        *torch.broadcast_shapes(query.shape[:-2], *heads), query.shape[-2], value.shape[-1]
    )


BINDINGS = {
    "conv2d": Binding(_fake_conv2d, _traced, _conv2d),
    "conv_transpose2d": Binding(shaped_as(functional.conv_transpose2d), _traced),
    "linear": Binding(shaped_as(functional.linear)),
    "matmul": Binding(shaped_as(torch.matmul)),
    "scaled_dot_product_attention": Binding(_fake_attention),
}
