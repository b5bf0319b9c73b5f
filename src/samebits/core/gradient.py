"""How an operator says what its gradient is. One rule serves eager calls and `torch.ops`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn


class Gradient(NamedTuple):
    """`rule(ops, wanted, grad, **arguments)` returns a gradient, or None, for each name in `by`.

    `ops` has the operators as attributes, and `wanted` has a flag for each array that `by` names. `grad`
    is the gradient by the result, and `arguments` are those of the call. It reads those it needs by their
    names in the operator's schema, and hands the rest on.
    """

    by: tuple[str, ...]  # the arguments that get one. Each is an array or a list of them
    rule: Callable[..., Sequence[Any]]
    linear: bool = False  # in those arguments. The rule then gets a `Form` for each, and no value is saved
    copies: bool = True  # of the CPU's tensors are saved. Else the rule reads them in place, as PyTorch's do
    replays: bool = False  # on a GPU, its eager calls keep the terms of `runtime.replay`


class Form(NamedTuple):
    """An array without its values."""

    shape: tuple[int, ...]
    dtype: str
    channels_last: bool


def no_second_derivative(*_: object, **__: object) -> NoReturn:
    """The rule of a gradient that cannot itself be differentiated."""
    raise RuntimeError("this samebits operator can be differentiated only once")
