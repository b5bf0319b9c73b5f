"""A little of the soak, which runs in full only on a GPU and by hand."""

import itertools

import numpy as np
import pytest

from samebits.check.fingerprints import digest
from samebits.core.chance import Chance
from tests.devices import GPU, as_numpy, family_module
from tests.records.soak import SOAKED, run_episode

NAMES = [record.name for record in SOAKED]


@pytest.mark.full_if_interpreted
@pytest.mark.usefixtures("few_programs")
@pytest.mark.parametrize("episode", range(len(NAMES)), ids=NAMES)
def test_an_episode(episode):
    calls, max_size = (20, 10**9) if GPU.is_real else (1, 6)
    assert run_episode(episode, calls, max_size) == (NAMES[episode], [])


def test_it_finds_a_difference(monkeypatch):
    backend = family_module("multibox.cuda.backend")
    right = backend.multibox_prior
    monkeypatch.setattr(backend, "multibox_prior", lambda *arguments: right(*arguments) * (1 + 2**-23))
    assert run_episode(NAMES.index("multibox_prior"), 2, 6) == ("multibox_prior", [0, 1])


def test_it_finds_a_difference_in_a_gradient(monkeypatch):
    backend = family_module("box_iou.cuda.backend")
    right = backend.box_iou_backward
    monkeypatch.setattr(backend, "box_iou_backward", lambda *arguments: right(*arguments) + 1)
    assert run_episode(NAMES.index("box_iou"), 1, 6) == ("box_iou", [0])


@pytest.mark.full
@pytest.mark.parametrize("record", [each for each in SOAKED if each.suppression], ids=lambda each: each.name)
def test_the_cpus_two_ways_to_suppress_agree_on_its_calls(tune, record):
    """The index has the small and hostile inputs here that only large ones would bring to it."""
    for episode, call in itertools.product(range(100, 112), range(60)):
        with np.errstate(all="ignore"):
            inputs, options, _ = record.samples.random(Chance(episode, call, 3000))
        digests = set()
        for budget in ((0, 0), (10**9, 0)):
            tune("nms.cpu.engine", BUDGET=budget)
            digests.add(digest(as_numpy(record.function(*inputs, **options))))
        assert len(digests) == 1, (episode, call)
