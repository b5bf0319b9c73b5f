"""Large arrays of 16-bit floats are converted by kernels, with the bits that NumPy's steps give."""

import numpy as np
import pytest
import torch

from samebits.core import narrowing
from samebits.core.generator import Generator
from samebits.core.operands import receive
from samebits.runtime.cpu import conversion
from samebits.runtime.cpu.jit import plain, widened
from tests.devices import assert_same_bytes

EVERY_NUMBER = np.arange(2**16, dtype=np.uint16)
VIEWS = {
    "whole": (lambda x: x, True),
    "transposed": (lambda x: x.transpose(2, 0, 3, 1), True),
    "cropped": (lambda x: x[:, 1:, :, 3:], True),
    "reversed": (lambda x: x[::-1], True),
    "cropped on three axes": (lambda x: x[:, 1:, 1:, 3:], False),
    "spaced": (lambda x: x[..., ::2], False),
}


def one_nan(values):
    return np.where(np.isnan(values), np.float32("nan"), values)


@pytest.fixture(autouse=True)
def _small_tasks(monkeypatch):
    monkeypatch.setattr("samebits.thread_limit._chosen", 3)
    monkeypatch.setattr(conversion, "VALUES_PER_TASK", 1001)
    conversion._job.cache_clear()
    yield
    conversion._job.cache_clear()


@pytest.mark.parametrize("name", VIEWS)
def test_every_float16_is_widened_in_any_layout(name):
    view_of, is_taken = VIEWS[name]
    values = view_of(EVERY_NUMBER.view("f2").reshape(4, 8, 32, 64))
    with np.errstate(invalid="ignore"):
        expected = values.astype("f4")
    for found in widened(values, np.float32), plain(values, np.float32):
        assert_same_bytes(one_nan(found), one_nan(expected))
    assert plain(values, np.float32).flags.carray
    assert conversion.convert(values, expected) == (is_taken and conversion.short_floats.HAS_FLOAT16)


def test_every_bfloat16_is_widened():
    tensor = torch.from_numpy(EVERY_NUMBER.view("i2")).view(torch.bfloat16).reshape(256, 256).requires_grad_()
    for view in tensor, tensor.T, tensor[:, ::2], tensor.expand(2, -1, -1):
        found = receive("input", view).data
        assert_same_bytes(found, view.detach().float().numpy())
        assert [stride // 4 for stride in found.strides].count(0) == view.stride().count(0)


@pytest.mark.parametrize(("dtype", "shift"), [("float16", 13), ("bfloat16", 16)])
def test_narrowing_on_and_beside_every_midpoint(monkeypatch, dtype, shift):
    midpoints = np.arange(2 ** (33 - shift), dtype=np.uint32) << (shift - 1)
    bits = np.concatenate(
        [midpoints, midpoints + 1, midpoints - 1, Generator(1).integers(2**32, 999).astype("u4")]
    )
    values = one_nan(bits.view("f4"))
    found = narrowing.narrow(values, dtype)
    monkeypatch.setattr(narrowing, "MIN_VALUES_IN_LANES", 2**40)
    assert_same_bytes(found.view("u2"), narrowing.narrow(values, dtype).view("u2"))
