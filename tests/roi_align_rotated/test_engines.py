"""Each code path of rotated RoIAlign gives the same bytes, and the GPU's work stays on the GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

import samebits
from samebits.check.fingerprints import digest
from samebits.core.generator import Generator
from samebits.ops.roi_align.params import roi_align_params
from samebits.ops.roi_align_rotated import reference
from samebits.runtime.entry import EAGER
from tests.devices import CPU, GPU, as_numpy, assert_same_bytes, family_module, needs_gpu
from tests.roi_align_rotated.calls import BACKWARD, FORWARD, assert_agree, both_directions, inputs


@pytest.mark.parametrize("thread_count", [1, 5])
@pytest.mark.parametrize(("layout", "worth_staging"), [("NCHW", 0), ("NCHW", 10**9), ("NHWC", 0)])
@pytest.mark.parametrize(("dtype", "regions_at_once"), [("f4", 100), ("f8", 5)])
def test_cpu_paths(monkeypatch, tune, thread_count, layout, worth_staging, dtype, regions_at_once):
    monkeypatch.setattr("samebits.thread_limit._chosen", thread_count)
    tune(
        "roi_align.cpu.backend",
        PIXELS_PER_SAMPLE_WORTH_STAGING=worth_staging,
        SAMPLES_PER_THREAD=1,
        SLAB_BYTES=20_000,
        REGIONS_AT_ONCE=regions_at_once,
    )
    assert_agree(CPU, reference, inputs((3, 75, 11, 13), 12, (3, 4), dtype), 1, -1, layout=layout)


@pytest.mark.parametrize(
    ("bins", "ratio"), [((1, 2), 25), ((17, 4), 2), ((17, 8), 2), ((17, 16), 1), ((3, 91), 1), ((7, 7), 3)]
)
def test_cpu_batches_end_anywhere(bins, ratio):
    """In a bin, between two, and with the region. One region lies inside, one astride, and one outside."""
    maps, _, grad = inputs((1, 17, 9, 9), 3, bins)
    boxes = np.float32([[0, 4, 4, 5, 4, 20], [0, 1, 8, 9, 7, -70], [0, 40, 4, 5, 4, 20]])
    assert_agree(CPU, reference, (maps, boxes, grad), 1, ratio, layout="NHWC")


numbers = st.floats(-3, 12, width=32) | st.floats(-600, 600, width=32) | st.floats(width=32)


@settings(max_examples=100)
@given(st.tuples(*[numbers] * 5), st.sampled_from([-1, 1, 2, 7]), st.booleans())
def test_any_region(box, ratio, aligned):
    """The reference tries every sample, where the kernels skip those far from the map."""
    maps, _, grad = inputs((1, 1, 6, 9), 1, (3, 2))
    arrays = maps, np.float32([[0, *box]]), grad
    assert_agree(CPU, reference, arrays, 1, ratio, aligned)
    if GPU.is_real:
        assert_agree(GPU, CPU, arrays, 1, ratio, aligned)


@pytest.mark.parametrize("distance", [10, 1e3, 1e5, 1e7, 1e9])
def test_far_regions_that_reach_the_map_with_one_sample(fast_device, distance):
    """It is aimed at a corner of the map, where the kernels' cut is tightest and rounding decides."""
    draw, count = Generator(7), 400
    angles, sides = draw.uniform(-180, 180, count), distance * draw.uniform(0.5, 1, count, 2)
    corners = np.where(draw.integers(2, count, 2), [9.5, 6.5], -0.5)
    reach = sides @ [1, 1j] / 3 * np.exp(-1j * np.radians(angles))
    boxes = np.column_stack([np.zeros(count), corners - reach.view("f8").reshape(-1, 2), sides, angles])
    maps, _, grad = inputs((1, 1, 6, 9), count, (1, 1))
    pooled, _ = assert_agree(fast_device, reference, (maps, boxes, grad), 1, 3)
    assert 0 < np.count_nonzero(pooled) < count


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize(("layout", "channels"), [("NCHW", 36), ("NHWC", 132), ("NHWC", 2)])
def test_gpu_tiles_as_shipped(layout, channels):
    assert_agree(GPU, CPU, inputs((1, channels, 3, 6), 4, (3, 3)), 1, 2, layout=layout)


