"""Repeating a layer's steps, with stand-ins for the GPU's. The soak repeats real calls."""

import collections
import ctypes
import functools

import numpy as np
import pytest
import torch

from samebits.runtime import replay
from samebits.runtime.entry import LAYERS, PUBLIC
from tests.calls import CALLS, converted
from tests.devices import GPU, as_numpy, assert_same_bytes, needs_gpu


def add_at(a, b, total):
    ctypes.c_float.from_address(total).value = sum(ctypes.c_float.from_address(each).value for each in (a, b))


def launch(*tensors):
    add_at(*(each.data_ptr() for each in tensors))
    replay.WATCHER.recording.launched(tensors, add_at)
    return tensors[-1]


def new():
    replay.WATCHER.recording.allocated(tensor := torch.empty(1), functools.partial(torch.empty, 1))
    return tensor


class Layer:
    """a + 2b, by way of scratch memory."""

    def __init__(self, before=lambda a: a, after=lambda result: result, is_operator=False):
        self.runs, self.device = 0, 0

        def function(a, b, option=None):
            self.runs += 1
            return after(launch(launch(before(a), b, new()), b, new()))

        call = replay.replaying(function, lambda: self.device, is_operator)
        self.call = lambda *args, **kwargs: call(args, kwargs)


def one(value):
    return torch.tensor([float(value)])


def test_later_calls_take_only_the_steps():
    layer = Layer()
    results = [layer.call(one(a), b=one(b), option=[1, 2]) for a, b in ((1, 2), (3, 4), (5, 6))]
    assert ([each.item() for each in results], layer.runs) == ([5, 11, 17], 1)


def test_whatever_a_plan_could_depend_on_is_in_the_signature():
    layer, wide = Layer(), torch.ones(8)
    for option in 1, 1.0, True, 2, (1,), (1.0,), "1", None, 0.0, -0.0, (0.0,), (-0.0,):
        layer.call(one(1), one(1), option)
    for a in wide[:1][None], wide[:1:2], wide[1:2], wide[:1].int():
        layer.call(a, one(1), None)
    layer.device = 1
    layer.call(one(1), one(1), None)
    assert layer.runs == 17


@pytest.mark.parametrize("way", [{"before": torch.clone}, {"before": torch.t}, {"after": torch.neg}])
def test_a_call_that_does_anything_else_is_left_alone(way):
    layer = Layer(**way)
    assert abs(layer.call(one(1), one(2))) == 5
    assert layer.call(one(1), one(2)) is None


def test_so_is_one_that_may_have_read_a_tensor_on_the_host():
    layer = Layer(is_operator=True)
    assert [layer.call(one(1), one(2), one(9)) for _ in range(3)] == [None, 5, None]
    assert ([layer.call(one(1), one(2)) for _ in range(3)], layer.runs) == ([None, 5, 5], 2)


def test_so_is_one_that_was_first_seen_with_one_tensor_twice():
    layer, both = Layer(), one(1)
    assert layer.call(both, both) == 3
    assert layer.call(one(1), one(2)) is None


@pytest.mark.parametrize(
    "make",
    [
        lambda: one(1).requires_grad_(),
        lambda: one(1)._neg_view(),
        lambda: one(1).to_sparse(),
        lambda: torch._efficientzerotensor(1),
        lambda: one(1).numpy(),
        lambda: [one(1)],
    ],
)
def test_and_so_are_unusual_arguments(make):
    layer = Layer()
    assert (layer.call(one(1), one(2)), layer.call(make(), one(2))) == (5, None)


def test_a_named_tuple_stays_one():
    pair = collections.namedtuple("Pair", "first second")
    layer = Layer(after=lambda result: pair(result, launch(result, result, new())))
    assert ([layer.call(one(a), one(2)).second for a in (1, 2)], layer.runs) == ([10, 12], 1)


def test_the_number_of_signatures_is_bounded(monkeypatch):
    monkeypatch.setattr(replay, "MAX_SIGNATURES", 5)
    layer = Layer()
    for option in range(20):
        layer.call(one(1), one(1), option)
    assert 0 < len(replay.REPLAYS) <= 5


@needs_gpu
@pytest.mark.parametrize("name", CALLS)
def test_each_call_is_repeated_on_other_values(name):
    operator, *call = CALLS[name]
    replay.REPLAYS.clear()
    for change in (np.copy, np.copy, lambda x: x[::-1].copy()):
        inputs, options = converted(change, call)
        on_gpu = converted(GPU.put, (inputs, options))
        assert_same_bytes(
            as_numpy(PUBLIC[operator](*on_gpu[0], **on_gpu[1])), PUBLIC[operator](*inputs, **options)
        )
    assert operator not in LAYERS or [again is not None for again in replay.REPLAYS.values()] == [True]


@needs_gpu
def test_regions_are_validated_each_time():
    maps, boxes = torch.ones(1, 2, 4, 4, device="cuda"), torch.ones(3, 4, device="cuda")
    for _ in range(3):
        assert PUBLIC["roi_align"](maps, boxes, 2, validate=True).isfinite().all()
    with pytest.raises(ValueError, match="row 0"):
        PUBLIC["roi_align"](maps, boxes / 0, 2, validate=True)
