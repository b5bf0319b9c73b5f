"""Devices, toolchains and versions on which samebits cannot run say so by name, and break nothing else."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torchvision import ops
from typer.testing import CliRunner

from samebits.cli import app
from samebits.core import gpus
from samebits.runtime.backends import backends_of
from samebits.runtime.cpu.keys import sortable
from samebits.runtime.entry import PUBLIC
from samebits.torch import patch_torchvision
from tests.calls import CALLS, converted
from tests.devices import GPU, assert_same_bytes, needs_gpu, run_python


@pytest.fixture
def pretend(monkeypatch):
    def set_up(card=(9, 0), triton="3.8.0", platform="linux", hip=None):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: card)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "A card")
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(gpus, "sys", SimpleNamespace(platform=platform, modules=sys.modules))
        monkeypatch.setitem(sys.modules, "triton", triton and SimpleNamespace(__version__=triton))

    gpus._reason.cache_clear()
    yield set_up
    gpus._reason.cache_clear()


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ({"hip": "7.0"}, "built for ROCm"),
        ({"card": (6, 1)}, r"does not run on A card \(sm_61\), but only on sm_70"),
        ({"card": (13, 0)}, "sm_130"),
        ({"card": (11, 0), "triton": "3.6.0"}, "Triton 3.7 or later, and this is 3.6.0"),
        ({"triton": "3.2.0+git1"}, "Triton 3.6 or later"),
        ({"platform": "win32", "triton": None}, "Linux or WSL, and this is win32"),
        ({"platform": "win32"}, "Linux or WSL, and this is win32"),
    ],
)
def test_an_unsupported_gpu_is_refused_before_any_compiler_sees_it(pretend, setup, message):
    pretend(**setup)
    with pytest.raises((RuntimeError, ImportError), match=message):
        backends_of("no.such.family")((SimpleNamespace(gpu=torch.device("cuda", 0)),))


@pytest.mark.parametrize("setup", [{"card": (7, 5)}, {"card": (11, 0)}, {"card": (12, 0), "triton": "3.6.0"}])
def test_a_supported_one_is_not(pretend, setup):
    pretend(**setup)
    assert gpus.why_unusable(torch.device("cuda", 0)) is None


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=needs_gpu)])
def test_the_patch_leaves_such_a_gpu_to_torchvision(pretend, monkeypatch, compiled):
    boxes = GPU.put(torch.zeros(1, 4))
    iou = torch.compile(lambda x: ops.box_iou(x, x), fullgraph=True, backend="eager", disable=not compiled)
    # Dynamo itself fails if it is told that this is ROCm.
    monkeypatch.setattr(*((gpus, "GENERATIONS", ()) if compiled else (torch.version, "hip", "7.0")))
    reason = "does not run on" if compiled else "built for ROCm"
    with patch_torchvision(warmup=False), pytest.warns(UserWarning, match=f"left box_iou .* {reason}"):
        assert iou(boxes).isnan().item()


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("check --device cuda", 3),
        ("warmup --device cuda", 3),
        ("audit samebits --op nms --device cuda", 3),
        ("demo", 0),
    ],
)
def test_the_commands_leave_it_out(pretend, monkeypatch, tmp_path, command, status):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    pretend(card=(6, 1))
    result = CliRunner().invoke(app, command.split(), catch_exceptions=False)
    assert result.exit_code == status
    assert "does not run on A card (sm_61)" in result.output


@pytest.mark.parametrize("name", CALLS)
def test_beside_an_old_pytorch_numpy_works_and_tensors_are_refused(monkeypatch, name):
    operator, arguments, options = CALLS[name]
    function = PUBLIC[operator]
    expected = function(*arguments, **options)
    monkeypatch.delattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback")
    assert_same_bytes(function(*arguments, **options), expected)
    with pytest.raises(RuntimeError, match=r"needs PyTorch 2\.11 or later for tensors"):
        function(*converted(torch.tensor, arguments), **options)


def test_so_is_importing_our_torch_package():
    program = "import torch; del torch._C._dynamo.eval_frame.get_eval_frame_callback; import samebits.torch"
    with pytest.raises(AssertionError, match=r"ImportError: samebits needs PyTorch 2\.11"):
        run_python("-c", program)


def test_numba_switched_off_is_named():
    with pytest.raises(AssertionError, match="unset NUMBA_DISABLE_JIT"):
        run_python("-c", "import samebits; samebits.nms([[0, 0, 1, 1]], [1], 0.5)", NUMBA_DISABLE_JIT=1)


def test_keys_go_by_a_types_size_and_not_by_its_character():
    class OnWindows(np.ndarray):
        dtype = SimpleNamespace(char="L", kind="u")

    assert sortable(np.uint32([1, 2]).view(OnWindows)).view(np.ndarray).dtype == np.int64
    assert {sortable(np.ones(2, code)).dtype for code in ("Q", "u8", ">u8")} == {np.dtype("u8")}
