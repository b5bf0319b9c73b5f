"""What holds for all layers alike, on the random calls of their records."""

import contextlib
import functools
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

import samebits
from samebits.core.generator import Generator
from samebits.ops.layers.samples import channels_last
from samebits.ops.registry import RECORDS
from samebits.ops.sampling.params import GRID_MODES, PADDING_MODES
from samebits.runtime.entry import LAYERS, PUBLIC
from tests.calls import CALLS, converted
from tests.devices import GPU, as_numpy, assert_same_bytes
from tests.layers.calls import NAMES, cast, each_layer, on_tensors, random_call, results, tamed
from tests.records.soak import laid_out, switched


def _interpolate(x, size=None, factors=None, **options):
    """Around two faults of PyTorch's CPU: antialiasing to one column, and small images' odd factors."""
    if options.get("antialias"):
        sides = {"size": size} if factors is None else {"scale_factor": factors}
        return F.interpolate(channels_last(x.repeat(1, 2, 1, 1)), **sides, **options)[:, : x.shape[1]]
    if options["mode"] == "nearest" and factors:
        x = F.interpolate(x.repeat_interleave(130, 3), None, (factors[0], 1), **options)[..., ::130]
        return F.interpolate(x.repeat_interleave(130, 2), None, (1, factors[1]), **options)[:, :, ::130]
    return F.interpolate(x, size, factors, **options)


def _interpolate_backward(grad, input_size, *sizes, **options):
    """The transpose of PyTorch's forward pass. At some odd factors, its own backward pass is not that."""
    rows, columns = (torch.eye(side, dtype=grad.dtype) for side in input_size)
    down = _interpolate(rows[:, None, :, None].repeat(1, 1, 1, len(columns)), *sizes, **options)
    along = _interpolate(columns[:, None, None].repeat(1, 1, len(rows), 1), *sizes, **options)
    return down[:, 0, :, 0] @ grad @ along[:, 0, 0].T


def _grid_sample_backward(grad, x, grid, mode, padding, aligned, *wanted):
    options = GRID_MODES.index(mode), PADDING_MODES.index(padding), aligned, [True, True]
    both = torch.ops.aten.grid_sampler_2d_backward(grad, x, grid, *options)
    return tuple(each[: len(each) * want] for each, want in zip(both, wanted, strict=True))


PEERS = {
    "interpolate": _interpolate,
    "interpolate_backward": _interpolate_backward,
    "grid_sample_backward": _grid_sample_backward,
    "scaled_dot_product_attention": sdpa_kernel(SDPBackend.MATH)(F.scaled_dot_product_attention),
    "sum_over": torch.sum,
    "mean_over": torch.mean,
    "adaptive_max_pool2d": functools.partial(F.adaptive_max_pool2d, return_indices=True),
    "topk": lambda x, k, dim, largest: tuple(
        each.narrow(dim, 0, k) for each in x.sort(stable=True, dim=dim, descending=largest)
    ),
    "sort": lambda x, dim, descending: x.sort(stable=True, dim=dim, descending=descending),
    "batch_norm": lambda x, *others: torch.native_batch_norm(x, *others[2:], *others[:2], False, 0, 1e-5)[0],
    "group_norm": lambda x, *others, eps: torch.group_norm(x, *others, eps),
}
EPISODES = [
    pytest.param(range(12), id="few"),
    pytest.param(range(12, 150), id="many", marks=pytest.mark.full),
]
each_public_layer = pytest.mark.parametrize("name", [name for name in CALLS if CALLS[name][0] in LAYERS])


def test_the_public_names():
    assert sorted(samebits.nn.__all__) == sorted(LAYERS & PUBLIC.keys())
    assert all(hasattr(F, name) or name == "matmul" for name in samebits.nn.__all__)
    assert not LAYERS & set(dir(samebits))