@pytest.mark.usefixtures("few_programs")
@pytest.mark.parametrize("worth_staging", [1e-9, 1e9])
def test_gpu_staging(tune, worth_staging):
    tune("roi_align_rotated.cuda.forward", SAMPLES_PER_PIXEL_WORTH_STAGING=worth_staging)
    tune("roi_align.cuda.forward", SLAB_BYTES=1, PACKED_TILE=(64, 8, 8, 4))
    maps, boxes, _ = inputs((2, 19, 6, 6), 5, (3, 3))
    assert_same_bytes(GPU.call(FORWARD, maps, boxes, 3, 1, 2), CPU.call(FORWARD, maps, boxes, 3, 1, 2))


PLAN, UPRIGHT_PLAN = "roi_align_rotated.cuda.contribution_plan", "roi_align.cuda.contribution_plan"
GRADIENT_PATHS = {
    "chunks": {PLAN: {"SCRATCH_BYTES": 4200}},
    "runs of regions": {PLAN: {"REGIONS_AT_ONCE": 2}},
    "windows of images": {UPRIGHT_PLAN: {"MAX_WINDOW_PIXELS": 30}},
    "windows of rows": {UPRIGHT_PLAN: {"MAX_WINDOW_PIXELS": 18}, PLAN: {"REGIONS_AT_ONCE": 2}},
    "long lists": {UPRIGHT_PLAN: {"LONG_LIST": 16}, PLAN: {"SCRATCH_BYTES": 3200}},
    "crowded cells": {PLAN: {"CROWD": 2}, "roi_align_rotated.cuda.contribution_lists": {"SEARCHED": 16}},
    "small blocks": {"roi_align_rotated.cuda.contribution_lists": {"SAMPLES": 32, "CELLS": 32}},
}


@pytest.mark.usefixtures("few_programs")
@pytest.mark.parametrize(
    ("ratio", "dtype", "layout"),
    [
        (2, "f4", "NCHW"),
        pytest.param(-1, "f2", "NHWC", marks=pytest.mark.full_if_interpreted),
        pytest.param(3, "f8", "NCHW", marks=pytest.mark.full_if_interpreted),
    ],
)
@pytest.mark.parametrize("path", GRADIENT_PATHS)
@pytest.mark.full_if_interpreted
def test_gpu_gradient_paths(tune, path, ratio, dtype, layout):
    for module, constants in GRADIENT_PATHS[path].items():
        tune(module, **constants)
    tune("roi_align.cuda.sums", LONG_TILE=(1, 32, 8, 1))
    shape, (_, _, grad) = (2, 3, 5, 6), inputs((2, 3, 5, 6), 3, (2, 3), dtype)
    boxes = np.float32(
        [[1, 2.6, 2.7, 8.6, 4.9, 24], [1, 5.5, 4.4, 0.9, 0.6, -50], [0, 1.8, 4.3, 2.9, 8.4, 99]]
    )
    if layout == "NHWC":
        shape, grad = (2, 5, 6, 3), grad.transpose(0, 2, 3, 1)
    found, expected = (
        each.call(BACKWARD, grad, boxes, shape, 1, ratio, layout=layout) for each in (GPU, CPU)
    )
    assert_same_bytes(found, expected)


@pytest.mark.parametrize("float64", [False, True])
@pytest.mark.parametrize(
    ("sizes", "samples", "ratio"),
    [
        ((2, 200, 304), 10**7, 2),
        ((40, 800, 1333), 10**6, 3),
        ((1, 5, 2**20), 10**6, 0),
        ((2**22, 1, 1), 99, 1),
    ],
)
def test_every_pass_fits_in_scratch_memory(sizes, samples, ratio, float64):
    params = roi_align_params(7, 1, ratio, True, "NCHW", float64)
    sampling = family_module("roi_align.cuda.regions").sampling_of(6, (6, 1), sizes, params.levels[0], params)
    passes = family_module(PLAN).passes(sampling, samples, float64)
    assert len(passes) > 1
    assert max(4 * part.sections.end for part in passes) < 59 * 10**6
    assert sum(part.chunk.samples for part in passes if part.window == passes[0].window) == samples


