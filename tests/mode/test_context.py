"""How the mode starts and ends, what it refuses, and the ways around the dispatcher."""

import asyncio
import threading
import warnings

import pytest
import torch
import torchvision
from torch import nn
from torch.autograd import forward_ad
from torch.utils.flop_counter import FlopCounterMode

import samebits
from samebits import thread_limit
from samebits.torch import reproducible
from tests.devices import run_python
from tests.mode import cases
from tests.mode.results import as_bytes

X, IMAGE = (cases.names("float32", "cpu", False)[name] for name in ("x", "image"))
WEIGHTS = list(nn.GRU(37, 2).parameters())


def is_on():
    return torch.tensor([1e30, 1, -1e30]).sum().item() == 1


def is_patched():
    return not torchvision.ops.box_iou(torch.zeros(1, 4), torch.zeros(1, 4)).isnan().item()


def in_a_thread(function):
    found = []
    (thread := threading.Thread(target=lambda: found.append(function()))).start()
    thread.join()
    return found[0]


def test_importing_changes_nothing():
    program = """if True:
        import sys, torch, samebits.torch
        mode = samebits.torch.reproducible()
        kernels = torch._C._dispatch_get_registrations_for_dispatch_key("DeferredInit")
        print(kernels, "torchvision" in sys.modules, torch.tensor([1e30, 1, -1e30]).sum().item())"""
    assert run_python("-c", program) == "[] False 0.0"


def test_it_nests_and_ends_on_an_exception():
    mode, call = reproducible(), torch._C.ScriptFunction.__call__
    with mode:
        with pytest.raises(ZeroDivisionError), mode, reproducible():
            1 / 0  # noqa: B018
        assert (is_on(), is_patched()) == (True, True)
    with pytest.raises(NotImplementedError), mode:
        torch.rand(1)
    assert (is_on(), is_patched(), torch.backends.mha.get_fastpath_enabled()) == (False, False, True)
    assert torch._C.ScriptFunction.__call__ is call


def test_it_leaves_an_earlier_patch_in_force():
    with samebits.torch.patch_torchvision(warmup=False):
        with reproducible():
            pass
        assert is_patched()


def test_as_a_decorator():
    @reproducible()
    def steps():
        yield is_on()
        yield is_on()

    assert reproducible()(is_on)()
    assert [(inside, is_on()) for inside in steps()] == [(True, False)] * 2
    with pytest.raises(TypeError, match="async"):
        reproducible()(asyncio.sleep)


def test_it_covers_only_the_thread_that_entered():
    with reproducible():
        assert in_a_thread(lambda: (is_on(), is_patched())) == (False, True)
        assert in_a_thread(reproducible()(is_on))
        assert (is_on(), is_patched()) == (True, True)


def test_it_follows_pytorchs_number_of_threads_unless_ours_is_set():
    before, ours = torch.get_num_threads(), samebits.get_num_threads()
    torch.set_num_threads(7)
    try:
        with reproducible():
            assert (samebits.get_num_threads(), in_a_thread(samebits.get_num_threads)) == (7, ours)
            with thread_limit.limited(3):
                assert samebits.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def in_autocast(x):
    with torch.autocast("cpu"):
        return x @ x.T


def with_a_tangent(x):
    with forward_ad.dual_level():
        return x * 2


def flushing(x):
    torch.set_flush_denormal(True)
    try:
        return x * 2
    finally:
        torch.set_flush_denormal(False)


