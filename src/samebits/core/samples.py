"""The sample inputs that an operator's record holds."""

import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from samebits.core.chance import Chance
from samebits.core.generator import Generator

Switch = Mapping[str, Mapping[str, Any]]
"""Tuning constants that send small inputs down another code path, by their module under `samebits.ops`."""


class Sample(NamedTuple):
    """The arguments of one call."""

    inputs: tuple[Any, ...]
    options: Mapping[str, Any] = {}
    name: str = ""


class Case(NamedTuple):
    """A call whose result has a fingerprint. Add cases, and change none."""

    name: str  # seeds the inputs
    make_inputs: Callable[[Generator], tuple[Any, ...]]
    options: Mapping[str, Any]
    large: bool = False  # too much for Triton's interpreter

    def sample(self) -> Sample:
        return Sample(self.make_inputs(Generator(zlib.crc32(self.name.encode()))), self.options, self.name)


class Zeros(Protocol):
    """Makes a GPU tensor, given the name of its type."""

    def __call__(self, dtype: str, /, *shape: int) -> Any: ...


class Samples(NamedTuple):
    """Arrays are made only on demand, and are NumPy's unless a field says otherwise."""

    cases: Sequence[Case] = ()
    # Small calls that between them use the options: for PyTorch's compilers, and for other array libraries.
    ordinary: Callable[[], Iterable[Sample]] = tuple
    # For `samebits audit`: a usual call, then one for each way in which implementations differ.
    audit: Callable[[], Iterable[Sample]] = tuple
    # For `samebits warmup`: what reaches the kernels of ordinary use that `cases` and `audit` miss.
    warmup: Callable[[], Iterable[Sample]] = tuple
    # For the PTX audit: calls that launch each GPU kernel on each side of each choice between code paths.
    # They take the type of the boxes or values, and that of the scores.
    launches: Callable[[Zeros, str, str], Iterable[Sample]] | None = None
    # For the soak: a call on CPU tensors, with hostile values.
    random: Callable[[Chance], Sample] | None = None
    switches: Sequence[Switch] = ()
