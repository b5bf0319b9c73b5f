"""multibox_prior and multibox_detection against MXNet's own results, on both back ends."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

import samebits
from samebits import reference
from samebits.core.generator import Generator
from tests.devices import GPU, assert_same_bytes
from tests.heads.mxnet import (
    assert_as_the_reference,
    assert_as_the_reference_on_the_cpu,
    chosen,
    recorded,
    replay,
    varied,
)


@recorded("multibox", "multibox_prior*")
def test_priors_equal_mxnets(device, path):
    found, (expected,), _ = replay(device, "multibox_prior", path)
    assert_same_bytes(found, expected)


@pytest.mark.full_if_interpreted
@pytest.mark.filterwarnings("ignore:background_id")
@recorded("multibox", "multibox_detection*")
def test_detections_equal_mxnets_but_for_exp(device, path):
    found, (expected,), options = replay(device, "multibox_detection", path)
    assert_same_bytes(found[..., 0], expected[..., 0])
    used = options.get("nms_topk", found.shape[1]) if options.get("nms_threshold") != 0 else found.shape[1]
    assert_same_bytes(found[:, :used, 1], expected[:, :used, 1])
    np.testing.assert_allclose(found[:, :used, 2:], expected[:, :used, 2:], rtol=0, atol=1.2e-7)
    assert (found[:, used:] == -1).all()


@pytest.mark.parametrize("nms_threshold", [0.5, 0])
def test_mxnets_consistency_test_passes_byte_for_byte(fast_device, nms_threshold):
    random = np.random.default_rng(1)
    arrays = [random.standard_normal(shape, "f4") for shape in ((1, 21, 6132), (1, 24528), (1, 6132, 4))]
    options = {"nms_threshold": nms_threshold, "variances": (0.1, 0.1, 0.1, 0.1), "nms_topk": 400}
    expected = reference.multibox_detection(*arrays, **options)
    for _ in range(100):
        assert_same_bytes(fast_device.call("multibox_detection", *arrays, **options), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_clipping_takes_nan_to_1_as_in_mxnet(device, dtype):
    arrays = np.ones((1, 2, 1), dtype), np.zeros((1, 4), dtype), np.array([[[-1, math.nan, 0.5, 0]]], dtype)
    assert_same_bytes(device.call("multibox_detection", *arrays), np.array([[[0, 1, 0, 1, 0.5, 1]]], dtype))


def test_priors_keep_nan_when_clipped(device):
    options = {"sizes": [1e300], "steps": [1e300, 1e300], "clip": True}
    found = device.call("multibox_prior", np.zeros((1, 1, 1, 1)), **options)
    assert_same_bytes(found, np.float32([[[math.nan, math.nan, 1, 1]]]))


def test_another_background_id_warns_at_the_callers_line():
    with pytest.warns(UserWarning, match="background_id is ignored") as warned:
        samebits.multibox_detection(*Generator(1).multibox_head(1, 3, 5), background_id=2)
    assert warned[0].filename == __file__


@st.composite
def multibox_calls(draw, most_anchors):
    data = Generator(draw(st.integers(0, 2**32)))
    shape = draw(st.integers(1, 3)), draw(st.sampled_from([2, 5, 21])), draw(st.integers(1, most_anchors))
    options = chosen(
        draw,
        clip=[True, False],
        threshold=[0.01, 0.75, 0, -1, -5],
        nms_threshold=[0.5, 1e-45, 0.2, 1, 0, 1.5],
        force_suppress=[False, True],
        nms_topk=[-1, 3, 50],
    )
    return "multibox_detection", draw(varied(data, data.multibox_head(*shape, "f8"))), options


@pytest.mark.parametrize("shape", [(0, 3, 5), (2, 3, 0), (2, 1, 5), (2, 0, 5)], ids=str)
def test_nothing_to_detect(device, shape):
    arrays = np.ones(shape, "f4"), np.ones((shape[0], 4 * shape[2]), "f4"), np.ones((1, shape[2], 4), "f4")
    assert_same_bytes(device.call("multibox_detection", *arrays), np.full((shape[0], shape[2], 6), -1, "f4"))


@pytest.mark.parametrize(("height", "sizes"), [(0, 1), (2, 17)])
def test_no_priors_and_many(device, height, sizes):
    data = np.empty((1, 1, height, 3), "f2")
    assert_as_the_reference(device, "multibox_prior", [data], sizes=np.linspace(0.1, 0.9, sizes).tolist())


def test_bfloat16_gives_float32(device):
    tensors = [torch.from_numpy(array).bfloat16() for array in Generator(5).multibox_head(1, 3, 30)]
    expected = reference.multibox_detection(*(tensor.float().numpy() for tensor in tensors))
    assert_same_bytes(device.call("multibox_detection", *tensors), expected)


@pytest.mark.full
@settings(max_examples=200)
@given(multibox_calls(150), st.booleans())
def test_any_options_on_the_cpu(call, index_at_once):
    assert_as_the_reference_on_the_cpu(call, index_at_once)


@pytest.mark.full_if_interpreted
@settings(max_examples=20 if GPU.is_real else 7)
@given(multibox_calls(150) if GPU.is_real else multibox_calls(40))
def test_any_options_on_the_gpu(call):
    assert_as_the_reference(GPU, *call[:2], **call[2])


GOOD_ARGUMENTS = {
    "multibox_prior": {"data": np.zeros((1, 1, 2, 2))},
    "multibox_detection": {
        "cls_prob": np.zeros((2, 3, 5)),
        "loc_pred": np.zeros((2, 20)),
        "anchor": np.zeros((1, 5, 4)),
    },
}


@pytest.mark.parametrize(
    ("operator", "change", "message"),
    [
        ("multibox_prior", {"data": np.zeros((2, 2))}, r"data must have shape \(N, C, H, W\)"),
        ("multibox_prior", {"sizes": []}, "sizes must have one or more numbers"),
        ("multibox_prior", {"sizes": [1] * 257}, "at most 256 anchors in a cell"),
        ("multibox_prior", {"ratios": [0]}, "ratios must be positive"),
        ("multibox_prior", {"offsets": [0, 2]}, "offsets must be from 0 to 1"),
        ("multibox_prior", {"steps": [-1, 2]}, "steps must not have opposite signs"),
        ("multibox_detection", {"cls_prob": np.zeros((3, 5))}, r"cls_prob must have shape \(B, C, A\)"),
        ("multibox_detection", {"loc_pred": np.zeros((2, 5, 4))}, r"loc_pred must have shape \(2, 20\)"),
        ("multibox_detection", {"anchor": np.zeros((5, 4))}, r"anchor must have shape \(1, 5, 4\)"),
        ("multibox_detection", {"variances": (0.1, 0.2)}, "variances must have 4 numbers"),
        ("multibox_detection", {"nms_threshold": math.nan}, "nms_threshold must be a number"),
    ],
)
def test_they_refuse_alike_on_each_device(device, operator, change, message):
    with pytest.raises(ValueError, match=message):
        device.call(operator, **GOOD_ARGUMENTS[operator] | change)
