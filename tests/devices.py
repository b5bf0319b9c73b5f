"""Runs the public functions on either back end, with NumPy arrays in and out."""

import contextlib
import functools
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

import samebits
from samebits.runtime.entry import EAGER, PUBLIC
from samebits.runtime.replay import REPLAYS


class InterpretedTensor(torch.Tensor):
    """A CPU tensor that samebits takes for a CUDA one, and so hands to the Triton kernels."""

    is_cuda = True
    __torch_function__ = torch._C._disabled_torch_function_impl


class Device:
    def __init__(self, kind):
        self.kind = kind
        self.is_real = kind != "interpreter"

    def put(self, value):
        if self.kind == "cpu":
            return value
        pytest.importorskip("triton")
        tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
        return tensor.cuda() if self.is_real else tensor.as_subclass(InterpretedTensor)

    def move(self, value):
        """Arrays, also in a list, go to the device. Anything else stays as it is."""
        if isinstance(value, list):
            return [self.move(item) for item in value]
        return self.put(value) if isinstance(value, (np.ndarray, torch.Tensor)) else value

    def quiet(self):
        """The interpreter computes with NumPy, whose warnings are not ours."""
        return np.errstate(all="raise" if self.is_real else "ignore")

    def call(self, operator, *arguments, **options):
        function = operator if callable(operator) else (EAGER | PUBLIC)[operator]
        moved = {name: self.move(value) for name, value in options.items()}
        with self.quiet():
            result = function(*map(self.move, arguments), **moved)
        return as_numpy(result)

    def in_autograd(self):
        """Autograd hands plain tensors to a backward pass, which must reach the interpreter too."""
        return contextlib.nullcontext() if self.is_real else mock.patch.object(torch.Tensor, "is_cuda", True)

    def gradients(self, result, inputs, grad):
        with self.in_autograd():
            return torch.autograd.grad(result, inputs, grad)

    def nms(self, *arguments, **options):
        return self.call("nms", *arguments, **options)

    def batched_nms(self, *arguments, **options):
        return self.call("batched_nms", *arguments, **options)

    def box_iou(self, *arguments, **options):
        return self.call("box_iou", *arguments, **options)

    def roi_align(self, *arguments, **options):
        return self.call("roi_align", *arguments, **options)

    def roi_align_backward(self, *arguments, **options):
        return self.call("roi_align_backward", *arguments, **options)

    def reduce(self, *arguments, **options):
        return self.call("reduce", *arguments, **options)


def as_numpy(value):
    """bfloat16, which NumPy lacks, as its bits."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(as_numpy, value))
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach().cpu()
    return (value.view(torch.int16) if value.dtype == torch.bfloat16 else value).numpy()


def family_module(name):
    """Such as "nms.cuda.ranking". Without Triton, one for a GPU skips the test."""
    if ".cuda." in name:
        pytest.importorskip("triton")
    return importlib.import_module(f"samebits.ops.{name}")


def forget_plans():
    """The back ends' bounded caches hold plans, which were made with the tuning constants of their time."""
    REPLAYS.clear()
    for name, module in list(sys.modules.items()):
        if re.fullmatch(r"samebits\.ops\.\w+\.((cpu|cuda)\.\w+|attention)", name):
            for member in vars(module).values():
                if isinstance(member, functools._lru_cache_wrapper) and member.cache_info().maxsize:
                    member.cache_clear()


def to_nhwc(array):
    return np.ascontiguousarray(array.transpose(0, 2, 3, 1))


CPU = Device("cpu")
GPU = Device("cuda" if torch.cuda.is_available() else "interpreter")

needs_gpu = pytest.mark.skipif(not GPU.is_real, reason="needs a GPU")


def assert_same_bytes(actual, expected):
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_bytes(*pair)
        return
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert actual.tobytes() == expected.tobytes()


def environment(**variables):
    """That of a new process, which sees this checkout, and no Triton interpreter."""
    paths = os.pathsep.join(map(str, [Path(samebits.__file__).parents[1], Path(__file__).parents[1]]))
    inherited = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    return {**inherited, "PYTHONPATH": paths, **{name: str(value) for name, value in variables.items()}}


def run_python(*arguments, **variables):
    """What a new process prints."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def leaf(device, values, dtype=None):
    return device.put(torch.tensor(values, dtype=dtype)).requires_grad_()
