"""The operator record: all that the tests, the checker, the commands and `torch.ops` know of an operator."""

from collections.abc import Callable
from typing import Any, NamedTuple

from samebits.core.gradient import Gradient
from samebits.core.samples import Samples


class Suppression(NamedTuple):
    """What lets the checker judge an operator that runs NMS."""

    threshold: str  # the argument with the IoU threshold
    scores: str
    adapter: Callable[..., list[Any]]  # see `ops.nms.adapter`


class Record(NamedTuple):
    function: Callable[..., Any]
    # That of `torch.ops.samebits`. Exported programs hold it: add arguments at the end, and change none.
    schema: str
    reference: Callable[..., Any] | None = None  # None only for a helper that has no fingerprints
    samples: Samples = Samples()
    gradient: Gradient | None = None
    # Each dict names axes that count the same things, and so shrink together. Every array argument appears.
    axes: tuple[dict[str, int], ...] = ()
    suppression: Suppression | None = None

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def family(self) -> str:
        """The name of its package."""
        return self.function.__module__.removesuffix(".api")
