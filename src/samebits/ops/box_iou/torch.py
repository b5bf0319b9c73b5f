"""`box_iou` in `torch.ops.samebits`."""

from typing import Any

import torch
from torch import Tensor

from samebits.runtime.bindings import Binding, fake_gradient


def _fake(boxes1: Tensor, boxes2: Tensor, *_: Any) -> Tensor:
    one, other = (each.shape[:-1] if each.ndim > 1 else (0,) for each in (boxes1, boxes2))
    dtype = torch.float64 if torch.float64 in (boxes1.dtype, boxes2.dtype) else torch.float32
    return boxes1.new_empty((*torch.broadcast_shapes(one[:-1], other[:-1]), one[-1], other[-1]), dtype=dtype)


BINDINGS = {"box_iou": Binding(_fake), "box_iou_backward": Binding(fake_gradient)}
