"""The gradients of sampling: their values, their order of summation, and their way through autograd."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad

import samebits
from samebits import nn
from samebits.core.generator import Generator
from samebits.ops.layers.samples import channels_last
from samebits.ops.sampling import reference
from samebits.ops.sampling.params import GRID_MODES, PADDING_MODES
from samebits.ops.sampling.samples import FILTERS
from samebits.runtime import replay
from tests.devices import CPU, GPU, as_numpy, assert_same_bytes, leaf, needs_gpu
from tests.layers.calls import ones, refuses

each_kind = pytest.mark.parametrize(("mode", "padding"), list(itertools.product(GRID_MODES, PADDING_MODES)))


def call_of(images, channels, sides, grid_sides, reach=1.2, dtype="f4"):
    """An incoming gradient, images and a grid."""
    draw = Generator(channels)
    grad, x = (draw.numbers(dtype, images, channels, *each) for each in (grid_sides, sides))
    return grad, x, draw.uniform(-reach, reach, images, *grid_sides, 2).astype(dtype)


def tracked(*arrays):
    return [torch.from_numpy(each).requires_grad_() for each in arrays]


@each_kind
@pytest.mark.parametrize("aligned", [False, pytest.param(True, marks=pytest.mark.full)])
def test_grid_sample_passes_gradcheck(mode, padding, aligned):
    inputs = tracked(*call_of(1, 2, (3, 4), (2, 4), 2.5, "f8")[1:])
    assert torch.autograd.gradcheck(
        lambda *both: nn.grid_sample(*both, mode, padding, aligned), inputs, check_batched_grad=True
    )


@pytest.mark.parametrize("name", FILTERS)
def test_interpolate_passes_gradcheck_twice(name):
    def resize(x):
        return nn.interpolate(x, (2, 5), **FILTERS[name])

    inputs = tracked(Generator(1).numbers("f8", 1, 1, 5, 3))
    assert torch.autograd.gradcheck(resize, inputs, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(resize, inputs)


@pytest.mark.parametrize("name", FILTERS)
def test_interpolate_is_close_to_pytorchs_gradient(name):
    (x,) = tracked(Generator(1).numbers("f4", 1, 2, 48, 64))
    for size in (96, 128), (83, 107), (21, 29):
        grad = torch.from_numpy(Generator(2).uniform(-1, 1, 1, 2, *size).astype("f4"))
        found, due = (
            torch.autograd.grad(each.interpolate(x, size, **FILTERS[name]), x, grad) for each in (nn, F)
        )
        torch.testing.assert_close(found, due, rtol=0, atol=1e-4)


@pytest.mark.parametrize("padding", PADDING_MODES)
@pytest.mark.parametrize("aligned", [False, True])
def test_on_edges_and_centres_the_slope_is_pytorchs(padding, aligned):
    x = Generator(1).numbers("f8", 1, 1, 4 + aligned, 4 + aligned)
    inputs = tracked(x, np.stack(np.meshgrid(*[np.arange(-28, 29) / 8] * 2), -1)[None])
    found, due = (
        torch.autograd.grad(library.grid_sample(*inputs, "bilinear", padding, aligned).sum(), inputs)
        for library in (nn, F)
    )
    torch.testing.assert_close(found, due, rtol=1e-12, atol=1e-12)


@pytest.mark.full_if_interpreted
def test_a_cell_is_summed_in_pieces_of_32(device):
    """The second piece's ones would each be lost beside 2^24."""
    grad = np.float32([2**24, *[1] * 63]).reshape(1, 1, 1, 64)
    found, _ = device.call("grid_sample_backward", grad, ones(1, 1, 1, 1), np.zeros((1, 1, 64, 2), "f4"))
    assert found.item() == 2**24 + 32


@pytest.mark.full_if_interpreted
def test_channels_are_summed_in_eight_lanes(device):
    """The ones of the first lane are lost beside 2^24, and the others meet it in pairs or more."""
    grad = np.float32([2**24, *[1] * 15]).reshape(1, 16, 1, 1)
    x = np.tile(np.float32([0, 1]), (1, 16, 1, 1))
    _, found = device.call(
        "grid_sample_backward", grad, x, np.zeros((1, 1, 1, 2), "f4"), "bilinear", "border"
    )
    assert found.ravel().tolist() == [2**24 + 14, 0]


