"""Each code path of RoIAlign gives the same bytes, and the GPU's work stays on the GPU."""

import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

import samebits
from samebits import reference
from samebits.core.generator import Generator
from samebits.ops.roi_align.params import roi_align_params
from tests.devices import CPU, GPU, as_numpy, assert_same_bytes, family_module, needs_gpu, to_nhwc


def inputs(shape, count, bins, dtype="f4", seed=1):
    draw = Generator(seed)
    maps, grad = draw.uniform(-1, 1, *shape), draw.uniform(-1, 1, count, shape[1], *bins)
    return maps.astype(dtype), draw.regions(count, shape[0], *shape[2:]), grad.astype(dtype)


def both_directions(library, maps, boxes, grad, ratio, aligned=True, layout="NCHW"):
    bins, options = grad.shape[2:], {"layout": layout} if layout == "NHWC" else {}
    if layout == "NHWC":
        maps, grad = to_nhwc(maps), to_nhwc(grad)
    results = (
        library.roi_align(maps, boxes, bins, 1, ratio, aligned, **options),
        library.roi_align_backward(grad, boxes, maps.shape, 1, ratio, aligned, **options),
    )
    return [result.transpose(0, 3, 1, 2) if layout == "NHWC" else result for result in results]


def assert_agree(library, baseline, arrays, ratio, aligned=True, layout="NCHW"):
    expected = both_directions(baseline, *arrays, ratio, aligned)
    for found, due in zip(both_directions(library, *arrays, ratio, aligned, layout), expected, strict=True):
        assert_same_bytes(found, due)


@pytest.mark.parametrize("thread_count", [1, 5])
@pytest.mark.parametrize(("layout", "worth_staging"), [("NCHW", 0), ("NCHW", 10**9), ("NHWC", 0)])
@pytest.mark.parametrize(("dtype", "regions_at_once"), [("f4", 100), ("f4", 5), ("f8", 5)])
def test_cpu_paths(monkeypatch, tune, thread_count, layout, worth_staging, dtype, regions_at_once):
    monkeypatch.setattr("samebits.thread_limit._chosen", thread_count)
    tune(
        "roi_align.cpu.backend",
        PIXELS_PER_SAMPLE_WORTH_STAGING=worth_staging,
        SAMPLES_PER_THREAD=1,
        SLAB_BYTES=20_000,
        REGIONS_AT_ONCE=regions_at_once,
    )
    assert_agree(CPU, reference, inputs((3, 75, 11, 13), 12, (3, 4), dtype), -1, layout=layout)


@pytest.mark.parametrize(("layout", "worth_staging"), [("NCHW", 0), ("NCHW", 10**9), ("NHWC", 0)])
def test_a_gradient_that_is_not_finite_in_each_kind_of_lanes(tune, layout, worth_staging):
    tune("roi_align.cpu.backend", PIXELS_PER_SAMPLE_WORTH_STAGING=worth_staging)
    for channel in (0, 33, 42):
        maps, boxes, grad = inputs((1, 43, 5, 6), 4, (3, 3))
        grad[:, channel, 1] = np.inf, -np.nan, -np.inf
        assert_agree(CPU, reference, (maps, boxes, grad), 2, layout=layout)


@pytest.mark.full
@pytest.mark.parametrize(("layout", "worth_staging"), [("NCHW", 0), ("NCHW", 10**9), ("NHWC", 0)])
@pytest.mark.parametrize("is_widened_first", [False, True])
def test_float16_maps_on_the_cpu(tune, layout, worth_staging, is_widened_first):
    tune("roi_align.cpu.backend", PIXELS_PER_SAMPLE_WORTH_STAGING=worth_staging)
    if is_widened_first:
        tune("roi_align.cpu.backend", HAS_FLOAT16=False)
    assert_agree(CPU, reference, inputs((2, 75, 11, 13), 12, (3, 4), "f2"), -1, layout=layout)


coordinates = st.floats(-3, 12, width=32) | st.floats(-6000, 6000, width=32) | st.floats(width=32)


@settings(max_examples=300)
@given(st.tuples(*[coordinates] * 4), st.sampled_from([-1, 1, 2, 7]), st.booleans())
def test_any_region(corners, ratio, aligned):
    """The reference tries every sample, where the kernels skip those far from the map."""
    maps, _, grad = inputs((1, 1, 6, 9), 1, (3, 2))
    arrays = maps, np.float32([[0, *corners]]), grad
    assert_agree(CPU, reference, arrays, ratio, aligned)
    if GPU.is_real:
        assert_agree(GPU, CPU, arrays, ratio, aligned)


