"""What `reduce` takes, where it writes, and what it refuses."""

import numpy as np
import pytest
import torch

import samebits
from samebits import reference
from samebits.core.generator import Generator
from tests.core.test_arguments import read_only, unaligned
from tests.devices import GPU, as_numpy, assert_same_bytes

SRC = Generator(1).numbers("f4", 5, 7)


@pytest.mark.parametrize(
    ("shape", "dim", "expected"),
    [((5, 7), 0, (1, 7)), ((5, 7), 1, (5, 1)), ((5, 7, 1), 0, (1, 7, 1)), ((5, 7, 3), 1, (5, 1, 3))],
)
def test_the_reduced_axis_stays(device, shape, dim, expected):
    assert_same_bytes(device.reduce(np.ones(shape, "u1"), dim), np.full(expected, shape[dim], "i8"))


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float64", "f8", float, np.float64, np.dtype("f8"), torch.float64, 6])
def test_ways_to_name_a_type(dtype):
    assert_same_bytes(
        samebits.reduce(SRC, np.int64(0), np.int32(1), dtype), reference.reduce(SRC, 0, "avg", "float64")
    )


@pytest.mark.parametrize(
    "store",
    [
        read_only,
        unaligned,
        np.asfortranarray,
        lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
        lambda array: array.astype(">f4"),
        lambda array: torch.tensor(array, requires_grad=True),
        lambda array: torch.tensor(-1j * array).conj().imag,
    ],
)
@pytest.mark.parametrize("dim", [0, 1])
def test_any_storage_gives_the_same_result(store, dim):
    src = Generator(2).midpoint_rows(131, 131)
    assert_same_bytes(as_numpy(samebits.reduce(store(src), dim)), reference.reduce(src, dim))


def test_lists_of_integers_stay_integers():
    assert_same_bytes(samebits.reduce([[1, 2], [3, 4]], 0), np.array([[4, 6]]))
    with pytest.raises(TypeError, match=r"src must hold .* got int64"):
        samebits.reduce([[2**40]], 0)


@pytest.mark.parametrize("op", ["sum", "sum2"])
def test_the_sum_of_nothing_is_zero(device, op):
    assert_same_bytes(device.reduce(np.ones((0, 3), "f4"), 0, op), np.zeros((1, 3), "f4"))
    out = np.ones((3, 1, 2), "i4")
    assert_same_bytes(device.reduce(np.ones((3, 0, 2), "u1"), 1, op, out=out), np.zeros((3, 1, 2), "i4"))


def test_no_lines_give_no_results(device):
    assert_same_bytes(device.reduce(np.ones((0, 3), "f4"), 1, "max"), np.zeros((0, 1), "f4"))
    assert_same_bytes(device.reduce(np.ones((2, 3, 0), "u1"), 0, "avg"), np.zeros((1, 3, 0), "u1"))


@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "f2", "f4", "f8"])
@pytest.mark.parametrize(("dim", "place"), [(0, np.s_[7:8, 1:8, :3]), (1, np.s_[1:6, 0:1, 1:])])
def test_views_of_one_matrix_as_source_and_out(device, dtype, dim, place):
    """The column's values lie between the source's rows."""
    expected, source = Generator(3).numbers(dtype, 9, 10, 4), np.s_[1:6, 2:9, :3]
    whole = device.put(expected.copy())
    out = device.put(whole[place])
    with device.quiet():
        assert samebits.reduce(device.put(whole[source]), dim, "avg", out=out) is out
    expected[place] = reference.reduce(expected[source], dim, "avg")
    assert_same_bytes(as_numpy(whole), expected)


def test_out_may_be_of_the_other_library():
    array, tensor = np.empty((1, 7), "f8"), torch.empty(1, 7, dtype=torch.bfloat16)
    samebits.reduce(torch.from_numpy(SRC), 0, out=array)
    samebits.reduce(SRC, 0, out=tensor)
    assert_same_bytes(array, reference.reduce(SRC, 0, "sum", "float64"))
    assert_same_bytes(tensor.float().numpy(), reference.reduce(SRC, 0, "sum", "bfloat16"))


