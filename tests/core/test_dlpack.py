"""JAX, CuPy and other arrays, in and out through DLPack."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import samebits
from samebits.core import dlpack
from samebits.runtime.entry import PUBLIC
from tests.calls import CALLS, converted
from tests.devices import as_numpy, assert_same_bytes, family_module, needs_gpu

BOXES, SCORES, _ = CALLS["nms"][1]
ROWS = 2**22


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def to_jax(device):
    return lambda array: jax.device_put(array, jax.devices(device)[0])


def results(name, convert):
    operator, arguments, options = CALLS[name]
    return tree_leaves(PUBLIC[operator](*converted(convert, arguments), **converted(convert, options)))


@pytest.mark.parametrize("name", CALLS)
def test_jax(real_device, name):
    with jax.enable_x64():
        found = results(name, to_jax(real_device))
        assert all(
            isinstance(each, jax.Array) and each.device == jax.devices(real_device)[0] for each in found
        )
        assert_same_bytes(tuple(map(np.asarray, found)), tuple(results(name, np.asarray)))


@needs_gpu
@pytest.mark.parametrize("name", CALLS)
def test_cupy(cupy, name):
    found = results(name, cupy.asarray)
    assert all(isinstance(each, cupy.ndarray) for each in found)
    assert_same_bytes(tuple(each.get() for each in found), tuple(results(name, np.asarray)))


@pytest.mark.full
def test_jax_with_32_bits(real_device):
    put = to_jax(real_device)
    assert_same_bytes(
        np.asarray(samebits.nms(put(BOXES), put(SCORES), jnp.float32(0.5))),
        np.int32(samebits.nms(BOXES, SCORES, 0.5)),
    )
    assert samebits.nms(put(BOXES[:0]), put(SCORES[:0]), 0.5).shape == (0,)
    large = put(np.full((4, 1), 2**30, np.int32))
    with pytest.raises(TypeError, match="pass a narrower dtype, or turn jax_enable_x64 on"):
        samebits.reduce(large, 0)
    assert samebits.reduce(large, 0, dtype=jnp.float32).item() == 2**32


def test_jax_in_bfloat16(real_device):
    found = samebits.reduce(to_jax(real_device)(BOXES).astype(jnp.bfloat16), 0)
    assert found.dtype == jnp.bfloat16
    assert_same_bytes(
        np.asarray(found).view(np.int16), as_numpy(samebits.reduce(torch.from_numpy(BOXES).bfloat16(), 0))
    )


def test_mixed_libraries():
    boxes = to_jax("cpu")(BOXES)
    assert isinstance(samebits.nms(boxes, SCORES.tolist(), 0.5), jax.Array)
    assert isinstance(samebits.nms(boxes, torch.from_numpy(SCORES), 0.5), torch.Tensor)
    assert (
        type(samebits.detect(*map(to_jax("cpu"), CALLS["detect"][1]), **CALLS["detect"][2])).__name__
        == "Detections"
    )
    with pytest.raises(TypeError, match="a JAX array never is"):
        samebits.reduce(BOXES, 0, out=jnp.zeros((1, 4)))
    with pytest.raises(TypeError, match="scores must be"):
        samebits.nms(boxes, jnp.float32(1), 0.5)


@pytest.mark.parametrize("transform", [jax.jit, jax.vmap, jax.grad])
def test_under_jit_the_error_says_what_to_do(transform):
    with pytest.raises(TypeError, match=r"Call it outside of them.*jax\.pure_callback"):
        transform(lambda boxes: samebits.box_iou(boxes, boxes).sum())(jnp.ones((2, 3, 4)))


def test_under_jit_a_callback_works(real_device):
    def pairs(boxes):
        result = jax.ShapeDtypeStruct((len(boxes), len(boxes)), jnp.float32)
        return jax.pure_callback(samebits.box_iou, result, boxes, boxes)

    assert_same_bytes(np.asarray(jax.jit(pairs)(to_jax(real_device)(BOXES))), samebits.box_iou(BOXES, BOXES))


@pytest.mark.parametrize("convert", [to_jax("cpu"), np.ndarray.tolist], ids=["jax", "list"])
def test_dynamo_stays_out_of_a_call_without_tensors(monkeypatch, convert):
    """It skips a frame that has no tensor, and would then trace the frames inside."""
    watching, backend, boxes = [], family_module("box_iou.cpu.backend"), convert(BOXES)
    kernel, callback = backend.box_iou, torch._C._dynamo.eval_frame.get_eval_frame_callback
    monkeypatch.setattr(backend, "box_iou", lambda *each: watching.append(callback()) or kernel(*each))
    torch.compiler.reset()
    found = torch.compile(lambda: samebits.box_iou(boxes, boxes), backend="eager")()
    assert watching == [None]
    assert_same_bytes(np.asarray(found), np.asarray(samebits.box_iou(boxes, boxes)))


class Bare:
    """All that DLPack asks for."""

    def __init__(self, array, kind=1):
        self.array, self.kind = array, kind

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.kind, 0


def test_a_library_with_no_way_back_gets_numpy():
    assert_same_bytes(samebits.nms(Bare(BOXES), Bare(SCORES), 0.5), samebits.nms(BOXES, SCORES, 0.5))
    with pytest.raises(ValueError, match="CPU or plain CUDA memory"):
        samebits.nms(Bare(BOXES, kind=8), SCORES, 0.5)


def addresses_in_the_kernel(monkeypatch, source):
    seen, backend = [], family_module("reduce.cuda.backend")
    kernel = backend.reduce
    monkeypatch.setattr(
        backend, "reduce", lambda src, *rest: seen.extend([src, kernel(src, *rest)]) or seen[1]
    )
    return samebits.reduce(source, 1), [each.data_ptr() for each in seen]


@needs_gpu
def test_nothing_is_copied_for_jax(monkeypatch):
    source = to_jax("cuda")(BOXES)
    result, seen = addresses_in_the_kernel(monkeypatch, source)
    assert seen == [source.unsafe_buffer_pointer(), result.unsafe_buffer_pointer()]


@needs_gpu
def test_nothing_is_copied_for_cupy(cupy, monkeypatch):
    source = cupy.asarray(BOXES)[::2, 1:]
    result, seen = addresses_in_the_kernel(monkeypatch, source)
    assert seen == [source.data.ptr, result.data.ptr]


@needs_gpu
def test_cupy_views_destinations_and_the_checker(cupy):
    source, out = cupy.asarray(BOXES), cupy.zeros((60, 2), "f4")[:, :1]
    assert samebits.reduce(source[::-1], 1, out=out) is out
    assert_same_bytes(out.get(), samebits.reduce(BOXES[::-1], 1))
    with pytest.raises(ValueError, match="same device"):
        samebits.nms(source, SCORES, 0.5)
    assert samebits.check_consistency(
        {"cupy": lambda x: samebits.reduce(cupy.asarray(x), 0), "numpy": lambda x: samebits.reduce(x, 0)},
        (BOXES,),
    )


def cupy_rounds(cupy, stream):
    """Slow work writes the input, which is dropped at once. Slow work reads the result, likewise."""
    delay = cupy.RawKernel(
        'extern "C" __global__ void f() { for (long s = clock64(); clock64() - s < 4000000;); }', "f"
    )
    totals = []
    with stream:
        samebits.reduce(cupy.ones((ROWS, 4), "f4"), 1)
        for value in range(1, 21):
            delay((1,), (1,), ())
            result = samebits.reduce(cupy.full((ROWS, 4), value, "f4"), 1)
            cupy.full((ROWS, 4), -1, "f4")
            delay((1,), (1,), ())
            totals.append((result == 4 * value).all())
            del result
            torch.full((ROWS,), -1.0, device="cuda")
        return [bool(each) for each in totals]


@needs_gpu
@pytest.mark.parametrize("kind", ["null", "own"])
def test_cupy_streams(cupy, kind):
    stream = cupy.cuda.Stream(non_blocking=True) if kind == "own" else cupy.cuda.Stream.null
    assert all(cupy_rounds(cupy, stream))


@needs_gpu
def test_that_test_fails_in_another_stream(cupy, monkeypatch):
    monkeypatch.setattr(dlpack, "_in_stream_order", lambda _: torch.cuda.stream(torch.cuda.default_stream()))
    assert not all(cupy_rounds(cupy, cupy.cuda.Stream(non_blocking=True)))


@needs_gpu
def test_jax_streams():
    @jax.jit
    def slowly(matrix, array):
        """`array`, once a few milliseconds of other work are done."""
        for _ in range(4):
            matrix = matrix @ matrix
        return array + matrix[0, 0]

    zeros, totals = jnp.zeros((4096, 4096)), []
    for value in range(1, 21):
        result = samebits.reduce(slowly(zeros, jnp.full((ROWS, 4), value, "f4")), 1)
        jnp.full((ROWS, 4), -1, "f4")
        totals.append((slowly(zeros, result) == 4 * value).all())
        del result
        torch.full((ROWS,), -1.0, device="cuda")
    assert all(map(bool, totals))