@each_kind
@pytest.mark.full_if_interpreted
def test_places_that_are_no_numbers_or_far_away(device, mode, padding):
    grid = np.float32([[[[np.nan, 0], [0, np.nan], [np.inf, 0], [1e30, -1e30]]]])
    x = np.arange(4, dtype="f4").reshape(1, 1, 2, 2)
    images, places = device.call("grid_sample_backward", ones(1, 1, 1, 4), x, grid, mode, padding)
    assert images.sum() == {"zeros": 0, "border": 2, "reflection": 1}[padding]
    unknown = [True, True, padding == "reflection", False] if mode == "bilinear" else [False] * 4
    assert np.isnan(places[0, 0]).tolist() == [[each] * 2 for each in unknown]


def test_a_sample_outside_ignores_its_gradient(device):
    found = device.call(
        "grid_sample_backward", np.inf * ones(1, 1, 1, 1), ones(1, 1, 2, 2), 3 * ones(1, 1, 1, 2)
    )
    assert_same_bytes(found, (np.zeros((1, 1, 2, 2), "f4"), np.zeros((1, 1, 1, 2), "f4")))


@pytest.mark.parametrize(("images", "channels", "rows"), [(0, 2, 3), (2, 0, 3), (2, 2, 0)])
def test_nothing_to_sample(device, images, channels, rows):
    call = ones(images, channels, rows, 2), ones(images, channels, 4, 4), np.nan * ones(images, rows, 2, 2)
    assert_same_bytes(device.call("grid_sample_backward", *call), reference.grid_sample_backward(*call))


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize("crowd", [3, 40, 10**4])
@pytest.mark.parametrize("columns", [4, 32])
def test_crowded_cells_in_several_chunks(device, tune, crowd, columns):
    tune("sampling.cuda.sorting", MAX_CROWD=crowd, BLOCK=32)
    call = call_of(2, 5, (2, 1), (288 // columns, columns))
    assert_same_bytes(device.call("grid_sample_backward", *call), reference.grid_sample_backward(*call))


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize("layouts", list(itertools.product([np.asarray, channels_last], repeat=2)))
def test_the_result_has_the_images_layout(device, layouts):
    grad, x, grid = call_of(1, 12, (3, 9), (2, 33))
    found = device.call("grid_sample_backward", layouts[0](grad), layouts[1](x), grid)
    assert_same_bytes(found, reference.grid_sample_backward(grad, x, grid))
    assert found[0].strides == layouts[1](x).strides


@pytest.mark.parametrize(
    ("channels", "sides", "grid_sides", "reach"),
    [(32, (40, 40), (500, 4), 1.1), (9, (3, 1100), (70, 130), 1.5), (3, (90, 70), (200, 300), 0.03)],
)
def test_large_calls_alone_and_in_a_batch(fast_device, channels, sides, grid_sides, reach):
    call = call_of(3, channels, sides, grid_sides, reach)
    found = fast_device.call("grid_sample_backward", *call, "bilinear", "border")
    for at in range(3):
        alone = CPU.call("grid_sample_backward", *(each[at : at + 1] for each in call), "bilinear", "border")
        assert_same_bytes(tuple(each[at : at + 1] for each in found), alone)
    due = torch.ops.aten.grid_sampler_2d_backward(*map(torch.from_numpy, call), 0, 1, False, [True, False])[0]
    assert np.linalg.norm(found[0] - due.numpy()) < 1e-4 * due.norm()


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize("name", ["nearest", "bicubic", "bilinear-antialiased"])
@pytest.mark.parametrize("terms", [0, 10**6])
def test_resizing_in_one_pass_or_two(device, tune, name, terms):
    tune("sampling.cuda.resizing_gradient", MAX_TERMS_IN_ONE_PASS=terms)
    grad = Generator(1).numbers("f4", 1, 8, 13, 3)
    for each in grad, channels_last(grad):
        call = each, (2, 7), (13, 3)
        found = device.call("interpolate_backward", *call, **FILTERS[name])
        assert_same_bytes(found, reference.interpolate_backward(*call, **FILTERS[name]))


@pytest.mark.parametrize("wanted", [(True, True), (True, False), (False, True)])
def test_through_autograd_after_a_step_in_place(device, wanted):
    grad, *arrays = call_of(1, 2, (3, 4), (2, 2))
    inputs = [leaf(device, each).requires_grad_(want) for each, want in zip(arrays, wanted, strict=True)]
    with device.quiet(), device.in_autograd():
        result = nn.grid_sample(*inputs).neg_()
        found = device.gradients(
            result, list(itertools.compress(inputs, wanted)), device.put(torch.tensor(-grad))
        )
    due = reference.grid_sample_backward(grad, *arrays)
    assert_same_bytes(as_numpy(found), tuple(itertools.compress(due, wanted)))


def test_a_write_before_the_backward_pass_raises_or_changes_nothing():
    grad, x, grid = call_of(1, 2, (3, 4), (2, 2))
    (image,), due = tracked(x), reference.grid_sample_backward(grad, x, grid)[0]
    results = nn.grid_sample(image, grid), nn.grid_sample(image, tensor := torch.tensor(grid))
    grid[:] = tensor[:] = 0
    assert_same_bytes(as_numpy(torch.autograd.grad(results[0], image, torch.tensor(grad))), (due,))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        results[1].sum().backward()


@pytest.mark.parametrize("as_op", [False, True])
def test_a_second_derivative_of_grid_sample_raises_by_name(as_op):
    pytest.importorskip("samebits.torch")
    inputs = tracked(*call_of(1, 2, (3, 4), (2, 2))[1:])
    result = (torch.ops.samebits if as_op else nn).grid_sample(*inputs, "bilinear", "zeros", None)
    for first in torch.autograd.grad(result.sum(), inputs, create_graph=True):
        with pytest.raises(NotImplementedError, match="grid_sample has no second derivative"):
            first.sum().backward()


def test_so_does_forward_mode():
    _, x, grid = map(torch.from_numpy, call_of(1, 2, (3, 4), (2, 2)))
    with forward_ad.dual_level():
        with pytest.raises(NotImplementedError, match="grid_sample has no forward-mode"):
            nn.grid_sample(x, forward_ad.make_dual(grid, grid))
        with pytest.raises(NotImplementedError, match="interpolate has no forward-mode"):
            nn.interpolate(forward_ad.make_dual(x, x), 2)


def test_and_torch_func():
    _, x, grid = map(torch.from_numpy, call_of(1, 2, (3, 4), (2, 2)))
    with pytest.raises(TypeError, match="Call samebits outside the transform"):
        torch.func.grad(lambda places: nn.grid_sample(x, places).sum())(grid)
    with pytest.raises(TypeError, match="Call samebits outside the transform"):
        torch.func.grad(lambda image: nn.interpolate(image, 2).sum())(x)


def test_the_mode_still_refuses_a_backward_pass_through_pytorchs_functions():
    with samebits.torch.reproducible():
        result = F.interpolate(torch.ones(1, 1, 2, 2, requires_grad=True), 3)
    with pytest.raises(NotImplementedError, match="forward only"):
        result.sum().backward()


@needs_gpu
def test_on_a_gpu_they_are_replayed_and_never_wait():
    grad, x, grid = call_of(2, 8, (9, 9), (50, 4))
    calls = ("grid_sample_backward", grad, x, grid), ("interpolate_backward", x, (4, 5), 9, None, "bicubic")
    for name, *arguments in calls:
        replay.REPLAYS.clear()
        function, graph = samebits.runtime.entry.EAGER[name], torch.cuda.CUDAGraph()
        function(*(moved := GPU.move(arguments)))
        with torch.cuda.graph(graph):
            result = function(*moved)
        moved[0].neg_()
        graph.replay()
        assert_same_bytes(as_numpy(result), function(-arguments[0], *arguments[1:]))
        assert [again is not None for again in replay.REPLAYS.values()] == [True]


X, GRID = ones(1, 2, 4, 4), ones(1, 3, 3, 2)


@pytest.mark.parametrize(
    ("error", "message", "operator", "arguments"),
    [
        (
            ValueError,
            r"grad must have the result's shape \(1, 2, 3, 3\)",
            "grid_sample_backward",
            (X, X, GRID),
        ),
        (TypeError, "grad must hold float32", "grid_sample_backward", (X.astype("f8"), X, GRID)),
        (ValueError, r"grad must have the result's shape \(1, 2, 5, 5\)", "interpolate_backward", (X, 2, 5)),
        (ValueError, "height and width of input must be from 1", "interpolate_backward", (X, 0, 4)),
    ],
)
def test_errors(device, error, message, operator, arguments):
    refuses(device, error, message, operator, *arguments)