def test_autograd_notices_a_write_to_out(device):
    out = device.put(torch.ones(1, 7))
    loss = (out * torch.ones_like(out, requires_grad=True)).sum()
    device.reduce(torch.from_numpy(SRC), 0, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda src: src[4:], "out must not overlap src"),
        (lambda src: src.view(torch.float16)[:1, 1:8], "out must not overlap src"),
        (lambda src: src.new_zeros(1, 1).expand(1, 7), "out must not overlap itself"),
        (lambda src: src.new_zeros(1, 7).requires_grad_(), "must not require a gradient"),
    ],
)
def test_a_bad_out_is_refused_and_nothing_is_written(device, view, message):
    src = device.put(torch.from_numpy(SRC.copy()))
    with pytest.raises(ValueError, match=message):
        device.reduce(src, 0, out=view(src))
    assert_same_bytes(as_numpy(src), SRC)


def test_a_bad_numpy_out_is_refused():
    src = SRC.copy()
    with pytest.raises(ValueError, match="out must not overlap src"):
        samebits.reduce(src[::-1], 1, out=src[:, 3:4])
    with pytest.raises(ValueError, match="out must not overlap src"):
        samebits.reduce(torch.from_numpy(src), 1, out=src[:, 3:4])
    with pytest.raises(ValueError, match="out must be writable"):
        samebits.reduce(src, 0, out=read_only(src[:1]))
    with pytest.raises(ValueError, match="src and out must be on the same device"):
        samebits.reduce(GPU.put(src), 0, out=src[:1].copy())
    with pytest.raises(TypeError, match="NumPy has no such type"):
        samebits.reduce(src, 0, dtype="bfloat16")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"src": SRC[0]}, ValueError, r"src must have shape \(H, W\) or \(H, W, C\), got \(7,\)"),
        ({"src": SRC.astype("i8")}, TypeError, "src must hold .*int32.* got int64"),
        ({"src": SRC > 0}, TypeError, "src must hold .* got bool"),
        ({"src": SRC[:0], "op": "avg"}, ValueError, r"the avg of no values .* \(0, 7\), and dim is 0"),
        ({"src": SRC[:0], "op": "min"}, ValueError, "the min of no values"),
        ({"dim": -1}, ValueError, "dim must be 0, for a row, or 1, for a column, got -1"),
        ({"dim": 1.0}, TypeError, "dim must be an integer, got float"),
        ({"op": "mean"}, ValueError, "op must be .* got 'mean'"),
        ({"op": 5}, ValueError, "op must be .* got 5"),
        ({"op": True}, ValueError, "op must be .* got True"),
        ({"op": ["sum"]}, ValueError, r"op must be .* got \['sum'\]"),
        ({"dtype": 21}, ValueError, "dtype must be -1 or an OpenCV depth .* got 21"),
        ({"dtype": "complex64"}, TypeError, "dtype must be one of .* got complex64"),
        ({"dtype": "flaot"}, TypeError, "dtype must be one of .* got flaot"),
        ({"dtype": "int32"}, TypeError, "must be of a float type for a src of float32, got int32"),
        ({"out": SRC[:, :1].copy()}, ValueError, r"out must have shape \(1, 7\), got \(5, 1\)"),
        (
            {"out": SRC[:1].copy(), "dtype": "f8"},
            TypeError,
            "out must hold float64, as dtype says, got float32",
        ),
        ({"out": [[0.0] * 7]}, TypeError, "out must be a NumPy array or a PyTorch tensor, got list"),
    ],
)
def test_refuses_alike_on_each_device(device, change, error, message):
    with pytest.raises(error, match=message):
        device.reduce(**{"src": SRC, "dim": 0, **change})


@pytest.mark.parametrize("shape", [(2**31 + 1, 1), (2**18, 2**18)])
def test_sizes_past_the_limits_are_refused_before_any_work(shape):
    with pytest.raises(ValueError, match="at most 34,359,738,368 values, and 2,147,483,648 along dim"):
        samebits.reduce(np.broadcast_to(SRC[0, 0], shape), 0)
