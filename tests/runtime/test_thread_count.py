"""Calls on PyTorch's tensors follow its number of threads, by whichever way they come."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import samebits
import samebits.torch
from samebits import nn
from samebits.runtime.cpu import team

IMAGE = torch.ones(1, 1, 2, 2)
DEFAULT, OF_PYTORCH = 2, 5


@pytest.fixture
def counts(monkeypatch):
    """How many threads each layer could have had."""
    seen = []
    monkeypatch.setattr("samebits.thread_limit._chosen", None)
    monkeypatch.setattr("samebits.thread_limit.default_count", lambda: DEFAULT)
    monkeypatch.setattr(team, "threads_for", lambda *_: seen.append(samebits.get_num_threads()) or 1)
    before = torch.get_num_threads()
    torch.set_num_threads(OF_PYTORCH)
    yield seen
    torch.set_num_threads(before)


def test_tensors_follow_pytorch_and_arrays_do_not(counts):
    nn.interpolate(IMAGE, 3)
    nn.interpolate(IMAGE.numpy(), 3)
    nn.interpolate(size=3, input=IMAGE)
    assert [*counts, samebits.get_num_threads()] == [OF_PYTORCH, DEFAULT, OF_PYTORCH, DEFAULT]


def test_gradients_and_ops_follow_it_too(counts):
    for interpolate in (nn.interpolate, torch.ops.samebits.interpolate):
        interpolate(
            IMAGE.clone().requires_grad_(), [3, 3], None, "nearest", None, None, False
        ).sum().backward()
    assert [*counts, samebits.get_num_threads()] == [OF_PYTORCH] * 4 + [DEFAULT]


def test_a_number_that_was_set_comes_first(counts):
    samebits.set_num_threads(3)
    nn.interpolate(IMAGE, 3)
    assert counts == [3]


def test_a_failed_call_leaves_no_trace(counts):
    with pytest.raises(ValueError, match="size"):
        nn.interpolate(IMAGE, -1)
    assert samebits.get_num_threads() == DEFAULT


def test_other_threads_keep_their_number(counts, monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        ask = functools.partial(pool.submit, samebits.get_num_threads)
        monkeypatch.setattr(team, "threads_for", lambda *_: counts.append(ask().result()) or 1)
        nn.interpolate(IMAGE, 3)
    assert counts == [DEFAULT]


@pytest.mark.full
def test_a_loaders_worker_uses_one_thread(counts):
    def count_of(batch):
        nn.interpolate(*batch, 3)
        return counts[-1]

    if "fork" not in torch.multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    options = {"num_workers": 1, "collate_fn": count_of, "multiprocessing_context": "fork", "timeout": 100}
    assert list(torch.utils.data.DataLoader([IMAGE], **options)) == [1]
