"""Validates the arguments of `check_model`, and lays out what to run."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from samebits.check.devices import fit_for_ours, gpus, sorted_out
from samebits.check.model_findings import ModelDifference, between, differing_arrays
from samebits.check.model_report import ModelReport
from samebits.check.report import Report
from samebits.check.variants import Outputs
from samebits.core.options import flag, listed, whole_number
from samebits.thread_limit import MAX_THREADS
from samebits.torch.mode.kernels import THREAD
from samebits.torch.model_check.batches import shares
from samebits.torch.model_check.runs import NotRunError, Runner, Tree, Way, flat
from samebits.torch.model_check.tracing import first_difference

MAX_BATCH_SIZE = 4096


def check_model(
    model: Callable[..., Any],
    inputs: Any,
    *,
    reproducible: bool = False,
    devices: Sequence[Any] | None = None,
    batch_sizes: Sequence[int] | None = None,
    threads: Sequence[int] = (1, 4),
    repeats: int = 2,
) -> Report:
    """Say why a model's results change: under what change, at which operation first, and in which detections.

    It runs copies of the model without gradients, and compares bytes. The report's `causes` are among
    "device", "batch-size", "threads", "nondeterministic" and "error". Its `save` writes the JSON and an HTML
    page. [Whole models](models.md#why-do-my-detections-change) says how results are read.

    Args:
        model: a module, which is left as it is, in training mode too. A plain function gets its input on each
            device.
        inputs: one argument, such as a batch or a list of images; a tuple of arguments; or a dict of keyword
            arguments. The first with a length is the batch, and any other of that length goes with it.
        reproducible: whether to run inside `reproducible()`, as it does anyway if called there.
        devices: such as ["cpu", "cuda"]. The first is the baseline, and an absent one is reported as not
            checked. By default the CPU, and a GPU if there is one.
        batch_sizes: to try on each device, up to 4,096. Images are repeated to fill a larger batch. By
            default 1, or 2 if there is only one image.
        threads: numbers of threads to try on the CPU.
        repeats: how often the model runs unchanged on each device.

    >>> import samebits, torch
    >>> class Centred(torch.nn.Module):
    ...     def forward(self, x):
    ...         return x - x.mean(0)
    >>> samebits.torch.check_model(Centred(), torch.eye(3), reproducible=True).causes
    {'batch-size'}
    """
    if not callable(model) or isinstance(model, type):
        raise TypeError(f"model must be a module or a function, got {model!r:.80}")
    in_the_mode = flag("reproducible", reproducible) or THREAD.is_reproducible
    runner = Runner(model, inputs, in_the_mode)
    usual_sizes = [1 if runner.count > 1 else 2] if runner.count else []
    sizes = usual_sizes if batch_sizes is None else _counts("batch_sizes", batch_sizes, MAX_BATCH_SIZE)
    if sizes and not runner.count:
        raise ValueError("batch_sizes needs an input that is a tensor with a dimension, or a list of tensors")
    threads = _counts("threads", threads, MAX_THREADS)
    if whole_number("repeats", repeats) == 0:
        raise ValueError("repeats must be 1 or more, got 0")
    present, absent = sorted_out(["cpu", *gpus()[:1]] if devices is None else listed("devices", devices))
    usable, unfit = fit_for_ours(present) if in_the_mode else (present, [])

    check = _Check(runner, absent + unfit)
    for device in usable:
        check.on(device, repeats, [size for size in sizes if size != runner.count], threads)
    notes = []
    if check.differences and isinstance(model, torch.nn.Module) and model.training:
        notes.append("The model is in training mode. For inference, call model.eval() first.")
    if devices is None and len(present) == 1:
        notes.append("There is no GPU here, so no two devices were compared.")
    return ModelReport(in_the_mode, check.checked, check.differences, check.not_checked, notes)


def _counts(name: str, values: Any, most: int) -> list[int]:
    counts = [
        whole_number(name, each)
        for each in (values if isinstance(values, (list, tuple, range)) else [values])
    ]
    for count in counts:
        if not 1 <= count <= most:
            raise ValueError(f"{name} must be from 1 to {most:,}, got {count:,}")
    return list(dict.fromkeys(counts))


class _Check:
    def __init__(self, runner: Runner, not_checked: list[str]) -> None:
        self._runner, self.not_checked = runner, not_checked
        self._baseline: tuple[Way, Outputs] | None = None
        self.checked: list[str] = []
        self.differences: list[ModelDifference] = []

    def on(self, device: str, repeats: int, sizes: list[int], threads: list[int]) -> None:
        """Each change is held against this device's first run, and that against the first device's."""
        way = Way(device)
        if (tree := self._result(way)) is None:
            return
        self.checked.append(device)
        own = way, flat(tree)
        if self._baseline is None:
            self._baseline = own
        else:
            self._compare("device", device, self._baseline, own)
        for number in range(2, repeats + 1):
            if (later := self._result(way)) is None:
                return
            self.checked.append(title := f"{device}, run {number}")
            if self._compare("nondeterministic", title, own, (way, flat(later))):
                if sizes or (threads and device == "cpu"):
                    self.not_checked.append(f"batch sizes and threads on {device}: it differs from itself")
                return
        for size in sizes:
            self._at_batch_size(way, tree, size)
        for count in threads if device == "cpu" else ():
            if (found := self._result(other := Way(device, threads=count))) is not None:
                self.checked.append(str(other))
                self._compare("threads", str(other), own, (other, flat(found)))

    def _at_batch_size(self, way: Way, whole: Tree, size: int) -> None:
        count, unsplit = self._runner.count, set[str]()
        expected: Outputs = {}
        found: Outputs = {}
        traced = None
        for batch in _batches(way, count, size):
            assert batch.images is not None
            if (tree := self._result(batch)) is None:
                return
            for place, image in enumerate(batch.images[: count - batch.images[0]]):
                pair = shares(whole, tree, (count, size), (image, place), unsplit)
                one, other = (flat(each, f"image {image}'s result") for each in pair)
                expected, found = expected | one, found | other
                if traced is None and differing_arrays(one, other):
                    traced = batch
        self.checked.append(title := f"{way} at batch size {size}")
        self.not_checked += [f"{name} on {title}: it cannot be split by image" for name in sorted(unsplit)]
        if traced is not None and traced.images is not None:
            # The whole batch is turned, so that the smaller is its beginning.
            turned = way._replace(images=tuple((traced.images[0] + place) % count for place in range(count)))
            self._add(
                "batch-size",
                title,
                f"{way} at batch size {count}",
                expected,
                found,
                *((traced, turned) if size < count else (turned, traced)),
            )

    def _compare(
        self, cause: str, title: str, first: tuple[Way, Outputs], second: tuple[Way, Outputs]
    ) -> bool:
        return self._add(cause, title, str(first[0]), first[1], second[1], first[0], second[0])

    def _add(
        self, cause: str, title: str, baseline: str, expected: Outputs, found: Outputs, *ways: Way
    ) -> bool:
        if change := between(expected, found):
            try:
                culprit = first_difference(self._runner, *ways)
            except Exception as error:  # which must not lose what was found
                culprit = None
                self.not_checked.append(f"the operations of {title}: tracing raised {error!r}")
            self.differences.append(ModelDifference(cause, title, baseline, change, culprit))
        return bool(change)

    def _result(self, way: Way) -> Tree | None:
        try:
            return self._runner.result(way)
        except NotRunError as reason:
            self.not_checked.append(f"{way}: {reason}")
        except Exception as error:
            self.differences.append(
                ModelDifference("error", str(way), error=f"{type(error).__name__}: {error}")
            )
        return None


def _batches(way: Way, count: int, size: int) -> Iterator[Way]:
    """All of one size: the last is filled with the first images."""
    for start in range(0, count, size):
        yield way._replace(images=tuple((start + place) % count for place in range(size)))