@needs_gpu
@pytest.mark.parametrize("ratio", [-1, 1])
def test_scratch_memory_does_not_grow_with_the_regions(ratio):
    count = 2_000_000
    boxes = GPU.put(np.column_stack([np.arange(count) % 1000, np.tile([1, 1, 1, 1, 30.0], (count, 1))]))
    grad = torch.ones(count, 1, 1, 1, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    result = EAGER[BACKWARD](grad, boxes, (1000, 1, 2, 2), 1.0, ratio)
    assert torch.cuda.max_memory_allocated() - before < 64e6 + grad.nbytes + 2 * result.nbytes
    assert (result == count / 4000).all()


def test_concurrent_callers(fast_device):
    arrays, start = inputs((2, 64, 30, 40), 200, (7, 7)), threading.Barrier(6)

    def call(_):
        start.wait()
        return digest(both_directions(fast_device, *arrays, 1, 2))

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(call, range(6))) == {digest(both_directions(CPU, *arrays, 1, 2))}


@needs_gpu
@pytest.mark.parametrize(
    ("ratio", "layout", "dtype"), [(2, "NCHW", "f4"), (2, "NHWC", "f2"), (-1, "NHWC", "f4")]
)
@pytest.mark.parametrize("kind", ["scattered", "padded", "clustered", "identical", "whole maps"])
def test_large_inputs(kind, ratio, layout, dtype):
    maps, boxes, grad = inputs((2, 256, 50, 76), 1500, (7, 7), dtype)
    if kind == "padded":
        boxes[100:] = 0
    elif kind == "clustered":
        boxes[:, 1:] = boxes[np.arange(1500) % 3, 1:] + boxes[:, 1:] / 50
    elif kind == "identical":
        boxes[:, 1:] = 30, 20, 15, 9, 33
    elif kind == "whole maps":
        boxes[:200, 1:5] = 38, 25, 76, 50
    assert_agree(GPU, CPU, (maps, boxes, grad), 1, ratio, False, layout=layout)


@needs_gpu
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("ratio", [2, -1])
def test_random_shapes(layout, ratio):
    for seed in range(40):
        draw = Generator(seed)
        *shape, count, down, across = (int(draw.integers(most)) + 1 for most in (3, 300, 70, 70, 60, 20, 20))
        maps, boxes, grad = inputs(shape, count, (down, across), seed=seed)
        arrays = draw.spoiled(maps, 300), draw.spoiled(boxes.astype("f4"), 50), draw.spoiled(grad, 3000)
        assert_agree(GPU, CPU, arrays, 1, ratio, seed % 2 == 0, layout=layout)


@needs_gpu
def test_a_fixed_ratio_replays_from_a_cuda_graph():
    """Capture fails if anything waits for the device or runs on another stream."""
    old, new = (inputs((2, 64, 40, 50), 300, (7, 7), seed=seed) for seed in (1, 2))
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def step(maps, boxes, grad):
        pooled = samebits.roi_align_rotated(maps.requires_grad_(), boxes, 7, 1, 2)
        return pooled.detach(), *torch.autograd.grad(pooled, maps, grad)

    with torch.cuda.stream(stream):
        tensors = list(map(GPU.put, old))
        step(*tensors)
    with torch.cuda.graph(graph, stream=stream):
        results = step(*tensors)
    for target, source in zip(tensors, new, strict=True):
        target.detach().copy_(torch.from_numpy(source))
    expected = both_directions(CPU, *new, 1, 2)
    for _ in range(20):
        graph.replay()
        assert_same_bytes(as_numpy(results), expected)
