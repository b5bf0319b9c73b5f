"""multiscale_roi_align, and the modules of samebits.torch."""

import copy
import math

import numpy as np
import pytest
import torch
import torchvision
from torchvision.ops.poolers import LevelMapper

import samebits
import samebits.torch
from samebits import reference
from samebits.core.generator import Generator
from samebits.ops.roi_align.pyramid import checked_levels
from samebits.ops.roi_align.reference import DEFAULT_LEVEL_BOUNDS
from tests.devices import CPU, as_numpy, assert_same_bytes, to_nhwc

pytestmark = pytest.mark.usefixtures("few_programs")

SCALES = [1 / 4, 1 / 8, 1 / 16, 1 / 32]


def levels_chosen(device, areas, scales=SCALES, dtype="f4", **options):
    """Each map holds its own number, and each box is one pixel high, so that its area is exact."""
    maps = [np.full((1, 1, 1, 1), level, dtype) for level in range(len(scales))]
    halves = np.array(areas, dtype) / 2
    boxes = np.stack([-halves, 0 * halves, halves, 0 * halves + 1], 1)
    return device.call("multiscale_roi_align", maps, boxes, 1, scales, 1, **options).ravel().round().tolist()


def pyramid(draw, channels=2, dtype="f4"):
    return [draw.uniform(-1, 1, 2, channels, 96 >> level, 128 >> level).astype(dtype) for level in range(4)]


def test_the_default_bounds(device):
    areas = [-5e4, 0, *np.nextafter(DEFAULT_LEVEL_BOUNDS, 0), *DEFAULT_LEVEL_BOUNDS, 1e9]
    assert levels_chosen(device, areas) == [0, 0, 0, 1, 2, 1, 2, 3, 3]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("side", "level"), [(224, 4), (160, 3), (56, 2), (300, 5)])
def test_bounds_follow_the_formula_of_torchvision(dtype, side, level):
    number, due = np.dtype(dtype).type, [0, 1, 2, 1, 2, 3]
    bounds = number([each.min_area for each in checked_levels(SCALES, 4, side, level, dtype == "f8")[1:]])
    areas = np.concatenate([np.nextafter(bounds, 0), bounds])
    log2 = np.log2(np.longdouble(np.sqrt(areas) / number(side))).astype(dtype)
    assert (np.floor(level + log2 + number(1e-6)) - 2).tolist() == due
    assert levels_chosen(CPU, areas, dtype=dtype, canonical_scale=side, canonical_level=level) == due
    # On some processors PyTorch's square root is a unit off, which moves torchvision's own bounds that far.
    areas = np.concatenate([bounds - 4 * np.spacing(bounds), bounds + 4 * np.spacing(bounds)])
    boxes = torch.from_numpy(np.stack([0 * areas, 0 * areas, areas, 0 * areas + 1], 1))
    assert LevelMapper(2, 5, side, level)([boxes]).tolist() == due


@pytest.mark.parametrize(
    ("scales", "levels"),
    [
        ([1 / 16], [0, 0, 0, 0]),
        ([1 / 4, 1 / 16], [0, 1, 1, 1]),
        ([1 / 4, 1 / 8, 1 / 8], [0, 1, 1, 1]),
        ([0.1, 0.05], [0, 0, 1, 1]),
    ],
)
def test_unusual_pyramids(scales, levels):
    assert levels_chosen(CPU, [100**2, 200**2, 400**2, 800**2], scales) == levels


