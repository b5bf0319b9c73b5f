"""`patch_sampling`."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.nn.functional import grid_sample

import samebits
from samebits import nn
from samebits.core.generator import Generator
from samebits.torch import patch_sampling
from tests.devices import as_numpy, assert_same_bytes, run_python

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "error:samebits left"
)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.enlarge = torch.nn.Upsample(scale_factor=1.7, mode="bicubic")

    def forward(self, x, grid):
        return grid_sample(self.enlarge(x), grid, align_corners=False)


def ours(x, grid):
    return nn.grid_sample(nn.interpolate(x, None, 1.7, "bicubic"), grid)


def inputs(device="cpu"):
    draw = Generator(1)
    arrays = draw.numbers("f4", 2, 3, 5, 6), draw.uniform(-1, 1, 2, 9, 4, 2).astype("f4")
    return tuple(torch.tensor(each, device=device, requires_grad=True) for each in arrays)


def outcome(function, device="cpu"):
    result = function(*(sources := inputs(device)))
    return as_numpy((result, *torch.autograd.grad(result, sources, result)))


@pytest.fixture
def patched():
    with patch_sampling():
        yield


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_model_built_before_follows_the_patch_and_its_undoing(real_device, deterministic):
    model, attributes = Model(), [dict(vars(each)) for each in (F.grid_sample, F.interpolate)]
    theirs, due = outcome(model), outcome(ours)
    assert all(a.tobytes() != b.tobytes() for a, b in zip(theirs, due, strict=True))
    first, second = patch_sampling(), patch_sampling()
    first.undo()
    torch.use_deterministic_algorithms(deterministic)
    try:
        assert_same_bytes(outcome(model, real_device), due)
    finally:
        torch.use_deterministic_algorithms(False)
        second.undo()
    assert_same_bytes(outcome(model), theirs)
    assert [vars(F.grid_sample), vars(F.interpolate)] == attributes


def test_so_does_compiled_code(real_device):
    compiled = torch.compile(Model(), fullgraph=True, backend="aot_eager")
    before = as_numpy(compiled(*inputs(real_device)))
    with patch_sampling():
        assert_same_bytes(outcome(compiled, real_device), outcome(ours))
    assert_same_bytes(as_numpy(compiled(*inputs(real_device))), before)


@pytest.mark.full
def test_inductors_cache_of_the_unpatched_model_is_not_used(tmp_path):
    program = """
import sys, torch
from tests.sampling.test_patch import *
if sys.argv[1] == "patched":
    patch_sampling()
