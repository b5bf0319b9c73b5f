"""A recording that starts before Dynamo's guards are checked. Here the CPU does so too."""

import contextlib
from unittest import mock

import pytest
import torch
from torch import nn

import samebits
from samebits.torch.compiled import running
from tests.compiled.calls import Calling, assert_as_in_mode, counting_replays, shuffled, values


@contextlib.contextmanager
def early_starts():
    """A list with an entry for each."""
    found, start = [], running.Loaded.start_if_recorded

    def noting(*arguments):
        found.extend(filter(None, [started := start(*arguments)]))
        return started

    with mock.patch.object(running.Loaded, "start_if_recorded", noting):
        yield found


@pytest.fixture(autouse=True)
def _on_both_devices(monkeypatch):
    monkeypatch.setattr(running, "RUNS_AHEAD_ON", ("cpu", "cuda"))


def test_the_guards_have_the_last_word(real_device):
    def chosen(module, first, second):
        return module.layer(second if module.swaps else first) + module.offset

    x, y, offset = (values(2, 4, seed=seed, device=real_device) for seed in range(3))
    model = shuffled(Calling(chosen, layer=nn.Linear(4, 4), swaps=False, offset=offset)).to(real_device)
    fast = samebits.torch.compile(model)
    changes = [
        lambda: setattr(model, "swaps", True),
        lambda: setattr(model, "offset", -offset),
        lambda: model.offset.add_(1),
        lambda: model.layer.weight.data.add_(1),
        lambda: setattr(model.layer, "bias", nn.Parameter(x[0].clone())),
    ]
    for change in changes:
        for _ in range(3):
            fast(x, y)
        with early_starts() as starts, counting_replays() as replays:
            assert_as_in_mode(fast, model, y, x)
        assert len(starts) == replays.call_count == 1
        change()
        assert_as_in_mode(fast, model, x, y)


@pytest.mark.full
@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda _, x, places: x.gather(1, x.topk(2).indices.flip(1)) * places.float(), 2),
        (lambda _, x, places: x.gather(1, places), 0),
        (lambda _, x, places: x[(x[:, 0] > 0).long() + places[:, 0]], 0),
        (lambda _, x, places: nn.functional.embedding(places, x), 0),
        (lambda _, x, places: x.add_(places[:, :1]), 0),
    ],
)
def test_only_if_it_writes_nothing_and_no_index_can_be_wrong(real_device, function, count):
    fast, x = samebits.torch.compile(Calling(function)), values(2, 4, device=real_device)
    with early_starts() as starts:
        for _ in range(5):
            fast(x, x.new_zeros(2, 2, dtype=torch.int64))
    assert len(starts) == count