@pytest.mark.parametrize(("layout", "channels"), [("NCHW", 36), ("NHWC", 132), ("NHWC", 2)])
def test_gpu_tiles_as_shipped(tune, layout, channels):
    tune("roi_align.cuda.few_regions", MAX_SAMPLES=0)
    assert_agree(GPU, CPU, inputs((1, channels, 3, 6), 2, (3, 3)), 2, layout=layout)


@pytest.mark.usefixtures("few_programs")
@pytest.mark.parametrize("worth_staging", [1e-9, 1e9])
def test_gpu_staging(tune, worth_staging):
    tune(
        "roi_align.cuda.forward",
        SAMPLES_PER_PIXEL_WORTH_STAGING=worth_staging,
        SAMPLES_PER_PIXEL_IN_PLANES=0,
        SLAB_BYTES=1,
        PACKED_TILE=(64, 8, 8, 4),
    )
    maps, boxes, _ = inputs((2, 19, 6, 6), 5, (3, 3))
    assert_same_bytes(GPU.roi_align(maps, boxes, 3, 1, 2), CPU.roi_align(maps, boxes, 3, 1, 2))


@pytest.mark.full_if_interpreted
@pytest.mark.usefixtures("few_programs")
@pytest.mark.parametrize(
    ("ratio", "dtype", "layout"), [(2, "f2", "NCHW"), (-1, "f4", "NHWC"), (1, "f8", "NCHW")]
)
@pytest.mark.parametrize(
    ("module", "constants"),
    [
        pytest.param("contribution_plan", {"SCRATCH_BYTES": 3200}, id="chunks of regions"),
        pytest.param("contribution_plan", {"SCRATCH_BYTES": 1500}, id="pieces of regions"),
        pytest.param("contribution_plan", {"MAX_WINDOW_PIXELS": 30}, id="windows of images"),
        pytest.param("contribution_plan", {"MAX_WINDOW_PIXELS": 18}, id="windows of rows"),
        pytest.param("contribution_plan", {"LONG_LIST": 16, "SCRATCH_BYTES": 3200}, id="long lists"),
        pytest.param(
            "contribution_lists",
            {"HITS": 4, "REGIONS_AT_ONCE": 2, "TILE_HEIGHT": 4, "TILE_WIDTH": 4},
            id="small blocks",
        ),
    ],
)
def test_gpu_gradient_paths(tune, module, constants, ratio, dtype, layout):
    tune(f"roi_align.cuda.{module}", **constants)
    tune("roi_align.cuda.few_regions", MAX_SAMPLES=0)
    tune("roi_align.cuda.sums", LONG_TILE=(1, 32, 8, 1))
    maps, _, grad = inputs((2, 3, 5, 6), 3, (2, 3), dtype)
    boxes = np.float32([[1, -1.7, 0.3, 6.9, 5.2], [1, 2.1, 1.6, 2.4, 2.2], [0, 0.4, 1.1, 3.3, 9.5]])
    assert_agree(GPU, CPU, (maps, boxes, grad), ratio, layout=layout)


@pytest.mark.parametrize(
    ("ratio", "dtype", "layout"),
    [
        (2, "f4", "NCHW"),
        pytest.param(1, "f8", "NHWC", marks=pytest.mark.full),
        pytest.param(4, "f2", "NHWC", marks=pytest.mark.full),
    ],
)
def test_a_few_regions_need_no_lists(ratio, dtype, layout):
    """The first reaches past the last row and column, whose second hits turn an infinity into NaN."""
    maps, _, grad = inputs((2, 3, 5, 6), 3, (2, 2), dtype)
    boxes = np.float32([[1, 1.7, 0.3, 6.9, 5.9], [1, 2.1, 1.6, 2.4, 2.2], [2, 0, 0, 3, 3]])
    grad[0, 0, -1, -1] = grad[2, 1] = np.inf
    assert family_module("roi_align.cuda.few_regions").are_few(
        3, roi_align_params(2, 1, ratio, True, layout, False)
    )
    assert_agree(GPU, CPU, (maps, boxes, grad), ratio, layout=layout)


