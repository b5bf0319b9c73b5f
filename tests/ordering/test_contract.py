"""The order of `topk` and `sort`, at every depth of merging."""

import itertools

import numpy as np
import pytest

from samebits.core.generator import Generator
from samebits.ops.ordering import reference
from tests.devices import CPU, GPU, assert_same_bytes
from tests.layers.calls import ones, refuses


def test_nan_is_greatest_zeros_tie_and_ties_go_by_index(device):
    x = np.float32([0, -np.nan, -0.0, np.inf, np.nan, 0, -np.inf])
    assert device.call("sort", x, descending=True)[1].tolist() == [1, 4, 3, 0, 2, 5, 6]
    assert device.call("sort", x)[1].tolist() == [6, 0, 2, 5, 3, 1, 4]
    assert_same_bytes(device.call("topk", x, 5)[0], np.float32([np.nan, np.nan, np.inf, 0, -0.0]))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8", "u8"])
def test_integers_to_the_ends_of_their_range(device, dtype):
    x = np.array([np.iinfo(dtype).max, 1, np.iinfo(dtype).min, np.iinfo(dtype).max, 0], dtype)
    for descending in (False, True):
        assert_same_bytes(device.call("sort", x, 0, descending), reference.sort(x, 0, descending))


@pytest.mark.parametrize(
    ("length", "k"), [(4, 4), (5, 1), (70, 1), (16, 16), (17, 2), (65, 7), (66, 66), (260, 30)]
)
def test_each_number_of_merges(device, tune, length, k):
    if device.kind != "cpu":
        tune("ordering.cuda.backend", FIRST_RUN=4, BEST_RUN=8, FAN_IN=4)
    x = Generator(length).scores(2 * length).reshape(2, length)
    assert_same_bytes(device.call("topk", x, k), reference.topk(x, k))


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize(("dtype", "largest"), [("f4", True), ("f2", False)])
def test_long_lines_are_sieved_by_groups(tune, dtype, largest):
    """One line's best lie in its last group, which is short, and the other line is one tie."""
    tune("ordering.cuda.sieve", MIN_VALUES=0)
    x = np.stack([Generator(1).scores(197), np.full(197, np.nan)], 1).astype(dtype)
    x[-2:, 0] = np.inf if largest else -np.inf
    assert_same_bytes(GPU.call("topk", x, 3, 0, largest), reference.topk(x, 3, 0, largest))


@pytest.mark.parametrize("dtype", ["f4", "f8", "i8", "u8"])
@pytest.mark.parametrize("way", ["inserted", "listed", "in piles"])
def test_each_way_on_the_cpu(monkeypatch, tune, dtype, way):
    monkeypatch.setattr("samebits.thread_limit._chosen", 3)
    inserted, room = {"inserted": (999, 999), "listed": (0, 999), "in piles": (0, 0)}[way]
    tune("ordering.cpu.backend", MAX_INSERTED=inserted, MIN_ROOM=0, MAX_ROOM=room, VALUES_PER_THREAD=1)
    tune("ordering.cpu.piles", VALUES_PER_PILE=20)
    random = np.random.default_rng(4)
    any_bits = random.integers(256, size=300 * int(dtype[1]), dtype="u1").view(dtype)
    is_float = dtype[0] == "f"
    ends = (
        [np.nan, -np.nan, np.inf, -np.inf, -0.0] if is_float else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    )
    ties = random.choice(np.array([0, 1, *ends], dtype), 300)
    rising = np.sort(any_bits)
    x = np.stack(
        [any_bits, ties, rising, rising[::-1], np.sort(ties), np.sort(ties)[::-1], ties[:1].repeat(300)]
    )
    for k, largest in itertools.product((1, 2, 9, 150, 300), (False, True)):
        assert_same_bytes(CPU.call("topk", x, k, 1, largest), reference.topk(x, k, 1, largest))


def test_none_and_one(device):
    assert [each.shape for each in device.call("topk", ones(2, 3), 0)] == [(2, 0)] * 2
    assert [each.shape for each in device.call("sort", ones(2, 0))] == [(2, 0)] * 2
    assert_same_bytes(device.call("sort", ones()), (ones(), np.zeros((), "i8")))


def test_errors(device):
    refuses(device, ValueError, "k must be from 0 to 3", "topk", ones(3), 4)
    refuses(device, TypeError, "largest must be True or False", "topk", ones(3), 1, 0, "yes")