@pytest.mark.parametrize(("ratio", "layout"), [(2, "NCHW"), (-1, "NHWC")])
def test_against_the_reference(device, ratio, layout):
    draw = Generator(1)
    maps, boxes = pyramid(draw), draw.regions(30, 2, 600, 700)
    boxes[3, 2], boxes[4, 0] = math.nan, 2
    maps[2] = maps[2].astype("f2")  # autocast can leave levels in different types
    expected = reference.multiscale_roi_align(
        [level.astype("f4") for level in maps], boxes, (4, 5), SCALES, sampling_ratio=ratio
    )
    if layout == "NHWC":
        maps, expected = list(map(to_nhwc, maps)), to_nhwc(expected)
    assert_same_bytes(
        device.call("multiscale_roi_align", maps, boxes, (4, 5), SCALES, ratio, layout=layout), expected
    )


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize("ratio", [2, 0])
def test_the_module_and_its_gradient_equal_torchvision(device, ratio):
    draw = Generator(2)
    channels, count = (40, 100) if device.is_real else (1, 0)
    maps = [torch.from_numpy(level) for level in pyramid(draw, channels)]
    boxes = np.vstack(
        [
            [[9, 9, 9 + side, 9 + side] for side in (50.1, 150.2, 300.3, 460.4)],
            draw.regions(count, 1, 384, 512)[:, 1:],
        ]
    )
    boxes[:, 2:] = np.maximum(boxes[:, :2], boxes[:, 2:])
    boxes = list(torch.from_numpy(boxes).float().tensor_split([3]))
    grad = torch.from_numpy(draw.uniform(-1, 1, count + 4, channels, 4, 4).astype("f4"))

    def results(kind, device):
        place = device.put
        features = [place(level.clone()).requires_grad_() for level in maps]
        named = {
            "0": features[0],
            "unused": features[0],
            "1": features[1],
            "2": features[2],
            "3": features[3],
        }
        pooled = kind(["3", "2", "1", "0"], 4, ratio)(
            named, list(map(place, boxes)), [(384, 500), (300, 512)]
        )
        return map(as_numpy, (pooled, *device.gradients(pooled, features, place(grad))))

    expected = list(results(torchvision.ops.MultiScaleRoIAlign, CPU))
    with device.quiet():
        for found, due in zip(results(samebits.torch.MultiScaleRoIAlign, device), expected, strict=True):
            assert due.any()
            assert_same_bytes(found, due)


def test_the_module_keeps_the_scales_of_its_first_call():
    module, boxes = samebits.torch.MultiScaleRoIAlign(["a"], 2, 2), [torch.zeros(1, 4)]
    with pytest.raises(ValueError, match=r"x must hold one of the maps \['a'\], got \['b'\]"):
        module({"b": torch.ones(1, 1, 8, 8)}, boxes, [(30, 30)])
    with pytest.raises(ValueError, match="image_shapes must hold"):
        module({"a": torch.ones(1, 1, 8, 8)}, boxes, [])
    for height in (30, 300):
        module({"a": torch.ones(1, 1, 8, 8)}, boxes, [(height, 30)])
        assert copy.deepcopy(module).scales == [0.25]


def test_the_single_map_module_equals_torchvision():
    maps, boxes = (
        torch.from_numpy(pyramid(Generator(3))[2]),
        torch.from_numpy(Generator(3).regions(9, 2, 48, 64)),
    )
    ours, theirs = (library.RoIAlign((3, 2), 0.5, 2, True) for library in (samebits.torch, torchvision.ops))
    assert_same_bytes(ours(maps, boxes).numpy(), theirs(maps, boxes).numpy())
    assert repr(ours) == repr(theirs)


MAP = np.zeros((1, 2, 4, 4), "f4")


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"features": MAP}, TypeError, "features must be a list of maps"),
        ({"features": []}, ValueError, "features must hold at least one map"),
        (
            {"features": [MAP, MAP[:, :1]]},
            ValueError,
            r"features\[0\] and features\[1\] must have the same images",
        ),
        ({"features": [MAP, MAP.astype("f8")]}, TypeError, "all features or none must be float64"),
        ({"scales": 0.25}, TypeError, "scales must be a list of numbers, got float"),
        ({"scales": [0.25]}, ValueError, "one number for each of the 2 maps, got 1"),
        ({"scales": [0.125, 0.25]}, ValueError, "from the finest map to the coarsest"),
        ({"scales": [0.25, 0]}, ValueError, "scales must be positive"),
        ({"canonical_scale": 0}, ValueError, "canonical_scale must be from"),
        (
            {"boxes": np.float32([[0, 0, 1, 1], [0, 0, 1e6, 1e6]]), "validate": True},
            ValueError,
            "boxes row 1 is bad",
        ),
    ],
)
def test_refusals(device, change, error, message):
    arguments = {
        "features": [MAP, MAP],
        "boxes": np.zeros((1, 4)),
        "output_size": 2,
        "scales": SCALES[:2],
        **change,
    }
    with pytest.raises(error, match=message), device.quiet():
        samebits.multiscale_roi_align(**{name: device.move(value) for name, value in arguments.items()})
