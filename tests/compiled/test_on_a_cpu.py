"""What only the CPU's graphs do: copies as jobs, results made in place, and PyTorch's threads held back."""

import ctypes
import functools
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch.nn import functional

import samebits
from samebits.torch.compiled import capture, cpu_recording
from samebits.torch.mode.threads import with_pytorch_alone
from tests.compiled.calls import Calling, assert_as_in_mode, counting_replays, in_mode, values
from tests.compiled.test_steps import hostile


def recorded(function, *shape):
    """Compiled, after its bytes have been checked in each way that it runs."""
    model = Calling(function)
    fast = samebits.torch.compile(model)
    with counting_replays() as replays:
        for seed in range(4):
            assert_as_in_mode(fast, model, hostile(*shape, seed=seed))
    assert replays.call_count == 2
    return fast


def test_stacks_and_exact_enlargements_are_jobs():
    def moving(_, x):
        turned = x.mT[:, 1:]
        stacked = [torch.stack([x, -x, x.flip(1)], axis) for axis in range(-1, 4)]
        larger = [functional.interpolate(each, scale_factor=by) for each in (x, turned) for by in (2, 4.0, 8)]
        others = [
            functional.interpolate(x, scale_factor=3),
            functional.interpolate(x, scale_factor=2, mode="bilinear"),
            torch.stack([x, x.double()]),
        ]
        return *stacked, *larger, *others

    fast, x = recorded(moving, 2, 19, 3, 5), values(2, 19, 3, 5)
    (program,) = fast._captures.of(fast._model, capture.call_module).loaded
    targets = [node.target for node in program.of_inputs.module.graph.nodes]
    assert (targets.count(torch.stack), targets.count(functional.interpolate)) == (1, 2)
    assert [each.is_contiguous() for each in fast(x)] == [
        each.is_contiguous() for each in in_mode(fast._model, x)
    ]


@pytest.mark.parametrize(
    ("function", "copies"),
    [
        (lambda _, x: functional.avg_pool2d(x, 3, 1, 1).softmax(1), 0),
        (lambda _, x: functional.interpolate(x, (40, 51), mode="bilinear"), 0),
        # Its resized planes have the result's size, and so take the result's place.
        (lambda _, x: functional.interpolate(x[None], (11, 40, 51), mode="trilinear"), 1),
    ],
)
def test_a_layer_writes_where_the_recording_wants_its_result(function, copies):
    fast = recorded(function, 1, 11, 40, 41)
    with mock.patch.object(ctypes, "memmove", wraps=ctypes.memmove) as memmove:
        fast(values(1, 11, 40, 41))
    assert memmove.call_count == copies


@pytest.mark.skipif(sys.platform != "linux", reason="other builds of PyTorch may not show OpenMP")
def test_only_this_threads_pytorch_is_held_back_and_only_meanwhile(request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    with samebits.torch.reproducible(), ThreadPoolExecutor(1) as pool:
        counters = (
            torch.get_num_threads,
            samebits.get_num_threads,
            lambda: pool.submit(torch.get_num_threads).result(),
        )
        assert list(map(with_pytorch_alone, counters)) == [1, 3, 3]
        with pytest.raises(ZeroDivisionError):
            with_pytorch_alone(divmod, 1, 0)
        assert torch.get_num_threads() == 3
        torch.set_num_threads(2)
        assert samebits.get_num_threads() == 2


def test_python_gets_a_turn_between_large_jobs():
    jobs = [(place, [torch.empty(2**21, device="meta"), None]) for place in range(9)]
    assert [[job for job, _ in run] for run in cpu_recording._in_short_runs(jobs)] == [
        [0, 1, 2, 3],
        [4, 5, 6, 7],
        [8],
    ]
