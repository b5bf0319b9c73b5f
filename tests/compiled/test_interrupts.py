"""Ctrl-C, or a GPU that runs out of memory, leaves the mode and a compiled model as they were."""

import gc
import itertools
import sys
from pathlib import Path

import pytest
import torch
import torchvision
from torch import nn

import samebits
from samebits.torch.mode import dispatch
from tests.compiled.calls import Calling, counting_replays, in_mode, shuffled, values
from tests.devices import needs_gpu, run_python
from tests.interrupting import interrupted
from tests.mode.results import as_bytes

OURS = str(Path(samebits.__file__).parent)


def state():
    return (
        dispatch.is_intercepting(),
        torch.is_grad_enabled(),
        torch.get_num_threads(),
        torch.backends.mha.get_fastpath_enabled(),
        torch._dynamo.eval_frame._stance,
        torch._dynamo.config.specialize_float,
        torch._C._dynamo.eval_frame.get_eval_frame_callback(),
        torch._C._len_torch_dispatch_stack(),
        torchvision.ops.nms.__code__,
        torchvision.models.detection.FCOS.postprocess_detections,
        gc.isenabled(),
        torch.cuda.is_available() and (torch.cuda.current_stream(), torch.cuda.is_current_stream_capturing()),
    )


def is_ours(code):
    return code.co_filename.startswith(OURS)


@pytest.fixture(autouse=True)
def _forget_the_last_interrupt():
    yield
    vars(sys).pop("last_value", None)


def forked(device):
    """On a GPU, its branches get streams of their own."""
    branches = nn.ModuleList(nn.Conv2d(3, 16, 1) for _ in range(3))
    model = Calling(lambda module, x: sum(each(x).softmax(1) for each in module.branches), branches=branches)
    return shuffled(model).to(device), values(1, 3, *[400 if device == "cuda" else 4] * 2, device=device)


@pytest.mark.parametrize(
    ("step", "counts"),
    [(7, is_ours), *(pytest.param(1, each, marks=pytest.mark.full) for each in (is_ours, bool))],
    ids=["some", "ours", "all"],
)
def test_at_any_moment_of_a_replay(real_device, step, counts):
    """One in Dynamo's own wrapper may cost a new capture."""
    model, image = forked(real_device)
    fast, expected = samebits.torch.compile(model), in_mode(model, image)
    for _ in range(3):
        fast(image)
    before = state()
    for moment in itertools.count(0, step):
        if not interrupted(lambda: fast(-image), moment, counts):
            break
        assert state() == before, moment
        with counting_replays() as replays:
            assert torch.equal(fast(image), expected), moment
        assert replays.call_count == 1 or counts is not is_ours, moment
    assert moment > 300


def test_at_any_moment_of_the_mode():
    def call():
        with samebits.torch.reproducible():
            x.sum()

    x = torch.tensor([1e30, 1.0, -1e30])
    call()
    before, leaving = state(), samebits.torch.reproducible.__exit__.__code__
    # Python gives no context manager a way to guard the start of its `__exit__`.
    for moment in itertools.count():
        if not interrupted(call, moment, lambda code: code is not leaving):
            break
        assert state() == before, moment
    assert moment > 100


@pytest.mark.full
def test_one_that_is_caught_inside_the_mode_leaves_it_on(real_device):
    model, image = forked(real_device)
    x, fast = torch.tensor([1e30, 1.0, -1e30], device=real_device), samebits.torch.compile(model)
    with samebits.torch.reproducible():
        for call in x.sum, lambda: samebits.reduce(x[None], 1), lambda: fast(image):
            for _ in range(3):
                call()
            for moment in itertools.count():
                if not interrupted(call, moment, is_ours):
                    break
                assert dispatch.is_intercepting(), moment
        assert x.sum() == 1


@pytest.mark.full
@pytest.mark.parametrize(("calls", "step"), [(0, 4999), (1, 41)], ids=["tracing", "recording"])
def test_while_it_compiles(real_device, calls, step):
    model, image = forked(real_device)
    fast, expected = samebits.torch.compile(model), in_mode(model, image)
    fast(image)
    before = state()
    for moment in itertools.count(0, step):
        if calls:  # new weights take a new recording, and no new graph
            model.branches[0].bias.data.add_(1)
            expected = in_mode(model, image)
            fast(image)
        else:
            fast = samebits.torch.compile(model)
        if not interrupted(lambda: fast(image), moment, is_ours if calls else bool):  # noqa: B023
            break
        assert state() == before, moment
        with counting_replays() as replays:
            assert all(torch.equal(fast(image), expected) for _ in range(3)), moment
        assert replays.call_count, moment
    assert moment > 10 * step


def test_one_inside_a_fake_tensors_context_waits_for_the_next_instruction():
    model, image = forked("cpu")
    fast, leaving = samebits.torch.compile(model), torch._subclasses.FakeTensorMode.__exit__.__code__
    before, results = state(), []
    assert interrupted(lambda: results.append(fast(image)), 3, lambda code: code is leaving)
    assert (state(), results) == (before, [])
    assert torch.equal(fast(image), in_mode(model, image))


@pytest.mark.full
def test_during_the_first_entry():
    script = """
import torch, samebits.torch
from samebits.torch.mode import dispatch, switches
from tests.interrupting import interrupted
mode = samebits.torch.reproducible()
print(interrupted(mode.__enter__, 500, lambda code: code is dispatch.register.__code__))
with mode:
    print(torch.tensor([1e30, 1.0, -1e30]).sum().item())
"""
    assert run_python("-c", script).split() == ["True", "1.0"]


@needs_gpu
@pytest.mark.parametrize("calls", range(4))
def test_a_full_gpu_at_each_stage(calls):
    """The memory runs out a little later each time, until the call fits."""
    model, image = forked("cuda")
    image = image.repeat(1, 1, 3, 3)
    expected, before, failures = as_bytes(in_mode(model, image)), state(), 0
    fast, whole = samebits.torch.compile(model), torch.cuda.get_device_properties().total_memory
    for room in itertools.count(0, 2**25):
        fast.cpu().cuda()  # which drops its recordings
        for _ in range(calls):
            fast(image)
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + room) / whole)
        try:
            in_mode(model, image) if calls == 0 and failures % 2 else fast(image)
            break
        except torch.OutOfMemoryError:
            failures += 1
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
        assert state() == before
        assert [as_bytes(fast(image)) for _ in range(3)] == [expected] * 3
    assert failures
