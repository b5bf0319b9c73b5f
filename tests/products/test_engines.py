"""Both sides of every choice that the back ends make, and what products may cost."""

import tracemalloc

import numpy as np
import pytest
import torch

import samebits
from samebits import nn
from samebits.core.generator import Generator
from samebits.ops.layers.reference import fma
from samebits.ops.layers.samples import channels_last
from samebits.ops.products import reference
from tests.devices import CPU, GPU, assert_same_bytes, family_module, needs_gpu, run_python


def numbers(*shape):
    return Generator(sum(shape)).numbers("f4", *shape)


def tile_number(number):
    tiles = family_module("products.cuda.tiles")
    return [*tiles.TILES, *tiles.LONG_TILES][number]


@pytest.mark.parametrize("tile", range(7))
def test_tl_dot_takes_its_terms_in_order(tile):
    """Nothing in Triton promises that. On a GPU this is its own `tl.dot`, in the GEMM's shapes."""
    tile = tile_number(tile)
    from tests.products.one_dot import one_dot

    a = numbers(tile.rows, tile.depth)
    b = numbers(tile.depth, tile.columns)
    start = numbers(tile.rows, tile.columns)
    forwards = backwards = start
    for term in range(tile.depth):
        forwards = fma(a[:, term, None], b[term], forwards)
        backwards = fma(a[:, ~term, None], b[~term], backwards)
    assert_same_bytes(GPU.call(one_dot, a, b, start, tile.warps), forwards)
    assert (forwards != backwards).mean() > 0.3


@pytest.mark.full
def test_so_it_does_in_the_code_that_triton_makes():
    """Without a GPU too: the script follows each result back through the PTX."""
    pytest.importorskip("triton")
    assert run_python("-m", "tests.products.one_dot") == "in order"


CONVOLUTIONS = {
    "pointwise": ((1, 132, 4, 9), (36, 132, 1, 1), {}),
    "strided": ((2, 8, 5, 6), (8, 8, 1, 1), {"stride": 2}),
    "whole taps": ((2, 32, 3, 6), (68, 32, 3, 2), {"padding": 1}),
    "whole tiles and more": ((1, 32, 11, 12), (132, 32, 3, 3), {"padding": 1}),
    "mixed taps": ((1, 3, 9, 20), (5, 3, 7, 7), {"padding": 3, "stride": 2}),
    "groups": ((1, 8, 5, 5), (6, 4, 2, 2), {"groups": 2, "dilation": 2}),
}


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.parametrize("way", ["plain", "packed", "in pieces"])
@pytest.mark.parametrize("tile", range(7))
def test_each_tile_on_a_gpu(tune, tile, way, name):
    switches = {"packed": {"MIN_STEPS_TO_PACK": 0, "MIN_PIXELS_TO_PACK": 0}, "in pieces": {"MIN_PIECES": 2}}
    tune(
        "products.cuda.tiles",
        TILES=[tile_number(tile)],
        LONG_TILES=[],
        **switches.get(way, {}),
    )
    *shapes, options = CONVOLUTIONS[name]
    x, w, bias = *(numbers(*shape) for shape in shapes), numbers(shapes[1][0])
    expected = CPU.call("conv2d", x, w, bias, **options)
    for arrays in (x, w), (channels_last(x), channels_last(w)):
        assert_same_bytes(GPU.call("conv2d", *arrays, bias, **options), expected)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_blocks_of_any_size_on_the_cpu(tune, name):
    *shapes, options = CONVOLUTIONS[name]
    x, w = (numbers(*shape) for shape in shapes)
    expected = reference.conv2d(x, w, **options)
    for rows in (6, 12, 1020):
        tune("products.cpu.gemm", MAX_ROWS=rows)
        for arrays in (x, w), (channels_last(x), w), (x, channels_last(w)):
            assert_same_bytes(nn.conv2d(*arrays, **options), expected)


@pytest.mark.parametrize(("side", "width"), [(12, 14), (3, 70_000)], ids=["over a piece", "too wide to copy"])
def test_unusual_depthwise_convolutions(fast_device, side, width):
    x, w = numbers(1, 2, side, width), numbers(2, 1, side, side)
    for image in x, channels_last(x):
        assert_same_bytes(fast_device.call("conv2d", image, w, groups=2), reference.conv2d(x, w, groups=2))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("channels", [3, 11, 16, 41])
