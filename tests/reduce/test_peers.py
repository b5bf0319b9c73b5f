"""`reduce` over OpenCV's own matrix of cases, called with OpenCV's constants."""

import itertools

import cv2
import numpy as np
import pytest

import samebits
from samebits import reference
from samebits.core.generator import Generator
from tests.devices import CPU, assert_same_bytes

DEPTHS = {
    "uint8": cv2.CV_8U,
    "int8": cv2.CV_8S,
    "uint16": cv2.CV_16U,
    "int16": cv2.CV_16S,
    "int32": cv2.CV_32S,
    "float16": cv2.CV_16F,
    "float32": cv2.CV_32F,
    "float64": cv2.CV_64F,
}
OPERATIONS = {name: getattr(cv2, f"REDUCE_{name.upper()}") for name in ("sum", "avg", "max", "min", "sum2")}


def matrices(device, dtype):
    """Whole and sub-matrix, with 1, 3 and 4 channels, here and on the device."""
    height, width = (113, 37) if device.is_real else (5, 3)
    for channels, margin in itertools.product(((), (3,), (4,)), (0, 3)):
        if device.is_real or bool(channels) == bool(margin):
            whole = Generator(margin).numbers(dtype, height + margin, width + 2 * margin, *channels)
            window = np.s_[margin:, margin : margin + width]
            yield whole[window], device.put(whole)[window]


@pytest.mark.full
@pytest.mark.parametrize("op", OPERATIONS)
@pytest.mark.parametrize("dtype", DEPTHS)
def test_the_whole_matrix_against_fractions(device, dtype, op):
    for (src, placed), dim in itertools.product(matrices(device, dtype), (0, 1)):
        assert_same_bytes(device.reduce(placed, dim, OPERATIONS[op], -1), reference.reduce(src, dim, op))


@pytest.mark.parametrize("dtype", DEPTHS)
def test_each_depth(dtype):
    assert samebits.reduce(np.ones((2, 2), "u1"), 0, cv2.REDUCE_SUM, DEPTHS[dtype]).dtype == dtype


@pytest.mark.full
@pytest.mark.parametrize(
    ("source", "op", "result"),
    [
        *(("uint8", op, result) for op in ("sum", "sum2") for result in ("int32", "float32", "float64")),
        *((source, op, "float64") for op in ("sum", "sum2") for source in ("uint16", "int16")),
        *((source, "sum", "float32") for source in ("uint16", "int16")),
        *(
            (kind, op, kind)
            for op in ("min", "max")
            for kind in ("uint8", "uint16", "int16", "float32", "float64")
        ),
    ],
)
def test_opencv_agrees_where_it_is_exact(fast_device, source, op, result):
    for (src, placed), dim in itertools.product(matrices(fast_device, source), (0, 1)):
        expected = cv2.reduce(src, dim, OPERATIONS[op], dtype=DEPTHS[result])
        assert_same_bytes(fast_device.reduce(placed, dim, OPERATIONS[op], DEPTHS[result]), expected)


def test_opencv_wraps_where_we_do_not():
    src = np.full((40_000, 1), 255, "u1")
    assert cv2.reduce(src, 0, cv2.REDUCE_SUM2, dtype=cv2.CV_64F).item() == 255**2 * 40_000 - 2**32
    assert CPU.reduce(src, 0, cv2.REDUCE_SUM2, cv2.CV_64F).item() == 255**2 * 40_000


def test_integer_means_differ_only_where_opencvs_reciprocal_misses_a_half(fast_device):
    differing = 0
    for length in range(1, 60):
        src = Generator(length).numbers("u1", 2000, length)
        ours, theirs = fast_device.reduce(src, 1, cv2.REDUCE_AVG), cv2.reduce(src, 1, cv2.REDUCE_AVG)
        totals = src.sum(1, keepdims=True, dtype="i8")[ours != theirs]
        assert (2 * (totals % length) == length).all()
        assert (ours[ours != theirs] % 2 == 0).all()
        differing += len(totals)
    assert differing > 0
