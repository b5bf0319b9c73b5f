"""A little of the soak, which runs in full only on a GPU and by hand."""

import pytest

from samebits import cuda
from tests.devices import GPU
from tests.random_calls import CALLS
from tests.soak import run_episode


@pytest.mark.usefixtures("few_programs")
@pytest.mark.parametrize("episode", range(len(CALLS)), ids=[make.__name__ for make in CALLS])
def test_an_episode(episode):
    calls, most = (20, 10**9) if GPU.is_real else (1, 6)
    assert run_episode(episode, calls, most) == (CALLS[episode].__name__, [])


def test_it_finds_a_difference(monkeypatch):
    right = cuda.multibox_prior
    monkeypatch.setattr(cuda, "multibox_prior", lambda *arguments: right(*arguments) * (1 + 2**-23))
    episode = [make.__name__ for make in CALLS].index("multibox_prior")
    assert run_episode(episode, 2, 6) == ("multibox_prior", [0, 1])