@torch.library.custom_op("samebits_tests::unknown", mutates_args=())
def unknown(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


@pytest.mark.parametrize(
    ("function", "name", "advice"),
    [
        (torch.lgamma, "aten.lgamma", "docs/operations.md"),
        (unknown, "samebits_tests.unknown", "docs/operations.md"),
        (
            lambda x: torchvision.ops.roi_pool(IMAGE, [x[:, :4]], 2),
            "torchvision.roi_pool",
            "docs/operations.md",
        ),
        (
            lambda x: torch.gru(x[None], x[None, :, :2], WEIGHTS, True, 1, 0, False, False, False),
            "aten.gru",
            "docs/operations.md",
        ),
        (lambda x: torch.jit.trace(lambda x: x + x.exp(), x), "aten.exp", "Trace or export outside"),
        (torch.rand_like, "aten.rand_like", "random numbers"),
        (nn.functional.dropout, "aten.dropout", r"model.eval\(\)"),
        (
            lambda x: nn.functional.batch_norm(x, None, None, training=True),
            "aten.batch_norm",
            "rest of its batch",
        ),
        (in_autocast, "aten.matmul", "autocast"),
        (with_a_tangent, "aten.mul", "forward-mode"),
        (flushing, "aten.mul", "set_flush_denormal"),
        (lambda x: x * 1j, "aten.mul", "complex"),
        (lambda x: x.to(torch.float8_e5m2), "aten._to_copy", "float8_e5m2"),
        (lambda x, sparse=X.to_sparse(): sparse * x, "aten.mul", "dense"),  # noqa: B008
    ],
)
def test_a_refusal_names_the_operation_the_module_and_a_way_out(function, name, advice):
    model = nn.Sequential(nn.Identity(), nn.Sequential(Calling(function)))
    pattern = rf"cannot reproduce {name}, called by Sequential\.1\.0 \(Calling\): .*{advice}"
    with reproducible():
        with pytest.raises(NotImplementedError, match=pattern):
            model(X)
        assert is_on()


def test_what_the_patch_leaves_to_torchvision_raises():
    boxes = torch.quantize_per_tensor(X[:, :4], 0.1, 0, torch.quint8)
    with reproducible(), warnings.catch_warnings(action="ignore"), pytest.raises(NotImplementedError):
        torchvision.ops.nms(boxes, boxes[:, 0], 0.5)


def test_backward_passes_raise(real_device):
    x = X.to(real_device, copy=True).requires_grad_()
    from_outside = (x * x).sum()
    with reproducible():
        from_inside = (x * x).sum()
        for loss in from_outside, from_inside:
            with pytest.raises((NotImplementedError, RuntimeError), match=r"backward|gradient"):
                loss.backward(retain_graph=True)
    with pytest.raises((NotImplementedError, RuntimeError), match="gradient"):
        from_inside.backward()
    assert x.grad is None


def test_bad_arguments_name_the_operation():
    with reproducible(), pytest.raises(RuntimeError, match=r"aten\.matmul: .*\(6, 37\)"):
        X @ X


def test_a_library_may_be_asked_for_its_version():
    expected = torch.ops.torchvision._cuda_version()
    with reproducible():
        assert torch.ops.torchvision._cuda_version() == expected


def test_meta_tensors_pass():
    with reproducible():
        assert nn.Linear(3, 5, device="meta")(torch.empty(2, 3, device="meta")).shape == (2, 5)


def test_our_own_operators_run_inside(real_device):
    boxes = X[:, :4].to(real_device)
    with reproducible():
        inside = samebits.box_iou(boxes, boxes), torch.ops.samebits.nms(boxes, boxes[:, 0], 0.5)
    assert as_bytes(inside) == as_bytes(
        (samebits.box_iou(boxes, boxes), samebits.nms(boxes, boxes[:, 0], 0.5))
    )


def chain(x):
    return torch.tanh(x * 0.3 + x / 7).sum(1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "compiled",
    [
        torch.jit.script,
        lambda function: torch.jit.trace(function, X),
        lambda function: torch.compile(function, backend=lambda *_: lambda x: (x[:, 0],)),
    ],
    ids=["script", "trace", "compile"],
)
def test_compiled_code_runs_step_by_step(compiled, real_device):
    function, x = compiled(chain), X.to(real_device)
    for _ in range(3):  # after which TorchScript fuses
        function(x)
    with reproducible():
        assert as_bytes(function(x)) == as_bytes(chain(X))


def test_deterministic_algorithms_change_no_byte(real_device):
    @reproducible()
    def resized(image):
        return nn.functional.interpolate(image, (7, 17), mode="bilinear")

    expected = resized(IMAGE)
    torch.use_deterministic_algorithms(True)
    try:
        assert as_bytes(resized(IMAGE.to(real_device))) == as_bytes(expected)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("grad_mode", [torch.no_grad, torch.inference_mode])
def test_a_transformer_takes_no_fast_path(grad_mode, real_device):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model, tokens = nn.TransformerEncoder(layer, 2).eval(), IMAGE[:, 0, :, :8]
    padding = torch.arange(9) > torch.tensor([[5], [8]])
    with reproducible():
        expected = model(tokens, src_key_padding_mask=padding)
        model.to(real_device)
        with grad_mode():
            found = model(tokens.to(real_device), src_key_padding_mask=padding.to(real_device))
    assert as_bytes(found) == as_bytes(expected)


def test_a_data_loader_runs_unless_it_shuffles():
    with reproducible():
        assert torch.equal(torch.cat(list(torch.utils.data.DataLoader(X, 4))), X)
        with pytest.raises(NotImplementedError, match="random"):
            list(torch.utils.data.DataLoader(X, 4, shuffle=True))


def test_our_ops_run_under_a_dispatch_mode_too():
    boxes = torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 1]])
    with reproducible(), FlopCounterMode(display=False):
        assert torch.ops.samebits.box_iou(boxes, boxes)[0, 1] == 0.5


@pytest.mark.full
def test_threads_may_be_the_first_to_enter_together():
    program = """
import samebits.torch, torch
from concurrent.futures import ThreadPoolExecutor
total = samebits.torch.reproducible()(lambda x: x.sum().item())
print(*ThreadPoolExecutor(4).map(total, [torch.tensor([1e30, 1, -1e30])] * 4))
"""
    assert run_python("-c", program) == "1.0 1.0 1.0 1.0"
