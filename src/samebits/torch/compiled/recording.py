"""What the recordings of both devices share. One runs in a workspace, so values are copied in and out."""

import abc
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from samebits.torch.compiled import steps
from samebits.torch.compiled.program import Program, Values


class Results:
    """They lie in the workspace."""

    def __init__(self, values: Sequence[Any]) -> None:
        counts = Counter(map(storage_address, filter(torch.is_tensor, values)))
        self._values = values
        self._are_shared = [torch.is_tensor(each) and counts[storage_address(each)] > 1 for each in values]

    def copies(self) -> list[Any]:
        storages: dict[int, Any] = {}
        copies = []
        for result, is_shared in zip(self._values, self._are_shared, strict=True):
            if is_shared:  # views of one another stay so
                address = storage_address(result)
                if address not in storages:
                    storages[address] = result.untyped_storage().clone()
                copies.append(viewing(storages[address], result))
            else:
                copies.append(steps.copy_of(result) if isinstance(result, Tensor) else result)
        return copies


class Replay:
    def __init__(self, inputs: Sequence[Tensor], run: Callable[[], None], results: Sequence[Any]) -> None:
        self._inputs, self._run, self._results, self.is_valid = inputs, run, Results(results), True

    def __call__(self, inputs: Sequence[Tensor]) -> list[Any]:
        for target, source in zip(self._inputs, inputs, strict=True):
            steps.copy_into(target, source)
        self._run()
        return self._results.copies()

    def drop(self) -> None:
        self._inputs, self._run, self._results, self.is_valid = (), lambda: None, Results(()), False


class Recorder(abc.ABC):
    """Its recordings share their memory, which is thus that of the largest."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.replays: weakref.WeakSet[Replay] = weakref.WeakSet()

    def run_steps(self, program: Program, constants: Values, inputs: Sequence[Tensor]) -> Sequence[Any]:
        """For a size that has no recording."""
        return program.run_steps(constants, inputs)

    @abc.abstractmethod
    def record(
        self, program: Program, constants: Values, inputs: Sequence[Tensor]
    ) -> tuple[Sequence[Any], Replay | None]:
        """This call's results, and a replay unless the program cannot have one."""

    def wait(self) -> None:  # noqa: B027, since a CPU has nothing to wait for
        """Until the last replay has ended."""

    def forget(self) -> None:
        self.wait()
        for replay in list(self.replays):
            replay.drop()
        self.replays.clear()


def storage_address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def borrowed_storage(address: int, size: int, device: torch.device) -> torch.UntypedStorage:
    return torch._C._construct_storage_from_data_pointer(address, device, size)  # type: ignore[return-value]


def viewing(storage: torch.UntypedStorage, like: Tensor) -> Tensor:
    """With the type, the offset, the shape and the strides of `like`."""
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())
