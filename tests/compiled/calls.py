"""Calls a model both ways, and tells what was captured."""

import contextlib
import logging
from unittest import mock

import torch
from torch import nn

from samebits.torch import reproducible
from samebits.torch.compiled import recording
from tests.mode.results import as_bytes


class Calling(nn.Module):
    """Its `forward` is `function(self, *inputs)`."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def in_mode(model, *inputs):
    with torch.no_grad(), reproducible():
        return model(*inputs)


def assert_as_in_mode(fast, model, *inputs):
    assert as_bytes(fast(*inputs)) == as_bytes(in_mode(model, *inputs))


@contextlib.contextmanager
def log():
    """A list of the lines that are logged."""
    lines, logger, handler = [], logging.getLogger("samebits.compile"), logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield lines
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def counting_replays():
    return mock.patch.object(
        recording.Replay, "__call__", autospec=True, side_effect=recording.Replay.__call__
    )


def values(*shape, seed=0, device="cpu"):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).to(device)


def shuffled(model, seed=0):
    """With other weights, and statistics that are not the idle ones."""
    for place, (name, each) in enumerate(model.state_dict().items()):
        if each.is_floating_point():
            new = values(*each.shape, seed=1000 * seed + place) * 0.3
            each.copy_(new.abs() + 0.5 if name.endswith("var") else new)
    return model.eval()
