"""The contract of roi_align and its gradient, on both back ends."""

import math

import numpy as np
import pytest
import torch

import samebits
from samebits import reference
from samebits.core.generator import Generator
from tests.devices import CPU, as_numpy, assert_same_bytes, to_nhwc

pytestmark = pytest.mark.usefixtures("few_programs")

MAPS = Generator(1).uniform(-1, 1, 2, 3, 7, 9).astype("f4")
BOXES = np.float32([[0, 1.3, 0.7, 6.1, 5.9], [1, -2.2, 3.1, 4.4, 8.3], [1, 5.5, 1.2, 5.9, 1.9]])


def check(device, maps, boxes, bins, *options, layout="NCHW", grad=None):
    """Both directions against the reference. Returns its results."""
    arrange = to_nhwc if layout == "NHWC" else np.asarray
    pooled = reference.roi_align(maps, boxes, bins, *options)
    assert_same_bytes(device.roi_align(arrange(maps), boxes, bins, *options, layout=layout), arrange(pooled))
    grad = Generator(2).uniform(-1, 1, *pooled.shape).astype(maps.dtype) if grad is None else grad
    spread = reference.roi_align_backward(grad, boxes, maps.shape, *options)
    found = device.roi_align_backward(arrange(grad), boxes, arrange(maps).shape, *options, layout=layout)
    assert_same_bytes(found, arrange(spread))
    return pooled, spread


def test_known_answers(device):
    ramp = np.arange(16, dtype="f4").reshape(1, 1, 4, 4)
    boxes = np.float32([[0, 0, 0, 8, 8]])
    assert_same_bytes(
        device.roi_align(ramp, boxes, 2, 0.5, 2, True), np.float32([[[[2.5, 4.5], [10.5, 12.5]]]])
    )
    spread = device.roi_align_backward(np.float32([[[[4, 8], [12, 16]]]]), boxes, ramp.shape, 0.5, 2, True)
    assert_same_bytes(spread, np.float32([[[[1, 2], [3, 4]]]]).repeat(2, 2).repeat(2, 3))


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize(
    ("dtype", "layout", "ratio", "aligned", "channels"),
    [
        ("f4", "NCHW", 2, True, 3),
        ("f4", "NHWC", 2, False, 20),
        ("f4", "NCHW", -1, False, 17),
        ("f4", "NHWC", 0, True, 2),
        ("f8", "NHWC", 3, True, 16),
        ("f8", "NCHW", -1, True, 1),
        ("f2", "NCHW", 1, False, 16),
        ("f2", "NHWC", -1, True, 9),
    ],
)
def test_types_layouts_and_sampling(device, dtype, layout, ratio, aligned, channels):
    draw = Generator(channels)
    maps = draw.uniform(-1, 1, 2, channels, 7, 10).astype(dtype)
    boxes = draw.regions(40 if device.is_real else 4, 2, 10, 14, "f8")
    check(device, maps, boxes, (3, 4), 0.7, ratio, aligned, layout=layout)


def test_bfloat16_is_widened_and_rounded_once(device):
    maps, boxes = torch.from_numpy(MAPS).bfloat16(), torch.from_numpy(BOXES).bfloat16()
    maps[0, 0, 2, 2], maps[0, 1, 2, 2], maps[1, 2] = math.nan, math.inf, maps[1, 2] * 1e-39

    def narrowed(values):
        return np.where(np.isnan(values), np.int16(0x7FC0), as_numpy(torch.from_numpy(values).bfloat16()))

    pooled = reference.roi_align(maps.float().numpy(), boxes.float().numpy(), (2, 3), 1, 2)
    assert_same_bytes(device.roi_align(maps, boxes, (2, 3), 1, 2), narrowed(pooled))
    grad = torch.from_numpy(pooled).bfloat16()
    spread = reference.roi_align_backward(grad.float().numpy(), boxes.float().numpy(), MAPS.shape, 1, 2)
    assert_same_bytes(device.roi_align_backward(grad, boxes, maps.shape, 1, 2), narrowed(spread))