@pytest.fixture
def soiled_gradients(tune):
    """So that a value which no program writes shows."""
    backward = family_module("roi_align.cuda.backward")
    allocator = backward.gradient_allocator

    def soiling(*arguments):
        return lambda like: allocator(*arguments)(like).fill_(7)

    tune("roi_align.cuda.backward", gradient_allocator=soiling)


EDGE_REGIONS = {
    "inside": [[1, 2.2, 3.1, 4.9, 4.4]],
    "with gaps between samples": [[0, -2, -3, 15, 14], [1, 1, 1, 1.5, 9]],
    "inverted": [[0, 6.5, 8.5, 1.5, 2.5]],
    "only at -1 and at the end": [[0, -0.5, -0.5, -0.5, -0.5], [1, 8.5, 9.5, 8.5, 9.5]],
    "outside, huge and bad": [
        [0, 0, 30, 5, 40],
        [1, -3e38, 0, 0, 3e38],
        [1, np.nan, 0, 3, 3],
        [2, 0, 0, 3, 3],
    ],
}


@pytest.mark.usefixtures("soiled_gradients")
@pytest.mark.parametrize("kind", EDGE_REGIONS)
@pytest.mark.parametrize(
    ("layout", "channels"),
    [
        ("NCHW", 3),
        pytest.param("NHWC", 3, marks=pytest.mark.full),
        pytest.param("NHWC", 7, marks=pytest.mark.full),
    ],
)
def test_zeros_reach_every_pixel_that_a_few_regions_miss(tune, kind, layout, channels):
    """A tile is one row here, which makes the most of the test for rows that a region cannot reach."""
    tiles = {"PLANAR_TILE": (8, 2, 1), "PACKED_TILE": (16, 4, 2), "THIN_PACKED_TILE": (8, 4, 4)}
    tune("roi_align.cuda.few_regions", **tiles)
    boxes, shape = np.float32(EDGE_REGIONS[kind]), (2, channels, 9, 8)
    grad = inputs(shape, len(boxes), (2, 1))[2]
    grad[:, 0] = np.inf  # so that a hit with a weight of 0 shows
    if layout == "NHWC":
        grad, shape = to_nhwc(grad), (2, 9, 8, channels)
    call = grad, boxes, shape, 1, 1, True
    assert_same_bytes(
        GPU.roi_align_backward(*call, layout=layout), CPU.roi_align_backward(*call, layout=layout)
    )


@needs_gpu
@pytest.mark.usefixtures("soiled_gradients")
@pytest.mark.parametrize(
    ("layout", "dtype"), [("NCHW", "f4"), ("NHWC", "f4"), ("NCHW", "f2"), ("NHWC", "f8")]
)
@pytest.mark.parametrize("shape", [(2, 256, 200, 304), (3, 301, 37, 53), (1, 3, 2**20, 5), (2, 2, 3, 2**20)])
def test_a_few_regions_with_the_tiles_as_shipped(shape, layout, dtype):
    """With more programs than a GPU holds, and on maps so long that float32 cannot count their pixels."""
    for count in 1, 2, 5, 8:
        draw = Generator(count)
        boxes = draw.regions(count, shape[0], *shape[2:])
        grad = draw.uniform(-1, 1, count, shape[1], 7, 4).astype(dtype)
        sizes = shape if layout == "NCHW" else (shape[0], *shape[2:], shape[1])
        call = grad if layout == "NCHW" else to_nhwc(grad), boxes, sizes, 1, 2, count % 2 == 0
        found, due = (device.roi_align_backward(*call, layout=layout) for device in (GPU, CPU))
        assert_same_bytes(found, due)


@needs_gpu
@pytest.mark.parametrize("count", [1, 5, 6, 300])
@pytest.mark.parametrize(("ratio", "layout"), [(2, "NCHW"), (2, "NHWC"), (-1, "NCHW")])
def test_repeated_calls_read_their_own_values(count, ratio, layout):
    """From the second on they are replayed, on autograd's thread too."""
    for seed in range(3):
        maps, boxes, grad = arrays = inputs((2, 256, 20, 30), count, (7, 7), seed=seed)
        assert_agree(GPU, CPU, arrays, ratio, layout=layout)
        source = GPU.put(maps).requires_grad_()
        pooled = samebits.roi_align(source, GPU.put(boxes), 7, 1, ratio)
        (found,) = torch.autograd.grad(pooled, source, GPU.put(grad))
        assert_same_bytes(as_numpy(found), CPU.roi_align_backward(grad, boxes, maps.shape, 1, ratio))


