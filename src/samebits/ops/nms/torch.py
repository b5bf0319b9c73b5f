"""NMS in `torch.ops.samebits`."""

from typing import Any

import torch
from torch import Tensor

from samebits.runtime.bindings import Binding


def _fake(boxes: Tensor, *_: Any) -> Tensor:
    from torch.fx.experimental.symbolic_shapes import statically_known_true  # which loads SymPy

    # Inductor refuses to index an empty tensor with indices that might not be empty.
    none = statically_known_true(boxes.numel() == 0)
    return boxes.new_empty(0 if none else torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


BINDINGS = dict.fromkeys(("nms", "batched_nms"), Binding(_fake, waits=True))
