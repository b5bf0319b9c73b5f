"""On a GPU, sizes without a recording borrow the memory of those that have one."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch import nn
from torch.cuda import CUDAGraph

import samebits
from samebits.torch.compiled import cuda_pool, cuda_streams, steps
from samebits.torch.compiled.cuda_streams import Measuring
from tests.compiled.calls import Calling, assert_as_in_mode, counting_replays, in_mode, shuffled, values
from tests.devices import needs_gpu, run_python
from tests.mode.results import as_bytes

MB = 2**20


def widening():
    """Its activations are 16 times its image, and its result a third."""
    layers = nn.Conv2d(3, 48, 1), nn.ReLU(), nn.Conv2d(48, 48, 1), nn.ReLU(), nn.Conv2d(48, 1, 1)
    return shuffled(nn.Sequential(*layers)).cuda()


def image(height, width=None, seed=0):
    return values(1, 3, height, width or height + 1, seed=seed, device="cuda")


def recorded(model, *images):
    fast = samebits.torch.compile(model)
    for each in images:
        for _ in range(2):
            fast(each)
    return fast


def reserved_from_now():
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return torch.cuda.memory_reserved()


def test_the_peak_counts_what_lives_at_once_and_holds_none_of_it():
    def widen(x):
        wide = x.repeat(4)
        return (wide.view(4, -1)[1:].sum(0) + x).repeat(2)

    measuring, given = Measuring(torch.fx.symbolic_trace(widen)), [torch.ones(100)]
    tensors = [weakref.ref(given[0]), weakref.ref(measuring.run(given.pop()))]
    assert measuring.peak == 4 * (400 + 100)
    assert [each() for each in tensors] == [None, None]


@needs_gpu
def test_new_sizes_reserve_no_second_copy_and_spoil_no_recording():
    model, usual = widening(), image(1000)
    fast = recorded(model, image(8), usual)
    images = [image(999 - 7 * seed, 900 + 3 * seed, seed) for seed in range(6)]
    before = reserved_from_now()
    with counting_replays() as replays:
        held = [fast(each) for new in images for each in (new, usual)]
    assert torch.cuda.max_memory_reserved() - before < 100 * MB  # one activation has over 160
    assert replays.call_count == len(images)
    assert as_bytes(held) == as_bytes([in_mode(model, each) for new in images for each in (new, usual)])


@needs_gpu
def test_recording_one_size_keeps_the_others():
    model, images = widening(), [image(side) for side in (400, 200, 300)]
    fast = recorded(model, image(8), *images)
    with counting_replays() as replays:
        for each in images:
            assert_as_in_mode(fast, model, each)
    assert replays.call_count == len(images)


@needs_gpu
@pytest.mark.parametrize("grows", ["the image", "a number"])
def test_growing_sizes_hold_the_memory_of_the_last(grows):
    def enlarging(module, x, side):
        return module.network(x[..., :1, :1].expand(1, 3, side, side) + 1)

    def arguments(side):
        return (image(side),) if grows == "the image" else (small, side)

    model, small = widening(), image(4)
    model = model if grows == "the image" else Calling(enlarging, network=model)
    fast, before = samebits.torch.compile(model), reserved_from_now()
    for side in range(500, 1001, 20):
        for each in 10, 10, side:
            fast(*arguments(each))
    assert reserved_from_now() - before < 600 * MB  # two activations have 366


@needs_gpu
@pytest.mark.parametrize("release", [lambda held: held.clear(), lambda held: held[0].cpu()])
def test_deleting_or_moving_the_module_frees_it(release):
    model, usual = widening(), image(1000)
    before, held = reserved_from_now(), [recorded(model, usual)]
    assert reserved_from_now() - before > 300 * MB
    release(held)
    assert reserved_from_now() - before < 50 * MB


@needs_gpu
def test_what_a_step_keeps_is_not_overwritten(monkeypatch):
    def keeping(layout, like):
        kept.append(like.new_full((10**6,), 3))
        return new(layout, like)

    model, usual, kept, new = widening(), image(1000), [], steps._new
    fast = recorded(model, image(8), usual)
    with monkeypatch.context() as patch:
        patch.setattr(steps, "_new", keeping)
        fast(image(900, 950))
    for _ in range(3):
        assert_as_in_mode(fast, model, usual)
    assert torch.stack(kept).eq(3).all()


@needs_gpu
def test_a_size_that_does_not_fit_leaves_no_memory_behind():
    model = Calling(lambda _, x, count: (x.sigmoid().repeat(count, 1, 1, 1) + 1)[0].clone())
    fast, usual = samebits.torch.compile(model), image(1000)
    before = reserved_from_now()
    for count in 2, 20, 20:
        fast(usual, count)
    with pytest.raises(torch.OutOfMemoryError):
        fast(usual, 10**6)
    assert reserved_from_now() - before < 100 * MB
    for _ in range(3):
        assert_as_in_mode(fast, model, usual, 20)


@needs_gpu
def test_one_that_fits_only_outside_the_pool_runs_there(monkeypatch):
    def refuse(*_):
        raise torch.OutOfMemoryError

    model = widening()
    fast = recorded(model, image(8), image(20))
    monkeypatch.setattr(cuda_pool.Pool, "lend_to", refuse)
    assert_as_in_mode(fast, model, image(12))


@needs_gpu
def test_threads_mix_models_streams_and_sizes():
    models = [widening(), shuffled(widening(), 1)]
    compiled = [recorded(each, image(8), image(9)) for each in models]
    calls = [(at % 2, image(300 + (at if at % 3 else 0), seed=at)) for at in range(90)]

    def call(arguments):
        with torch.cuda.stream(torch.cuda.Stream()):
            return as_bytes(compiled[arguments[0]](arguments[1]))

    expected = [as_bytes(in_mode(models[which], each)) for which, each in calls]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, calls)) == expected


@needs_gpu
@pytest.mark.full
@pytest.mark.parametrize(
    ("setting", "replays"),
    [("expandable_segments:True", 3), ("max_split_size_mb:32", 3), ("backend:cudaMallocAsync", 0)],
)
def test_other_settings_of_the_allocator(setting, replays):
    script = """
from tests.compiled.test_gpu_memory import *
model = widening()
fast = recorded(model, image(8), image(600))
with counting_replays() as replays:
    for seed, side in enumerate([600, 500, 600, 500, 500]):
        assert_as_in_mode(fast, model, image(side, seed=seed))
print(replays.call_count)
"""
    assert run_python("-c", script, PYTORCH_CUDA_ALLOC_CONF=setting) == str(replays)


@needs_gpu
@pytest.mark.parametrize("first_steps", [1, 2, 3, 5])
def test_branches_that_run_across_the_end_of_the_first_graph(monkeypatch, first_steps):
    def branching(module, x):
        branches = [x] * 3
        for _ in range(8):
            branches = [layer(each) for layer, each in zip(module.layers, branches, strict=True)]
        return torch.cat(branches * 4)

    monkeypatch.setattr(cuda_streams, "FIRST_STEPS", first_steps)
    model = shuffled(Calling(branching, layers=nn.ModuleList(nn.Conv2d(3, 3, 1) for _ in range(3)))).cuda()
    fast = recorded(model, image(500))
    with mock.patch.object(CUDAGraph, "replay", autospec=True, side_effect=CUDAGraph.replay) as replay:
        for seed in range(5):
            assert_as_in_mode(fast, model, image(500, seed=seed))
    assert replay.call_count == 10