@each_layer
@pytest.mark.parametrize("episodes", EPISODES)
def test_the_reference_on_both_sides_of_each_switch(name, episodes):
    for episode in episodes:
        inputs, options = random_call(name, episode, 3 + episode % 12)
        inputs = (
            cast(inputs, torch.float32)
            if inputs[0].dtype == torch.bfloat16 or inputs[0].numel() > 300
            else inputs
        )
        with switched(RECORDS[name], episode):
            found = as_numpy(results(name, inputs, options))
        assert_same_bytes(found, tuple(tree_leaves(RECORDS[name].reference(*as_numpy(inputs), **options))))


@pytest.mark.parametrize("name", [name for name in NAMES if not name.endswith("wise")])
def test_close_to_pytorch(name):
    peer = PEERS.get(name) or getattr(F, name, None) or getattr(torch, name)
    for episode in range(30 if name == "interpolate_backward" else 60):  # whose peer is slow
        inputs, options = random_call(name, episode, 20)
        inputs = tamed(inputs, torch.float64)
        options = {**options, **({"eps": 0.01} if "eps" in options else {})}
        with warnings.catch_warnings(action="ignore"):
            expected = tree_leaves(
                tuple(each) if isinstance(each := peer(*inputs, **options), tuple) else each
            )
        for found, due in zip(results(name, inputs, options), expected, strict=True):
            torch.testing.assert_close(found, due, rtol=1e-9, atol=1e-9)


def _awkward(array):
    """Backwards along every axis, read-only, unaligned and in the other byte order, in turn."""
    backwards = np.flip(np.flip(array).copy()) if array.ndim else array.copy()
    backwards.flags.writeable = False
    fields = np.zeros(array.shape, [("pad", "u1"), ("value", array.dtype)])
    fields["value"] = array
    return backwards, fields["value"], array.astype(array.dtype.newbyteorder())


@each_layer
def test_any_layout_and_thread_count_on_the_cpu(name):
    for episode in range(8):
        inputs, options = random_call(name, episode, 10**9)
        inputs = cast(inputs, torch.float32)
        expected = as_numpy(results(name, inputs, options))
        for threads, layout in enumerate(["reversed", "spaced", "shifted", "channels-last"], 1):
            samebits.set_num_threads(threads)
            moved = on_tensors(lambda each, layout=layout: laid_out(each, layout, torch.clone), inputs)
            assert_same_bytes(as_numpy(results(name, moved, options)), expected)
        samebits.set_num_threads(None)
        for way in range(3):
            arrays = on_tensors(lambda each, way=way: _awkward(each.numpy())[way], inputs)
            assert_same_bytes(results(name, arrays, options), expected)


@each_layer
@pytest.mark.full_if_interpreted
def test_values_that_repeat_by_a_stride_of_zero(device, name):
    for axis in (0, -1):
        inputs, options = random_call(name, axis + 1, 4)

        def repeated(tensor, axis=axis):
            return tensor.narrow(axis, 0, 1).expand_as(tensor) if tensor.ndim else tensor

        expected = as_numpy(
            results(name, on_tensors(lambda each: repeated(each).contiguous(), inputs), options)
        )
        with device.quiet(), device.in_autograd():
            found = results(name, on_tensors(lambda each: repeated(device.put(each)), inputs), options)
        assert_same_bytes(as_numpy(found), expected)


@each_layer
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_are_widened_and_the_result_rounded_once(name, dtype):
    inputs, options = random_call(name, 1)
    inputs = tamed(on_tensors(lambda each: each if each.dtype == torch.bool else each.float(), inputs), dtype)
    wide = results(name, cast(inputs, torch.float64 if name.endswith("_over") else torch.float32), options)
    for found, due in zip(results(name, inputs, options), cast(wide, dtype), strict=True):
        torch.testing.assert_close(found, due, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in PUBLIC])