def test_forms_of_regions(device):
    expected = reference.roi_align(MAPS, BOXES, (2, 2), 1, 2)
    per_image = [BOXES[:1, 1:].astype("f8"), BOXES[1:, 1:]]
    assert_same_bytes(device.roi_align(MAPS, per_image, 2, 1, 2), expected)
    assert_same_bytes(device.roi_align(MAPS, [BOXES[:0, 1:], per_image[1]], 2, 1, 2), expected[1:])
    assert_same_bytes(device.roi_align(MAPS, BOXES[:1, 1:], 2, 1, 2), expected[:1])
    whole = BOXES.astype("i2")
    assert_same_bytes(device.roi_align(MAPS, whole, 2, 1, 2), reference.roi_align(MAPS, whole, (2, 2), 1, 2))
    spread = reference.roi_align_backward(expected[:1], BOXES[:1], MAPS.shape, 1, 2)
    assert_same_bytes(device.roi_align_backward(expected[:1], BOXES[:1, 1:], MAPS.shape, 1, 2), spread)


def test_regions_as_python_lists():
    expected = reference.roi_align(MAPS, BOXES, (2, 2))
    for boxes in (BOXES.tolist(), list(BOXES), [BOXES[:1, 1:].tolist(), BOXES[1:, 1:].tolist()]):
        assert_same_bytes(CPU.roi_align(MAPS, boxes, [2, 2]), expected)
    assert_same_bytes(CPU.roi_align(MAPS, [[], BOXES[1:, 1:].tolist()], 2), expected[1:])
    assert CPU.roi_align(MAPS, [], 2).shape == (0, 3, 2, 2)


def test_a_list_can_name_more_images_than_bfloat16_counts(device):
    maps = np.arange(258, dtype="f4").reshape(-1, 1, 1, 1)
    boxes = [torch.zeros(int(image == 257), 4, dtype=torch.bfloat16) for image in range(258)]
    assert device.roi_align(maps, boxes, 1).item() == 257


BAD_REGIONS = [
    [0, math.nan, 1, 4, 4],
    [0, 1, 1, 4, math.inf],
    [0, 1, -3e38, 4, 3e38],  # its height overflows
    [2, 1, 1, 4, 4],
    [-1, 1, 1, 4, 4],
    [1e30, 1, 1, 4, 4],
    [math.nan, 1, 1, 4, 4],
]


@pytest.mark.parametrize("ratio", [2, -1])
def test_bad_regions_give_nan_and_no_gradient(device, ratio):
    boxes = np.float32([*BAD_REGIONS, [-0.9, 1, 1, 4, 4], [1.9, 1, 1, 4, 4]])
    grad = np.ones((len(boxes), 3, 2, 2), "f4")
    grad[:-2] = math.nan
    pooled, spread = check(device, MAPS, boxes, (2, 2), 1, ratio, grad=grad)
    assert (pooled[:-2].view("u4") == 0x7FC0_0000).all()
    assert np.isfinite(pooled[-2:]).all()
    assert spread.sum() == pytest.approx(24)


def test_4096_samples_along_a_side_are_the_most(device):
    boxes = np.float32([[0, -4000, 1, 96, 3], [0, -4000, 1, 96.001, 3], [1, -2000, -3000, 2096, 1096]])
    pooled, _ = check(device, MAPS, boxes, (1, 1), 1, -1)
    assert np.isnan(pooled).all((1, 2, 3)).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("box", "ratio", "cause"),
    [
        (BAD_REGIONS[0], 2, "a coordinate is not finite"),
        (BAD_REGIONS[2], 2, "it overflows when scaled:"),
        (BAD_REGIONS[3], 2, "its image is not one of the 2"),
        ([0, 0, 0, 1e5, 4], -1, "it overflows when scaled, or needs over 4,096 samples"),
    ],
)
def test_validate_names_the_row(device, box, ratio, cause):
    with pytest.raises(ValueError, match=f"boxes row 3 is bad, as {cause}"):
        device.roi_align(MAPS, np.float32([*BOXES, box, box]), 2, 1, ratio, validate=True)


def test_validate_lets_bad_features_through(device):
    assert np.isnan(device.roi_align(MAPS * np.nan, BOXES, 2, validate=True)).all()


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_samples_on_the_border_count_and_those_beyond_do_not(device, dtype):
    edges = np.array([-1, 7], dtype)
    ys = np.concatenate([edges, np.nextafter(edges, 2 * edges)]) + 0.5
    boxes = np.stack([0 * ys, 0 * ys + 2, ys, 0 * ys + 2, ys], 1)
    pooled, _ = check(device, MAPS.astype(dtype), boxes, (1, 1), 1, 1, True)
    assert pooled.any((1, 2, 3)).tolist() == [True, True, False, False]


