"""proposal against MXNet's own results, on both back ends."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import samebits
from samebits.core.generator import Generator
from tests.devices import GPU, assert_same_bytes, needs_gpu
from tests.heads.mxnet import (
    assert_as_the_reference,
    assert_as_the_reference_on_the_cpu,
    chosen,
    recorded,
    replay,
    varied,
)


@pytest.mark.full_if_interpreted
@recorded("proposal", "*proposal*")
def test_proposals_equal_mxnets_but_for_exp(device, path):
    found, expected, options = replay(device, "proposal", path)
    if options.get("output_score"):
        found, scores = found
        assert_same_bytes(scores, expected[1])
    assert (found.shape, found.dtype) == (expected[0].shape, expected[0].dtype)
    np.testing.assert_allclose(found, expected[0], rtol=0, atol=4e-6)


def test_a_map_smaller_than_its_image_is_no_error(device):
    scores, deltas, _ = Generator(2).proposal_head(1, 12, 2, 3)
    arrays = scores, deltas, np.float32([[600, 800, 1]])
    assert_as_the_reference(device, "proposal", arrays, rpn_post_nms_top_n=20, output_score=True)


@st.composite
def proposal_calls(draw, longest_side):
    data, sides = Generator(draw(st.integers(0, 2**32))), st.integers(1, longest_side)
    arrays = data.proposal_head(draw(st.integers(1, 2)), 6, draw(sides), draw(sides), "f8")
    options = chosen(
        draw,
        rpn_pre_nms_top_n=[6000, 40, -1],
        rpn_post_nms_top_n=[100, 3],
        threshold=[0.7, 0.1, 0, 1, -0.5],
        rpn_min_size=[16, 0, 40, -3],
        scales=[(1, 2.5), (0.01, 0.2)],
        feature_stride=[16, 15],
        iou_loss=[False, True],
    )
    return "proposal", draw(varied(data, arrays)), {**options, "output_score": True}


@pytest.mark.parametrize("threshold", [-0.5, 0, 0.7, 1])
def test_proposals_with_bad_values(fast_device, threshold):
    draw = Generator(3)
    arrays = [draw.spoiled(array, 9) for array in draw.proposal_head(12, 12, 9, 11)]
    assert_as_the_reference(fast_device, "proposal", arrays, threshold=threshold, output_score=True)


@pytest.mark.parametrize(("images", "rows"), [(0, 5), (2, 0)])
def test_nothing_to_propose(device, images, rows):
    arrays = [array[:images] for array in Generator(4).proposal_head(2, 12, 2, 2)]
    found = device.call("proposal", *arrays, rpn_post_nms_top_n=rows, output_score=True)
    assert_same_bytes(found, (np.empty((0, 5), "f4"), np.empty((0, 1), "f4")))


@needs_gpu
def test_proposals_feed_roi_align():
    arrays, maps = Generator(6).proposal_head(2, 12, 20, 30), Generator(7).uniform(-1, 1, 2, 3, 20, 30)
    regions = samebits.proposal(*map(GPU.put, arrays))
    expected = samebits.roi_align(maps, samebits.proposal(*arrays), 7, 1 / 16)
    assert_same_bytes(GPU.roi_align(maps, regions, 7, 1 / 16), expected)


@pytest.mark.full
@settings(max_examples=200)
@given(proposal_calls(13), st.booleans())
def test_any_options_on_the_cpu(call, index_at_once):
    assert_as_the_reference_on_the_cpu(call, index_at_once)


@pytest.mark.full_if_interpreted
@settings(max_examples=20 if GPU.is_real else 7)
@given(proposal_calls(13) if GPU.is_real else proposal_calls(3))
def test_any_options_on_the_gpu(call):
    assert_as_the_reference(GPU, *call[:2], **call[2])


GOOD_ARGUMENTS = {
    "cls_prob": np.zeros((1, 24, 2, 3)),
    "bbox_pred": np.zeros((1, 48, 2, 3)),
    "im_info": np.ones((1, 3)),
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"cls_prob": np.zeros((1, 24, 0, 3))}, "at least one cell"),
        ({"scales": (8, 16, 32)}, "cls_prob must have 18 channels"),
        ({"scales": (0, 1, 2, 3)}, "scales must be positive"),
        ({"scales": [1] * 86}, "at most 256 anchors"),
        ({"bbox_pred": np.zeros((1, 48, 3, 2))}, r"bbox_pred must have shape \(1, 48, 2, 3\)"),
        ({"im_info": np.ones(3)}, r"im_info must have shape \(1, 3\)"),
        ({"feature_stride": 0}, "feature_stride must be from 1 to 4,096"),
        ({"rpn_post_nms_top_n": -1}, "rpn_post_nms_top_n must be 0 or more"),
    ],
)
def test_it_refuses_alike_on_each_device(device, change, message):
    with pytest.raises(ValueError, match=message):
        device.call("proposal", **GOOD_ARGUMENTS | change)