@pytest.mark.usefixtures("few_programs")
@pytest.mark.parametrize(("dtype", "window"), [("f2", 30), ("f4", 1000), ("f8", 1000)])
def test_regions_measured_a_few_at_a_time(tune, dtype, window):
    tune("roi_align.cuda.contribution_plan", MAX_MEASURED=2, MAX_WINDOW_PIXELS=window)
    assert_agree(GPU, CPU, inputs((2, 3, 5, 6), 5, (2, 3), dtype), -1)


@pytest.mark.parametrize("ratio", [-1, 1])
@pytest.mark.parametrize("images", [1, 100_000])
def test_scratch_memory_does_not_grow_with_the_regions(real_device, ratio, images):
    count = 2_000_000
    boxes = np.column_stack([np.arange(count) % images, np.tile([0, 0, 1.0, 1], (count, 1))])
    grad, shape = np.ones((count, 1, 1, 1), "f4"), (images, 1, 2, 2)
    if real_device == "cuda":
        grad, boxes = GPU.put(grad), GPU.put(boxes)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    samebits.roi_align_backward(grad[:9], boxes[:9], shape, 1.0, ratio)
    tracemalloc.start()
    try:
        result = samebits.roi_align_backward(grad, boxes, shape, 1.0, ratio)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    if real_device == "cuda":
        peak = max(peak, torch.cuda.max_memory_allocated() - before)
    assert result.sum() == count
    assert peak < 64e6 + grad.nbytes + 2 * result.nbytes


@pytest.mark.usefixtures("few_programs")
def test_one_bin_in_strips(tune):
    tune("roi_align.cuda.contribution_plan", SCRATCH_BYTES=1500)
    maps, _, grad = inputs((1, 2, 6, 6), 1, (1, 1))
    assert_agree(GPU, CPU, (maps, np.float32([[0, -2.5, -0.2, 7.1, 6.3]]), grad), -1)


@pytest.mark.parametrize("float64", [False, True])
@pytest.mark.parametrize(
    ("sizes", "regions", "bins", "ratio"),
    [
        ((2, 200, 304), 10**5, 14, 2),
        ((40, 800, 1333), 512, 28, 3),
        ((1, 5, 2**20), 50, 1, 1),
        ((1, 9, 9), 2, 2, 4096),
        ((1, 9, 9), 1, 4096, 1),
    ],
)
def test_every_pass_fits_in_scratch_memory(sizes, regions, bins, ratio, float64):
    params = roi_align_params(bins, 1, ratio, True, "NCHW", float64)
    sampling = family_module("roi_align.cuda.regions").sampling_of(5, (5, 1), sizes, params.levels[0], params)
    passes = family_module("roi_align.cuda.contribution_plan").passes(sampling, regions, float64)
    assert len(passes) > 1
    assert max(4 * part.sections.end for part in passes) < 62 * 10**6
    contributions = sum(part.chunk.contributions for part in passes if part.window == passes[0].window)
    assert contributions == 4 * regions * (bins * ratio) ** 2


def test_concurrent_callers(fast_device):
    arrays, start = inputs((2, 64, 30, 40), 200, (7, 7)), threading.Barrier(6)
    expected = b"".join(map(np.ndarray.tobytes, both_directions(CPU, *arrays, 2)))

    def call(_):
        start.wait()
        return b"".join(map(np.ndarray.tobytes, both_directions(fast_device, *arrays, 2)))

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(call, range(6))) == {expected}


@pytest.mark.skipif(sys.platform == "win32", reason="needs sparse files")
def test_maps_of_more_than_two_to_the_31_values_on_the_cpu(tmp_path):
    maps = np.memmap(tmp_path / "sparse", "f4", "w+", shape=(1, 3, 2**15, 2**15))
    corner = inputs((1, 3, 8, 8), 1, (2, 2))[0]
    maps[..., -8:, -8:] = corner
    boxes = np.float32([[0, 1, 2, 5, 6]])
    far = boxes + np.float32([0, 1, 1, 1, 1]) * (2**15 - 8)
    assert_same_bytes(CPU.roi_align(maps, far, 2, 1, 2), CPU.roi_align(corner, boxes, 2, 1, 2))