def test_no_samples_give_positive_zero(device):
    boxes = np.float32([[0, 2, 2, 2, 5], [0, 5, 1, 2, 5], [0, 5, 5, 1, 1], [0, 50, 50, 60, 60]])
    pooled, spread = check(
        device, MAPS * np.nan, boxes, (2, 2), 1, -1, True, grad=np.full((4, 3, 2, 2), np.nan, "f4")
    )
    assert not pooled.view("u4").any()
    assert not spread.view("u4").any()


def test_a_zero_weight_still_multiplies(device):
    maps = np.ones((1, 1, 3, 3), "f4")
    maps[0, 0, 1, 1] = math.inf
    on_pixels = np.float32([[0, 0.5, 0.5, 0.5, 0.5], [0, 2.5, 2.5, 2.5, 2.5]])
    pooled, spread = check(
        device, maps, on_pixels, (1, 1), 1, 1, True, grad=np.full((2, 1, 1, 1), np.inf, "f4")
    )
    np.testing.assert_array_equal(pooled.ravel(), [np.nan, 1])
    np.testing.assert_array_equal(spread[0, 0], [[np.inf, np.nan, 0], [np.nan, np.nan, 0], [0, 0, np.nan]])


@pytest.mark.parametrize(("dtype", "ratio"), [("f4", 2), ("f8", 3), ("f2", -1)])
def test_bad_values_in_maps_and_gradients(device, dtype, ratio):
    draw = Generator(3)
    grad = draw.spoiled(draw.uniform(-1, 1, 3, 3, 3, 3).astype(dtype), 12)
    check(device, draw.spoiled(MAPS.astype(dtype), 30), BOXES, (3, 3), 1, ratio, grad=grad)


@pytest.mark.parametrize("ratio", [2, 3])
def test_subnormals_are_kept(device, ratio):
    tiny = MAPS * np.float32(1e-42)
    pooled, spread = check(
        device, tiny, BOXES, (2, 2), 1, ratio, grad=tiny.reshape(-1)[:36].reshape(3, 3, 2, 2)
    )
    assert pooled.any()
    assert spread.any()


@pytest.mark.full_if_interpreted
def test_positions_that_round_out_of_order(device):
    """Bins far finer than float32's spacing, astride a pixel edge, and a region whose bins start far away."""
    below, above = np.nextafter(np.float32(4.5), np.float32([0, 9]))
    boxes = np.float32([[0, below, below, above, above], [0, above, 1, below, 5], [1, -3e7, 1, 3e7, 5]])
    check(device, MAPS, boxes, (5, 7), 1, 3, True)


@pytest.mark.parametrize("sides", [(1, 1), (1, 6), (5, 1)])
def test_maps_of_one_row_or_column(device, sides):
    draw = Generator(4)
    check(device, draw.uniform(-1, 1, 1, 16, *sides).astype("f4"), draw.regions(3, 1, *sides), (2, 2), 1, 2)


@pytest.mark.parametrize("ratio", [2, -1])
@pytest.mark.parametrize(("images", "channels", "regions"), [(2, 3, 0), (2, 0, 3), (0, 3, 3)])
def test_empty_input(device, images, channels, regions, ratio):
    check(device, MAPS[:images, :channels], BOXES[:regions], (2, 3), 1, ratio)


VIEWS = {
    "channels last": lambda values: values.contiguous(memory_format=torch.channels_last),
    "unaligned channels": lambda values: values.contiguous(memory_format=torch.channels_last)[:, 1:17],
    "every other channel": lambda values: values[:, ::2],
    "cropped": lambda values: values[..., 1:, :-2],
    "transposed": lambda values: values.mT,
    "expanded": lambda values: values[:1, :1].expand(values.shape),
}


@pytest.mark.parametrize("name", VIEWS)
def test_strided_input(device, name):
    view = VIEWS[name](device.put(torch.from_numpy(Generator(5).uniform(-1, 1, 2, 32, 4, 5).astype("f4"))))
    boxes = device.put(torch.from_numpy(BOXES[:2].T.copy())).T
    with device.quiet():
        pooled = samebits.roi_align(view, boxes, 5, 0.5, 2)
        spread = samebits.roi_align_backward(view, boxes, (2, view.shape[1], 4, 4), 0.5, 1)
    assert pooled.is_contiguous()
    assert spread.is_contiguous()
    assert_same_bytes(as_numpy(pooled), reference.roi_align(as_numpy(view), BOXES[:2], (5, 5), 0.5, 2))
    assert_same_bytes(
        as_numpy(spread), reference.roi_align_backward(as_numpy(view), BOXES[:2], spread.shape, 0.5, 1)
    )


