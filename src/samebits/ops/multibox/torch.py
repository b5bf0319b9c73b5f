"""MXNet's SSD head in `torch.ops.samebits`."""

from typing import Any

import torch
from torch import Tensor

from samebits.runtime.bindings import Binding, arithmetic_type, shape_of


def _fake_priors(data: Tensor, sizes: Any = (1,), ratios: Any = (1,), *_: Any) -> Tensor:
    height, width = shape_of("data", data, 4)[2:]
    return data.new_empty((1, height * width * (len(sizes) + len(ratios) - 1), 4), dtype=torch.float32)


def _fake_detections(cls_prob: Tensor, loc_pred: Tensor, anchor: Tensor, *_: Any) -> Tensor:
    shape = shape_of("cls_prob", cls_prob, 3)
    return cls_prob.new_empty((shape[0], shape[2], 6), dtype=arithmetic_type(cls_prob, loc_pred, anchor))


BINDINGS = {"multibox_prior": Binding(_fake_priors), "multibox_detection": Binding(_fake_detections)}