@pytest.mark.parametrize(
    ("width", "taps", "options"),
    [
        (5, (2, 3), {"padding": (0, 7)}),
        (19, (3, 3), {"padding": 1}),
        (37, (5, 5), {"padding": 2, "stride": 2}),
        (22, (3, 4), {"padding": 3, "stride": (2, 3), "dilation": 2}),
    ],
)
def test_depthwise_lanes_in_every_layout_on_the_cpu(tune, dtype, channels, width, taps, options):
    """An infinite weight shows that the padding is multiplied too."""
    x, w = numbers(2, channels, 7, width).astype(dtype), numbers(channels, 1, *taps).astype(dtype)
    w[-1, 0, 0, 0], bias = np.inf, numbers(channels).astype(dtype)
    expected = reference.conv2d(x, w, bias, groups=channels, **options)
    for usual_bytes in (1, 2**17):
        tune("products.cpu.depthwise", USUAL_BYTES=usual_bytes)
        for image in x, channels_last(x), x.repeat(2, 3)[..., ::2], channels_last(x.repeat(2, 1))[:, ::2]:
            for weights in w, np.asfortranarray(w):
                assert_same_bytes(nn.conv2d(image, weights, bias, groups=channels, **options), expected)


def test_a_new_shape_compiles_nothing_on_the_cpu(monkeypatch):
    from samebits.runtime.cpu.jit import Kernel

    def run(channels, side, stride, groups):
        x, w = numbers(2, channels, 30, 31), numbers(channels, channels // groups, side, side)
        for image in x, channels_last(x):
            nn.conv2d(image, w, numbers(channels), stride, side // 2, groups=groups)
        return nn.linear(x, numbers(channels, 31)), nn.matmul(x, x.swapaxes(2, 3))

    samebits.set_num_threads(2)
    run(64, 3, 1, 1), run(8, 3, 1, 8)
    monkeypatch.setattr(Kernel, "compile", lambda self, _: pytest.fail(f"{self} compiles"))
    assert all(run(*sizes) for sizes in [(3, 7, 2, 1), (40, 1, 1, 1), (24, 5, 2, 24), (32, 3, 3, 4)])
    samebits.set_num_threads(None)


@needs_gpu
def test_new_image_sizes_compile_few_kernels_on_a_gpu():
    kernel, w = family_module("products.cuda.gemm").multiply_tiles, torch.ones(128, 128, 3, 3, device="cuda")
    before = len(kernel._variants)
    for side in range(10, 200, 3):
        nn.conv2d(
            torch.ones(1, 128, side, side + 7, device="cuda").to(memory_format=torch.channels_last),
            w,
            padding=1,
        )
    assert len(kernel._variants) - before <= 6


@pytest.mark.parametrize(
    ("shape", "side"), [((1, 64, 100, 136), 3), ((1, 2048, 10, 10), 1), ((1, 512, 7, 7), 3)]
)
def test_no_more_scratch_than_the_result_and_the_weights(real_device, shape, side):
    x, w = (torch.ones(each, device=real_device) for each in (shape, (256, shape[1], side, side)))
    x, w = (x, w) if x.is_cuda else (x.numpy(), w.numpy())
    nn.conv2d(x, w, padding=side // 2)
    if real_device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_stats()["requested_bytes.all.current"]
        result = nn.conv2d(x, w, padding=side // 2)
        peak = torch.cuda.memory_stats()["requested_bytes.all.peak"] - held
    else:
        tracemalloc.start()
        result, peak = nn.conv2d(x, w, padding=side // 2), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert result.nbytes <= peak <= 2 * result.nbytes + w.nbytes + 4096


@needs_gpu
@pytest.mark.full
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_an_image_with_offsets_past_32_bits(layout):
    if torch.cuda.mem_get_info()[0] < 30 * 2**30:
        pytest.skip("needs 30 GiB")
    x = torch.empty(1, 16, 12_000, 12_000, device="cuda", dtype=torch.float16, memory_format=layout).normal_()
    dense, depthwise = (torch.randn(16, each, 3, 3, device="cuda").half() for each in (16, 1))
    for run in (
        lambda x: nn.conv2d(x, dense),
        lambda x: nn.conv2d(x, depthwise, groups=16),
        lambda x: nn.batch_norm(x, dense[:, 0, 0, 0], dense[:, 1, 0, 0].abs()),
        lambda x: nn.interpolate(x, scale_factor=1),
        lambda x: nn.softmax(x, 1),
    ):
        assert torch.equal(run(x)[..., -7:, -7:], run(x[..., -9:, -9:].contiguous())[..., -7:, -7:])
