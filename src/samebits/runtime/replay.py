"""Repeats a layer's or an operator's call on a GPU without its checks and plans, which outlast most kernels.

The first call with some signature is watched. If all it does is to allocate and to launch, on its own
arguments and allocations, later calls with that signature take only those steps. So a layer must
touch what it allocates by launches alone.
"""

import operator
import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any

MAX_SIGNATURES = 8192

_PLAIN = frozenset({bool, int, float, str, type(None)})


class Recording:
    """Tensors are numbered: the arguments, and then the allocations."""

    def __init__(self, tensors: list[Any]) -> None:
        self._tensors = tensors  # kept, so that no other takes an id
        self._is_whole = len({*map(id, tensors)}) == len(tensors)  # else a later call could tell them apart
        self._steps: list[tuple[Callable[..., Any], Callable[[list[int]], Any] | None]] = []
        self._given, self._unused = len(tensors), {*range(len(tensors))}

    def allocated(self, tensor: Any, again: Callable[[], Any]) -> None:
        if self._is_whole:
            self._tensors.append(tensor)
            self._steps.append((again, None))

    def launched(self, tensors: Iterable[Any], again: Callable[..., None] | None) -> None:
        """`again` takes their addresses."""
        numbers = self._numbers(tensors)
        if again is None or numbers is None:
            self._is_whole, self._tensors = False, []  # so that the call can reuse its memory
        else:
            self._unused.difference_update(numbers)
            self._steps.append(
                (again, operator.itemgetter(*numbers) if numbers[1:] else lambda found: [found[numbers[0]]])
            )

    def _numbers(self, tensors: Iterable[Any]) -> list[int] | None:
        known = {id(each): number for number, each in enumerate(self._tensors)}
        numbers = [known.get(id(each), -1) for each in tensors]
        return None if -1 in numbers else numbers

    def replay(self, result: Any, reads_arguments: bool) -> Callable[[list[int]], Any] | None:
        """It takes the addresses of the arguments."""
        numbers, steps = self._numbers(result if isinstance(result, tuple) else [result]), self._steps
        if not self._is_whole or numbers is None or min(numbers) < self._given:
            return None
        if reads_arguments and self._unused:
            return None
        named = type(result) if hasattr(result, "_fields") else None
        results_of = operator.itemgetter(*(number - self._given for number in numbers))

        def again(addresses: list[int]) -> Any:
            made = []
            for step, arguments_of in steps:
                if arguments_of is None:
                    made.append(tensor := step())
                    addresses.append(tensor.data_ptr())
                else:
                    step(*arguments_of(addresses))
            return results_of(made) if named is None else tuple.__new__(named, results_of(made))

        return again


class _Watcher(threading.local):
    recording: Recording | None = None


WATCHER = _Watcher()
REPLAYS: dict[tuple[Any, ...], Callable[[list[int]], Any] | None] = {}
_SEEN: dict[int, tuple[Any, ...]] = {}


def replaying(
    function: Callable[..., Any], current_device: Callable[[], int], is_operator: bool = False
) -> Callable[..., Any]:
    """It takes a tuple and a dict of arguments, and gives None for a call that it leaves to the caller.

    An operator, unlike a layer, may have read on the host any tensor that reaches no kernel. And since many
    of its shapes never come again, only the second call with a signature is watched.
    """
    torch = sys.modules["torch"]
    kinds = torch.Tensor, torch.nn.Parameter

    def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values, addresses = (*args, *kwargs.values()) if kwargs else args, []
        signature: list[Any] = [function, current_device(), *kwargs]
        try:
            for value in values:
                kind = type(value)
                if kind in _PLAIN:
                    signature += kind, value or repr(value)  # -0 equals 0
                elif kind in kinds:
                    addresses.append(address := value.data_ptr())
                    if value.is_neg() or not address or (value.requires_grad and torch.is_grad_enabled()):
                        return None
                    signature += value.shape, value.stride(), value.dtype, value.device, address & 15
                elif isinstance(value, (tuple, list)) and _PLAIN.issuperset(
                    members := tuple(map(type, value))
                ):
                    signature += members, tuple(value), float in members and 0 in value and repr(value)
                else:
                    return None
        except RuntimeError:  # a tensor without memory or strides
            return None
        again = REPLAYS.get(key := tuple(signature))
        if again is not None:
            return again(addresses)
        if key in REPLAYS:
            return None
        if is_operator and _SEEN.get(slot := hash(key) % MAX_SIGNATURES) != key:
            _SEEN[slot] = key
            return None
        WATCHER.recording = recording = Recording([value for value in values if type(value) in kinds])
        try:
            result = function(*args, **kwargs)
        finally:
            WATCHER.recording = None
        if len(REPLAYS) >= MAX_SIGNATURES:
            REPLAYS.clear()
        REPLAYS[key] = recording.replay(result, is_operator)
        return result

    return call
