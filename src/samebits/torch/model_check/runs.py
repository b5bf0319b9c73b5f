"""Runs a copy of a model on a device, with some of its images and a number of threads."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from samebits import thread_limit
from samebits.check.arrays import Held, hold, leaves, mapped
from samebits.check.trial import counted
from samebits.torch.mode.context import reproducible, watching
from samebits.torch.mode.kernels import Watcher

Tree = dict[str, "Tree"] | list["Tree"] | Held
"""A result on the host. A key is the text that leads to its value, such as "['boxes']" or ".logits"."""


class NotRunError(Exception):
    """The model did not run in the way that was asked for."""


class Way(NamedTuple):
    device: str
    images: tuple[int, ...] | None = None  # None leaves the batch as it is
    threads: int | None = None

    def __str__(self) -> str:
        if self.images is not None:
            return f"{self.device} at batch size {len(self.images)}"
        return (
            self.device if self.threads is None else f"{self.device} with {counted(self.threads, 'thread')}"
        )


class Runner:
    def __init__(self, model: Callable[..., Any], inputs: Any, is_reproducible: bool) -> None:
        self._model, self._copies = model, dict[str, Callable[..., Any]]()
        self._mode = reproducible if is_reproducible else contextlib.nullcontext
        self._kwargs: dict[str, Any] = dict(inputs) if isinstance(inputs, Mapping) else {}
        self._args: tuple[Any, ...] = (
            inputs if isinstance(inputs, tuple) else () if self._kwargs else (inputs,)
        )
        values = [*self._args, *self._kwargs.values()]
        if not any(isinstance(each, Tensor) or hasattr(each, "to") for each in leaves("", values).values()):
            raise TypeError(f"inputs must hold a tensor, got {type(inputs).__name__}")
        self.count = next(filter(None, map(_length, values)), 0)
        """Of the images, or 0 if no argument is a batch."""

    def result(self, way: Way, watcher: Watcher | None = None) -> Tree:
        for _ in range(2):  # Ultralytics sets the number of threads, but only on its first call
            with _using(way.threads) as threads:
                result, used_gpu = self.call(way, watcher)
                kept_threads = torch.get_num_threads() == threads
            if kept_threads or watcher is not None:
                break
        if way.threads is not None and not kept_threads:
            raise NotRunError("the model sets the number of threads itself")
        devices: set[str] = set()
        if not flat(tree := _on_host(result, devices, set()) or {}):
            raise TypeError(f"the model returned nothing to compare, but {type(result).__name__}")
        if (used_gpu or "cuda" in devices) == (way.device == "cpu"):
            raise NotRunError("the model moves its work to another device itself")
        return tree

    def call(self, way: Way, watcher: Watcher | None) -> tuple[Any, bool]:
        """Also, whether it used a GPU."""
        model = self._model
        if isinstance(model, torch.nn.Module):
            if way.device not in self._copies:
                self._copies[way.device] = _copy_of(model).to(way.device)
            model = self._copies[way.device]
        args = [self._handed(each, way) for each in self._args]
        kwargs = {name: self._handed(each, way) for name, each in self._kwargs.items()}
        allocations = _gpu_allocations()
        with torch.no_grad(), self._mode(), contextlib.ExitStack() as stack:
            if watcher is not None:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
                stack.enter_context(watching(watcher))
            return model(*args, **kwargs), _gpu_allocations() != allocations

    def _handed(self, value: Any, way: Way) -> Any:
        """A copy, since a model may write to its input."""
        if way.images is not None and _length(value) == self.count:
            chosen = [value[image] for image in way.images]
            value = _stacked_like(value, chosen) if isinstance(value, Tensor) else type(value)(chosen)

        def moved(_: str, leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return leaf.detach().to(way.device, copy=True)
            return copy.deepcopy(leaf).to(way.device) if hasattr(leaf, "to") else leaf

        return mapped(moved, "", value)


def _copy_of(model: torch.nn.Module) -> torch.nn.Module:
    """It shares the attributes that cannot be copied, such as one with a lock in it."""
    modules, shared = {id(each): each for each in model.modules()}, {}
    for module in modules.values():
        for name, value in vars(module).items():
            try:
                if name not in ("_parameters", "_buffers"):
                    copy.deepcopy(value, dict(modules))
            except Exception:
                shared[id(value)] = value
    return copy.deepcopy(model, shared)


def _length(value: Any) -> int:
    """Of a tensor, or of a list with a tensor, a size or the like for each image."""
    if isinstance(value, Tensor):
        return len(value) if value.ndim else 0
    is_batch = type(value) in (list, tuple) and all(
        isinstance(each, (Tensor, list, tuple, dict)) for each in value
    )
    return len(value) if is_batch else 0


def _stacked_like(batch: Tensor, images: list[Tensor]) -> Tensor:
    is_last = (
        batch.ndim == 4
        and not batch.is_contiguous()
        and batch.is_contiguous(memory_format=torch.channels_last)
    )
    return torch.stack(images).contiguous(
        memory_format=torch.channels_last if is_last else torch.contiguous_format
    )


def _gpu_allocations() -> int:
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return sum(torch.cuda.memory_stats(device).get("allocation.all.allocated", 0) for device in devices)


@contextlib.contextmanager
def _using(threads: int | None) -> Iterator[int]:
    """Afterwards the counts are as before, even if the model has set them."""
    before = torch.get_num_threads()
    with thread_limit.limited(threads):
        torch.set_num_threads(threads or before)
        try:
            yield threads or before
        finally:
            torch.set_num_threads(before)


def _on_host(value: Any, devices: set[str], around: set[int], in_object: bool = False) -> Tree | None:
    """Of an object's attributes only arrays count, since its numbers may be timings."""
    if isinstance(value, Tensor):
        devices.add(value.device.type)
        return hold("a result", value)
    if isinstance(value, np.ndarray):
        return hold("a result", value) if value.dtype.kind in "biuf" else None
    if isinstance(value, (bool, int, float, np.number)):
        return None if in_object else hold("a result", value)
    if id(value) in around or isinstance(value, (torch.nn.Module, type)):
        return None
    around = around | {id(value)}
    if isinstance(value, Mapping):
        parts = {f"[{key!r}]": part for key, part in value.items()}
    elif hasattr(value, "_asdict"):
        parts = {f".{name}": part for name, part in value._asdict().items()}
    elif isinstance(value, (list, tuple)):
        return [_on_host(part, devices, around, in_object) or {} for part in value]
    elif dataclasses.is_dataclass(value):
        parts = {f".{field.name}": getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        parts, in_object = {f".{name}": part for name, part in getattr(value, "__dict__", {}).items()}, True
    trees = {key: _on_host(part, devices, around, in_object) for key, part in parts.items()}
    return {key: tree for key, tree in trees.items() if tree is not None} or None


def flat(tree: Tree, name: str = "result") -> dict[str, Held]:
    if isinstance(tree, Held):
        return {name: tree}
    parts = tree if isinstance(tree, dict) else {f"[{place}]": part for place, part in enumerate(tree)}
    return {path: held for key, part in parts.items() for path, held in flat(part, name + key).items()}