print(outcome(torch.compile(Model(), fullgraph=True))[1].tobytes() == outcome(ours)[1].tobytes())
"""
    printed = [
        run_python("-c", program, way, TORCHINDUCTOR_CACHE_DIR=tmp_path) for way in ("plain", "patched")
    ]
    assert printed == ["False", "True"]


@pytest.mark.parametrize("strict", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.usefixtures("patched")
def test_an_exported_program_keeps_ours(strict):
    free = {2: torch.export.Dim.DYNAMIC}
    program = torch.export.export(Model(), inputs(), dynamic_shapes=(free, None), strict=strict)
    assert_same_bytes(outcome(program.module()), outcome(ours))


@pytest.mark.parametrize("record", [torch.jit.script, lambda model: torch.jit.trace(model, inputs())])
def test_torchscript_keeps_pytorchs_operators(record):
    with patch_sampling(), warnings.catch_warnings(record=True, action="always") as seen:
        recorded = record(Model())
    assert any("TorchScript graphs hold PyTorch's" in str(each.message) for each in seen)
    assert_same_bytes(outcome(recorded), outcome(Model()))


@pytest.mark.full
@pytest.mark.parametrize("dynamo", [False, True])
def test_and_so_does_onnx(dynamo, tmp_path):
    onnx = pytest.importorskip("onnx")
    with patch_sampling():
        torch.onnx.export(Model().eval(), inputs(), tmp_path / "model.onnx", dynamo=dynamo)
    assert {"Resize", "GridSample"} <= {
        node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node
    }


@pytest.mark.parametrize("narrow", [(True, True), (True, False), (False, False)])
@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.full)])
def test_autocast_gives_pytorchs_types(real_device, narrow, compiled):
    x, grid = (
        each.bfloat16() if flag else each for each, flag in zip(inputs(real_device), narrow, strict=True)
    )

    @torch.autocast(real_device, torch.bfloat16)
    def both(x, grid):
        return F.interpolate(x, 7, mode="bilinear"), F.grid_sample(x, grid, align_corners=False)

    resized, sampled = (each.dtype for each in both(x, grid))
    with patch_sampling():
        found = (torch.compile(both, backend="aot_eager") if compiled else both)(x, grid)
    due = nn.interpolate(x.to(resized), 7, mode="bilinear"), nn.grid_sample(x.to(sampled), grid.to(sampled))
    assert_same_bytes(as_numpy(found), as_numpy(due))
    assert torch.autograd.grad(found[1].sum(), x)[0].dtype == x.dtype


X, GRID = (each.detach() for each in inputs())


def with_a_tangent():
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(F.interpolate(forward_ad.make_dual(X, X), 3)).tangent


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: F.interpolate(X[None], 3), "only images of 4 dimensions, got 5"),
        (lambda: F.interpolate(X[0], 3, mode="linear"), "only images of 4 dimensions, got 3"),
        (lambda: F.interpolate(X, 3, mode="area"), "no mode 'area'"),
        (lambda: F.interpolate(X.abs().byte(), 3), "only floats, got torch.uint8"),
        (lambda: F.interpolate(X[:1, :1, :1, :1], (1, 2**22 + 1)), "size must be from 1 to"),
        (lambda: F.grid_sample(X, GRID, "bicubic", align_corners=True), "no mode 'bicubic'"),
        (lambda: torch.vmap(lambda x: F.interpolate(x, 3))(X[None]), "vmap"),
        (with_a_tangent, "forward-mode"),
    ],
)
def test_the_rest_goes_to_pytorch_with_one_warning(call, reason):
    due = call()
    with patch_sampling():
        with pytest.warns(UserWarning, match=f"samebits left (interpolate|grid_sample) to PyTorch.*{reason}"):
            assert torch.equal(call(), due)
        assert torch.equal(call(), due)


@pytest.mark.usefixtures("patched")
def test_bad_arguments_get_pytorchs_errors():
    with pytest.raises(ValueError, match="only one of size or scale_factor"):
        F.interpolate(X, 3, 2)
    with pytest.raises(RuntimeError, match="same batch size"):
        F.grid_sample(X, GRID[:1], align_corners=False)


@pytest.mark.usefixtures("patched")
def test_sizes_in_any_form_and_overrides_reach_ours():
    class Tagged(torch.Tensor):
        pass

    due = nn.interpolate(X, (4, 9), mode="bicubic")
    for size in torch.Size([4, 9]), [torch.tensor(4), Generator(1).integers(1, 1)[0] + 9]:
        assert torch.equal(F.interpolate(X, size, mode="bicubic"), due)
    with torch.device("cpu"):
        found = F.interpolate(X.as_subclass(Tagged), (4, 9), mode="bicubic")
    assert (type(found), torch.equal(found, due)) == (Tagged, True)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.full)])
def test_the_mode_is_as_without_the_patch(compiled):
    def run():
        layers = torch.nn.Upsample(scale_factor=2), torch.nn.Flatten(2), torch.nn.Upsample(7, mode="linear")
        model = torch.nn.Sequential(*layers).eval()
        return (samebits.torch.compile(model) if compiled else samebits.torch.reproducible()(model))(X)

    with patch_sampling():
        found = run()
    assert torch.equal(found, run())


def test_a_function_that_was_replaced_is_refused_and_nothing_is_patched(monkeypatch):
    code = F.grid_sample.__code__
    monkeypatch.setattr(F, "interpolate", lambda *arguments: None)
    with pytest.raises(
        RuntimeError, match=r"functional\.interpolate is not the function that samebits knows"
    ):
        patch_sampling()
    assert F.grid_sample.__code__ is code
