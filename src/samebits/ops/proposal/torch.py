"""`proposal` in `torch.ops.samebits`."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from samebits.runtime.bindings import Binding, arithmetic_type, shape_of


def _fake(
    cls_prob: Tensor, bbox_pred: Tensor, _info: Tensor, _top: int = 0, slots: int = 300, *_: Any
) -> tuple[Tensor, ...]:
    rows, dtype = shape_of("cls_prob", cls_prob, 4)[0] * slots, arithmetic_type(cls_prob, bbox_pred)
    return cls_prob.new_empty((rows, 5), dtype=dtype), cls_prob.new_empty((rows, 1), dtype=dtype)


def _traced(op: Callable[..., Any], output_score: bool, **arguments: Any) -> Any:
    result = op(**arguments)
    return result if output_score else result[0]


def _kernel(function: Callable[..., Any], **arguments: Any) -> Any:
    return function(**arguments, output_score=True)


BINDINGS = {"proposal": Binding(_fake, _traced, _kernel)}
