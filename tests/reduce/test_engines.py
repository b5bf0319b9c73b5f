"""`reduce` on both sides of each switch in its back ends, and its promise never to wait for a GPU."""

import importlib

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

import samebits
from samebits import reference
from samebits.core.generator import Generator
from tests.devices import CPU, GPU, as_numpy, assert_same_bytes, family_module, needs_gpu

# One for each method.
JOBS = [("u1", "sum"), ("i4", "avg"), ("f4", "sum"), ("f8", "sum"), ("f8", "sum2"), ("f4", "min")]
each_job = pytest.mark.parametrize(("dtype", "op"), JOBS)


def mixed(draw, dtype, shape, dim):
    """Floats have a few lines that need the exact stage, and one that is not finite."""
    values = draw.numbers(dtype, *shape)
    lines = np.moveaxis(values.reshape(*shape[:2], -1), dim, -1)
    if values.dtype.kind == "f" and shape[dim] >= 5:
        lines[0, 0, -1] = -np.inf
        lines[len(lines) // 2, 0], lines[-1, -1] = draw.midpoint_rows(2, shape[dim], dtype)
    return values


@pytest.mark.full
@each_job
@settings(max_examples=40)
@given(
    shape=st.tuples(*[st.sampled_from([1, 2, 17, 100, 203])] * 2, st.sampled_from([1, 1, 2, 3, 4, 35])),
    order=st.permutations(range(3)),
    steps=st.tuples(*[st.sampled_from([1, 1, 1, 2, -1])] * 3),
    margin=st.integers(0, 1),
    dim=st.integers(0, 1),
)
def test_any_layout(fast_device, dtype, op, shape, order, steps, margin, dim):
    shape = (min(shape[0], 10_000 // (shape[1] * shape[2]) + 1), *shape[1:])
    src, steps = mixed(Generator(1), dtype, shape, dim), steps if fast_device is CPU else np.abs(steps)
    room = np.zeros([shape[axis] * abs(steps[axis]) + margin for axis in order], dtype)
    window = tuple(
        slice(margin, None, step) if step > 0 else slice(size - 1, None, -1)
        for size, step in zip(shape, steps, strict=True)
    )
    room.transpose(np.argsort(order))[window] = src
    placed = fast_device.put(room)
    view = (placed.transpose if fast_device is CPU else placed.permute)(*np.argsort(order))[window]
    assert_same_bytes(fast_device.reduce(view, dim, op), reference.reduce(src, dim, op))


@pytest.mark.full
@each_job
@pytest.mark.parametrize("count", [1, 7])
def test_any_cut_of_the_work_on_the_cpu(monkeypatch, tune, dtype, op, count):
    monkeypatch.setattr("samebits.thread_limit._chosen", count)
    tune("reduce.cpu.backend", BYTES_PER_THREAD=1, EXACT_VALUES_PER_THREAD=1)
    tune("reduce.cpu.sweep_plan", STRIP=200, BYTES_PER_TASK=999, FEW_OUTPUTS=20)
    for shape, dim in (
        ((3, 9001), 1),
        ((700, 5), 0),
        ((17_003, 2), 0),
        ((30, 333), 0),
        ((67, 150, 3), 1),
        ((3, 40, 70), 1),
    ):
        src = mixed(Generator(2), dtype, shape, dim)
        assert_same_bytes(CPU.reduce(src, dim, op), reference.reduce(src, dim, op))


@pytest.mark.parametrize(("dtype", "op"), [("u1", "sum"), ("f4", "sum"), ("f8", "sum"), ("f4", "min")])
def test_lanes_that_overlap_at_the_end_of_a_line(dtype, op):
    values = Generator(8).numbers(dtype, 2, 8300)
    values[1] = 255
    for length in (193, 255, 2049, 4095, 4097, 8191, 8192, 8193):
        assert_same_bytes(CPU.reduce(values[:, :length], 1, op), reference.reduce(values[:, :length], 1, op))


@pytest.mark.parametrize("third", [1, 24])
def test_where_the_carries_of_a_float64_sum_begin_to_round(third):
    """A lane carries both middle values, and may lose the last bit of the smaller."""
    rows = [[1.75, 2.0**-54, np.ldexp(2 - 2.0**-52, -shift), -1.75] for shift in range(20, 130, 3)]
    src = np.repeat(rows, third, 1)
    for matrix, dim in (src, 1), (src.T.copy(), 0):
        assert_same_bytes(CPU.reduce(matrix, dim), reference.reduce(matrix, dim))


@pytest.mark.full
@pytest.mark.parametrize("has_float16", [False, True])
@pytest.mark.parametrize("op", ["sum", "avg", "sum2", "max"])
def test_float16_with_and_without_its_instructions(tune, has_float16, op):
    if has_float16 and not importlib.import_module("samebits.runtime.cpu.short_floats").HAS_FLOAT16:
        pytest.skip("this CPU has none")
    tune("reduce.cpu.backend", HAS_FLOAT16=has_float16)
    src = Generator(9).numbers("f2", 3, 150_001)
    src[1], src[1, ::97], src[2, 7] = 65_504, 2.0**-24, np.nan
    for matrix, dim in (src, 1), (src[:, :20_000].T.copy(), 0):
        assert_same_bytes(
            CPU.reduce(matrix, dim, op, "float64"), reference.reduce(matrix, dim, op, "float64")
        )


@pytest.mark.parametrize(("length", "count"), [(1, 16), (3, 15), (3, 17), (5, 531), (16, 531), (17, 40)])
def test_short_lines_whose_plain_sum_is_right_and_one_whose_is_not(length, count):
    plain = Generator(3).numbers("u1", length, count).astype("f4") - 99
    plain[:, 1], hard = -0.0, plain.copy()
    hard[:3, -1] = np.float32([2**60, 2**-9, -(2**60)])[:length]
    infinite = np.where(plain > 0, np.float32("inf"), np.float32("-inf"))
    for src in plain, hard, infinite:
        for matrix, dim in (src, 0), (src.T.copy(), 1):
            assert_same_bytes(CPU.reduce(matrix, dim), reference.reduce(matrix, dim))


def test_flush_to_zero_changes_nothing():
    src = Generator(7).numbers("f4", 9, 100) * np.float32(1e-41)
    expected = tuple(reference.reduce(src, 1, op) for op in ("sum", "min"))
    if not torch.set_flush_denormal(True):
        pytest.skip("this CPU has no flush mode")
    try:
        actual = tuple(CPU.reduce(src, 1, op) for op in ("sum", "min"))
    finally:
        torch.set_flush_denormal(False)
    assert_same_bytes(actual, expected)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_ordinary_data_is_spared_the_exact_stage(monkeypatch, dtype):
    backend, lines = importlib.import_module("samebits.ops.reduce.cpu.backend"), []
    sum_exactly = backend.sum_exactly
    monkeypatch.setattr(
        backend, "sum_exactly", lambda starts, *rest: lines.extend(starts) or sum_exactly(starts, *rest)
    )
    draw = Generator(3)
    for src in (
        draw.numbers(dtype, 900, 1000),
        draw.integers(2**11, 900, 1000).astype(dtype),
        np.zeros((9, 999), dtype),
    ):
        for op in ("sum", "avg", "sum2"):
            for dim in (0, 1):
                CPU.reduce(src, dim, op)
    assert len(lines) <= 2
    CPU.reduce(draw.midpoint_rows(100, 99, "f8"), 1)
    assert len(lines) >= 100


TILES = {
    "short": ((130, 7), 1),
    "short, by vectors": ((130, 8), 1),
    "many short": ((601, 7), 1),
    "many short, by vectors": ((5, 604), 0),
    "rows": ((5, 601), 1),
    "rows, by vectors": ((5, 2400), 1),
    "few channels": ((2, 1100, 3), 1),
    "columns": ((300, 35), 0),
    "columns, by vectors": ((1100, 36), 0),
}


def test_those_shapes_take_different_tiles(tune):
    tune("reduce.cuda.sweep_plan", MANY_SHORT_LINES=600)
    steps = [(shape, torch.empty(shape).stride(), dim) for shape, dim in TILES.values()]
    sweep_plan = family_module("reduce.cuda.sweep_plan")
    assert len({sweep_plan.tile_for(sweep_plan.lines_of(*each), True) for each in steps}) == len(TILES)


@pytest.mark.full_if_interpreted
@each_job
@pytest.mark.parametrize("in_parts", [False, True])
@pytest.mark.parametrize("tile", TILES)
def test_each_tile_on_the_gpu(tune, dtype, op, tile, in_parts):
    if not GPU.is_real and dtype == "f8" and "short" not in tile:
        pytest.skip("needs a GPU")
    tune("reduce.cuda.sweep_plan", MANY_SHORT_LINES=600)
    if in_parts:
        tune("reduce.cuda.sweep_plan", MAX_ROUNDS_UNSPLIT=0, MIN_ROUNDS_IN_A_PART=1)
        tune("reduce.cuda.backend", MANY_OUTPUTS=6)
    shape, dim = TILES[tile]
    src = mixed(Generator(4), dtype, shape, dim)
    assert_same_bytes(GPU.reduce(src, dim, op), CPU.reduce(src, dim, op))


@needs_gpu
@each_job
@pytest.mark.parametrize(
    "shape", [(2160, 3840), (721, 1283, 3), (2_000_000, 4), (3, 2_000_001), (70_000, 300)]
)
def test_large_matrices(dtype, op, shape):
    for dim in (0, 1):
        src = mixed(Generator(5), dtype, shape, dim)
        assert_same_bytes(GPU.reduce(src, dim, op), CPU.reduce(src, dim, op))


@needs_gpu
def test_more_values_than_an_int32_counts():
    src = torch.ones(2**16 + 4, 2**15, dtype=torch.uint8, device="cuda")
    src[-1] = 3
    assert samebits.reduce(src, 0).unique().tolist() == [2**16 + 6]
    assert samebits.reduce(src, 1)[-2:, 0].tolist() == [2**15, 3 * 2**15]
    assert samebits.reduce(src.view(1, -1)[:, -(2**31) :], 1).item() == 2**31 + 2**16


@needs_gpu
@pytest.mark.parametrize("shape", [(40, 500), (2, 100_000)])
def test_neither_stage_waits_for_the_gpu_and_a_graph_replays_both(shape):
    draw, graph, delay = Generator(6), torch.cuda.CUDAGraph(), torch.cuda.Event()
    src = GPU.put(draw.midpoint_rows(*shape))
    out = samebits.reduce(src, 1)  # compiling would outlast the delay
    torch.cuda._sleep(1_000_000_000)
    delay.record()
    samebits.reduce(src, 1, out=out)
    assert not delay.query()
    with torch.cuda.graph(graph):
        samebits.reduce(src, 1, out=out)
    for values in (draw.numbers("f4", *shape), draw.midpoint_rows(*shape)):
        src.copy_(torch.from_numpy(values))
        graph.replay()
        assert_same_bytes(as_numpy(out), samebits.reduce(values, 1))


@needs_gpu
@pytest.mark.parametrize("dim", [0, 1])
def test_a_matrix_of_more_than_two_to_the_31_values(dim):
    side = 46_400
    matrix = torch.zeros(side, side, dtype=torch.uint8, device="cuda")
    matrix[-1], matrix[:, -1] = 200, 200
    assert samebits.reduce(matrix, dim).flatten().tolist() == [200] * (side - 1) + [200 * side]