def test_numpy_storage_of_any_kind():
    maps = Generator(6).uniform(-1, 1, 2, 20, 7, 9).astype("f4")
    expected = reference.roi_align(maps, BOXES, (3, 3))
    read_only = np.frombuffer(b"x" + maps.tobytes(), "f4", offset=1).reshape(maps.shape)
    for stored in (read_only, maps.astype(">f4"), maps[:, ::-1].copy()[:, ::-1], np.asfortranarray(maps)):
        assert_same_bytes(CPU.roi_align(stored, BOXES, 3), expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"input": MAPS[0]}, ValueError, r"input must have shape \(N, C, H, W\), got \(3, 7, 9\)"),
        ({"input": MAPS[:, :, :0]}, ValueError, "input must have a height and width from 1 to 1,048,576"),
        (
            {"input": MAPS.astype("u1")},
            TypeError,
            "input must hold float16, bfloat16, float32 or float64, got uint8",
        ),
        (
            {"boxes": np.zeros((3, 6))},
            ValueError,
            r"boxes must have shape \(K, 5\) or \(K, 4\).* got \(3, 6\)",
        ),
        ({"boxes": [BOXES]}, ValueError, r"boxes\[0\] must have shape \(N, 4\), got \(3, 5\)"),
        ({"boxes": [BOXES[:, 1:]] * 3}, ValueError, "at most one entry for each of the 2 images, got 3"),
        ({"output_size": 0}, ValueError, "output_size must be from 1 to 4,096 along each side, got 0"),
        ({"output_size": (1, 2, 3)}, ValueError, r"output_size must be an integer or \(height, width\)"),
        ({"output_size": (2.0, 2)}, TypeError, "output_size must be an integer, got float"),
        ({"spatial_scale": math.inf}, ValueError, "spatial_scale must be finite, got inf"),
        ({"spatial_scale": "1"}, TypeError, "spatial_scale must be a real number, got str"),
        ({"sampling_ratio": 4097}, ValueError, "sampling_ratio must be at most 4,096, got 4,097"),
        ({"sampling_ratio": 2.0}, TypeError, "sampling_ratio must be an integer, got float"),
        ({"aligned": "no"}, TypeError, "aligned must be True or False, got 'no'"),
        ({"layout": "nhwc"}, ValueError, "layout must be 'NCHW' or 'NHWC', got 'nhwc'"),
    ],
)
def test_refusals(device, change, error, message):
    arguments = {"input": MAPS, "boxes": BOXES, "output_size": (2, 2), "sampling_ratio": 2}
    samebits.roi_align(**arguments)  # a check that has passed must not excuse an argument that compares equal
    with pytest.raises(error, match=message):
        samebits.roi_align(**{name: device.move(value) for name, value in {**arguments, **change}.items()})


@pytest.mark.parametrize(
    ("grad", "shape", "message"),
    [
        ((2, 3, 2, 2), MAPS.shape, r"grad must have a row for each of the 3 boxes, got \(2, 3, 2, 2\)"),
        ((3, 4, 2, 2), MAPS.shape, r"grad must have shape \(K, 3, PH, PW\), got \(3, 4, 2, 2\)"),
        ((3, 3, 2, 2), (3, 7, 9), r"input_shape must have shape \(N, C, H, W\)"),
        ((3, 3, 2, 2), (2, 3, 2**20, 2**20), "input_shape must have at most .* 34,359,738,368 values"),
    ],
)
def test_backward_refusals(device, grad, shape, message):
    with pytest.raises(ValueError, match=message):
        device.roi_align_backward(np.zeros(grad, "f4"), BOXES, shape)


def test_a_result_past_the_limit_is_refused_before_any_work():
    with pytest.raises(ValueError, match="at most 1,073,741,824 bins"):
        samebits.roi_align(MAPS, np.zeros((65, 5)), 4096)


def test_an_option_held_in_a_tensor_is_read_at_each_call():
    scale = torch.tensor(1.0)
    samebits.roi_align(MAPS, BOXES, 2, scale)
    assert_same_bytes(
        samebits.roi_align(MAPS, BOXES, 2, scale.fill_(0.5)), reference.roi_align(MAPS, BOXES, (2, 2), 0.5)
    )