@needs_gpu
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_maps_of_more_than_two_to_the_31_values_on_the_gpu(layout):
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of GPU memory")
    corner, _, grad = inputs((1, 136, 8, 8), 1, (2, 2), "f2")
    boxes = np.float32([[0, 1, 2, 5, 6]])
    far = GPU.put(boxes + np.float32([0, 1, 1, 1, 1]) * (4096 - 8))
    order = torch.channels_last if layout == "NHWC" else torch.contiguous_format
    maps = torch.empty(1, 136, 4096, 4096, dtype=torch.float16, device="cuda", memory_format=order).zero_()
    maps[..., -8:, -8:] = GPU.put(corner)
    pooled = samebits.roi_align(maps.requires_grad_(), far, 2, 1, 2)
    (spread,) = torch.autograd.grad(pooled, maps, GPU.put(grad))
    expected = both_directions(CPU, corner, boxes, grad, 2, False)
    assert_same_bytes(as_numpy(pooled), expected[0])
    assert_same_bytes(as_numpy(spread[..., -8:, -8:]), expected[1])
    spread[..., -8:, -8:] = 0
    assert not spread.any()


@needs_gpu
@pytest.mark.parametrize(
    ("ratio", "layout", "dtype"), [(2, "NCHW", "f4"), (2, "NHWC", "f2"), (-1, "NHWC", "f4")]
)
@pytest.mark.parametrize("kind", ["scattered", "padded", "clustered", "whole maps"])
def test_large_inputs(kind, ratio, layout, dtype):
    maps, boxes, grad = inputs((2, 256, 50, 76), 1500, (7, 7), dtype)
    if kind == "padded":
        boxes[100:] = 0
    elif kind == "clustered":
        boxes[:, 1:] = boxes[np.arange(1500) % 3, 1:] + boxes[:, 1:] / 50
    elif kind == "whole maps":
        boxes[:200, 1:] = 0, 0, 76, 50
    assert_agree(GPU, CPU, (maps, boxes, grad), ratio, False, layout)


@needs_gpu
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize("ratio", [2, -1])
def test_random_shapes(layout, ratio):
    for seed in range(40):
        draw = Generator(seed)
        images, channels, height, width, count, *bins = (
            int(draw.integers(most)) + 1 for most in (3, 300, 70, 70, 60, 20, 20)
        )
        maps, boxes, grad = inputs((images, channels, height, width), count, bins, seed=seed)
        arrays = draw.spoiled(maps, 300), draw.spoiled(boxes, 50), draw.spoiled(grad, 3000)
        assert_agree(GPU, CPU, arrays, ratio, seed % 2 == 0, layout)


def training_step(maps, boxes, grad, ratio):
    pooled = samebits.multiscale_roi_align(
        maps, boxes, 7, [1, 0.5], ratio, canonical_scale=12, canonical_level=1
    )
    return pooled.detach(), *torch.autograd.grad(pooled, maps, grad)


def step_inputs(device, seed):
    maps, boxes, grad = map(torch.from_numpy, inputs((2, 64, 40, 50), 300, (7, 7), seed=seed))
    levels = [device.put(level).requires_grad_() for level in (maps, maps[..., ::2, ::2].clone())]
    return levels, list(device.put(boxes)[:, 1:].chunk(2)), device.put(grad)


@needs_gpu
def test_a_fixed_ratio_replays_from_a_cuda_graph():
    """Capture fails if anything waits for the device or runs on another stream."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        maps, boxes, grad = step_inputs(GPU, 1)
        training_step(maps, boxes, grad, 2)
    with torch.cuda.graph(graph, stream=stream):
        results = training_step(maps, boxes, grad, 2)
    new = step_inputs(CPU, 2)
    for target, source in zip([*maps, *boxes, grad], [*new[0], *new[1], new[2]], strict=True):
        target.detach().copy_(source.detach())
    expected = training_step(*new, 2)
    for _ in range(20):
        graph.replay()
        for found, due in zip(results, expected, strict=True):
            assert_same_bytes(as_numpy(found), as_numpy(due))


@needs_gpu
def test_adaptive_sampling_waits_once_for_all_levels():
    arguments = step_inputs(GPU, 1)
    training_step(*arguments, -1)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU, torch.profiler.ProfilerActivity.CUDA]
    ) as profile:
        training_step(*arguments, -1)
    assert [event.name for event in profile.events()].count("cudaStreamSynchronize") == 1
