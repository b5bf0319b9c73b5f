"""torchvision's deformable convolution. With finite input and no offsets, it has the bytes of `conv2d`."""

import itertools
from typing import Any

import torch
from torch import Tensor

from samebits.torch.mode.rules.casts import cast
from samebits.torch.mode.rules.convolutions import conv2d
from samebits.torch.mode.rules.operands import in_floats
from samebits.torch.mode.rules.table import rule


@rule("torchvision::deform_conv2d")
@in_floats(5)
def deform_conv2d(
    x: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: Any
) -> Tensor:
    """Each tap adds its four weighted pixels from +0, row by row, and is then multiplied by its mask."""
    strides, paddings, dilations = options[0:2], options[2:4], options[4:6]
    groups, offset_groups, has_mask = options[6:]
    plain = torch.conv2d(x.to("meta"), weight.to("meta"), None, strides, paddings, dilations, groups)
    shape = len(x), offset_groups, *weight.shape[2:], *plain.shape[2:]
    due = len(x), 2 * offset_groups * weight.size(2) * weight.size(3), *plain.shape[2:]
    if offset.shape != due or x.size(1) % offset_groups:
        raise ValueError(
            f"offset must have shape {due}, in groups that divide the channels, got {tuple(offset.shape)}"
        )

    def neighbours(axis: int) -> list[tuple[Tensor, Tensor]]:
        """Two pixels and their weights. One past the last stands for a zero."""
        taps, outputs = (torch.arange(shape[at + axis], device=x.device) for at in (2, 4))
        start = taps[:, None] * dilations[axis] + outputs * strides[axis] - paddings[axis]
        start = start[None, :, None, :] if axis else start[:, None, :, None]
        place = offset.reshape(*shape[:4], 2, *shape[4:])[:, :, :, :, axis] + start.to(x.dtype)
        low, side = place.floor(), x.size(2 + axis)
        return [
            (cast(pixel, torch.int64).masked_fill(~((pixel >= 0) & (pixel < side)), side), share)
            for pixel, share in ((low, 1 - (place - low)), (low + 1, place - low))
        ]

    pixels = (
        torch.nn.functional.pad(x, (0, 1, 0, 1))
        .flatten(2)
        .unflatten(1, (offset_groups, x.size(1) // offset_groups))
    )
    samples = x.new_zeros(*pixels.shape[:3], *shape[2:])
    for (row, down), (column, across) in itertools.product(neighbours(0), neighbours(1)):
        places = (row * (x.size(3) + 1) + column).flatten(2)[:, :, None].expand(-1, -1, pixels.size(2), -1)
        samples += pixels.gather(3, places).view(samples.shape) * (down * across)[:, :, None]
    if has_mask:
        samples *= mask.reshape(shape)[:, :, None]
    by_group = samples.flatten(1, 2).unflatten(1, (groups, weight.size(1)))
    kernel = weight.movedim(1, 3).flatten(1)[..., None, None]
    return conv2d(by_group.movedim(2, 4).flatten(1, 4), kernel, bias, 1, 0, 1, groups)
