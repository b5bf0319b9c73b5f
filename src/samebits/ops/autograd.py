"""Keeps a result in PyTorch's graph, so that a missing gradient is an error and never a silent zero."""

from typing import Any, NoReturn

import torch


class RefuseGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, operator: str, result: list[torch.Tensor], *inputs: Any) -> torch.Tensor:
        context.operator = operator
        return result[0]  # it comes in a list, or autograd would return a view that forbids writes

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> NoReturn:
        raise NotImplementedError(f"samebits.{context.operator} has no gradient: detach its inputs")