def test_an_inner_layers_op(name):
    """The public ones are among the calls of `tests/torch`."""
    pytest.importorskip("samebits.torch")
    inputs, options = random_call(name, 2, 4)
    inputs = on_tensors(torch.abs, inputs)  # opcheck takes a NaN for a difference
    checks = torch.library.opcheck(
        getattr(torch.ops.samebits, name).default, tamed(inputs, torch.float32), options
    )
    assert set(checks.values()) == {"SUCCESS"}


def _tracked(device, name):
    def convert(array):
        return torch.tensor(array, device=device, requires_grad=array.dtype.kind == "f")

    operator, *call = CALLS[name]
    return PUBLIC[operator], *converted(convert, call)


@each_public_layer
def test_grad_mode_gives_the_same_bytes_and_a_missing_gradient_raises(real_device, name):
    function, inputs, options = _tracked(real_device, name)
    with torch.inference_mode():
        expected = function(*inputs, **options)
    result = function(*inputs, **options)
    assert_same_bytes(as_numpy(result), as_numpy(expected))
    refusal = pytest.raises(NotImplementedError, match=f"{function.__name__} is forward only")
    with contextlib.nullcontext() if RECORDS[function.__name__].gradient else refusal:
        result.relu_().sum().backward()


def test_so_it_is_under_torch_compile(real_device):
    function, inputs, options = _tracked(real_device, "linear")
    result = torch.compile(function, fullgraph=True, backend="aot_eager")(*inputs, **options)
    assert_same_bytes(as_numpy(result), as_numpy(function(*inputs, **options)))
    with pytest.raises(NotImplementedError, match="linear is forward only"):
        result.sum().backward()


def test_an_inner_layer_with_indices_refuses_a_gradient_too():
    values, indices = RECORDS["topk"].function(torch.ones(3, requires_grad=True), 2)
    assert not indices.requires_grad
    with pytest.raises(NotImplementedError, match="topk is forward only"):
        values.sum().backward()


IMAGE_LAYERS = {
    "conv2d": (Generator(1).numbers("f4", 8, 8, 3, 3),),
    "conv_transpose2d": (Generator(1).numbers("f4", 8, 8, 2, 2), None, 2),
    "group_norm": (2,),
    "batch_norm": (np.ones(8, "f4"),) * 2,
    "interpolate": (None, 1.5, "bilinear"),
    "avg_pool2d": (2,),
    "elementwise": ("silu",),
}


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_a_channels_last_image_stays_so(device, name):
    image = Generator(2).numbers("f4", 1, 8, 4, 4)
    plain, packed = (device.call(name, each, *IMAGE_LAYERS[name]) for each in (image, channels_last(image)))
    assert_same_bytes(packed, plain)
    assert plain.flags.c_contiguous
    assert packed.transpose(0, 2, 3, 1).flags.c_contiguous


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_no_images(device, name):
    one, none = (device.call(name, np.ones((count, 8, 4, 4), "f4"), *IMAGE_LAYERS[name]) for count in (1, 0))
    assert_same_bytes(none, one[:0])


@pytest.mark.parametrize("name", IMAGE_LAYERS)
def test_an_image_alone_and_in_a_batch(fast_device, name):
    images = Generator(2).numbers("f4", 9, 8, 60, 70)
    together = fast_device.call(name, images, *IMAGE_LAYERS[name])
    for at in (0, 4, 8):
        assert_same_bytes(
            fast_device.call(name, images[at : at + 1], *IMAGE_LAYERS[name]), together[at : at + 1]
        )


@pytest.mark.skipif(not GPU.is_real, reason="needs a GPU")
@each_public_layer
def test_in_a_cuda_graph_and_another_stream(name):
    operator, *call = CALLS[name]
    inputs, options = converted(GPU.put, call)
    expected, graph = PUBLIC[operator](*inputs, **options), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = PUBLIC[operator](*inputs, **options)
    result.zero_()
    graph.replay()
    assert_same_bytes(as_numpy(result), as_numpy(expected))
