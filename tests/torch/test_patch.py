"""`patch_torchvision`, on torchvision's functions and on its detectors."""

import collections
import contextlib
import copy
import pickle
import re

import numpy as np
import pytest
import torch
from torchvision import ops, tv_tensors
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.ops import box_iou as imported_early

import samebits.reference
from samebits.core.generator import Generator
from samebits.core.options import ROTATED_FORMATS
from samebits.ops.box_iou.rotated_samples import clustered, hard_boxes, in_format
from samebits.runtime.entry import PUBLIC
from samebits.torch import patch_torchvision
from tests.devices import as_numpy, assert_same_bytes, family_module, forget_plans, needs_gpu, run_python
from tests.torch.test_ops import Calling

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

NOTHING = torch.zeros(1, 4)
BOXES, SCORES = (
    torch.from_numpy(Generator(1).detections(40)),
    torch.from_numpy(Generator(2).distinct_scores(40)),
)
MAPS = torch.from_numpy(Generator(3).uniform(-1, 1, 1, 2, 30, 30).astype("f4"))


def is_ours(box_iou=imported_early):
    return not box_iou(NOTHING, NOTHING).isnan().item()


@pytest.fixture(autouse=True)
def _left_as_found():
    yield
    torch.use_deterministic_algorithms(False)
    assert not is_ours()


@pytest.fixture
def kernels(monkeypatch):
    """Counts the calls that reach our back ends, after those that the first patch makes."""
    patch_torchvision().undo()
    counts = collections.Counter()

    def counting(name, kernel):
        return lambda *arguments: counts.update([name]) or kernel(*arguments)

    # The quick ways go around those functions, as does a replay from an earlier test.
    monkeypatch.setattr(family_module("nms.api"), "_directly", lambda *_: None)
    if torch.cuda.is_available():
        monkeypatch.setattr(family_module("nms.cuda.shortcut"), "_select", lambda *_: None)
    forget_plans()
    for device in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
        for name in ("nms", "box_iou", "roi_align", "roi_align_backward"):
            backend = family_module(f"{name.removesuffix('_backward')}.{device}.backend")
            monkeypatch.setattr(backend, name, counting(name, getattr(backend, name)))
    return counts


class Backbone(torch.nn.Module):
    out_channels = 8

    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(
            torch.nn.Conv2d(size, 8, 3, stride, 1) for size, stride in ((3, 4), (8, 2), (8, 2), (8, 2))
        )

    def forward(self, x):
        maps = collections.OrderedDict()
        for level, layer in enumerate(self.layers):
            maps[str(level)] = x = layer(x).tanh()
        return maps


def detector(name, device="cpu"):
    torch.manual_seed(0)
    anchors = detection.anchor_utils.AnchorGenerator(((16,), (48,), (112,), (230,)), ((0.5, 1.0),) * 4)
    sizes = {"min_size": 256, "max_size": 256}
    if name == "ssd":
        boxes = DefaultBoxGenerator([[2]] * 4)
        head = detection.ssd.SSDHead([8] * 4, boxes.num_anchors_per_location(), 4)
        return detection.ssd.SSD(Backbone(), boxes, (256, 256), 4, head=head, detections_per_img=20).to(
            device
        )
    if name == "retinanet":
        options = {"anchor_generator": anchors, "score_thresh": 0.005, "detections_per_img": 20}
        # Above 1,000 boxes in all, torchvision puts this model's tied scores in no fixed order.
        return detection.RetinaNet(Backbone(), 4, topk_candidates=200, **options, **sizes).to(device)
    options = {"rpn_anchor_generator": anchors, "box_batch_size_per_image": 32, "box_detections_per_img": 8}
    options |= {"rpn_pre_nms_top_n_test": 50, "rpn_post_nms_top_n_test": 60, "rpn_post_nms_top_n_train": 60}
    return (detection.MaskRCNN if name == "mask" else detection.FasterRCNN)(
        Backbone(), 4, **options, **sizes
    ).to(device)


def batch(device="cpu"):
    images = torch.from_numpy(Generator(4).uniform(0, 1, 2, 3, 256, 256).astype("f4")).to(device)
    boxes = torch.tensor([[10.0, 20, 60, 90], [5, 8, 250, 240], [100, 90, 220, 200]], device=device)
    target = {
        "boxes": boxes,
        "labels": torch.tensor([1, 2, 3], device=device),
        "masks": (images[0] > 0.5).byte(),
    }
    return list(images), [target, target]


def detections(model, device="cpu"):
    with torch.no_grad():
        found = model.eval()(batch(device)[0])
    assert all(len(each["boxes"]) >= 5 for each in found)
    return as_numpy(tuple(value for each in found for value in each.values()))


def losses_and_gradients(model, device="cpu"):
    torch.manual_seed(1)
    losses = model.train()(*batch(device))
    gradients = torch.autograd.grad(sum(losses.values()), list(model.backbone.parameters()))
    assert all(each.any() and each.isfinite().all() for each in gradients)
    return as_numpy((*losses.values(), *gradients))


MODELS = ["faster", "mask", "retinanet", "ssd"]


@pytest.mark.full
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("built", ["before", "after"])
def test_on_the_cpu_a_detector_keeps_its_results(kernels, name, built):
    with patch_torchvision() if built == "after" else contextlib.nullcontext():
        model = detector(name)
    expected = detections(model), losses_and_gradients(model)
    assert not kernels
    with patch_torchvision():
        assert_same_bytes((detections(model), losses_and_gradients(model)), expected)
    pooling = {"roi_align", "roi_align_backward"} if name in ("faster", "mask") else set()
    assert set(kernels) == {"nms", "box_iou"} | pooling


@needs_gpu
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("autocast", [False, True])
def test_on_a_gpu_a_detector_repeats_itself_in_deterministic_mode(kernels, monkeypatch, name, autocast):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    model = detector(name, "cuda")
    torch.use_deterministic_algorithms(True)
    with patch_torchvision(), torch.autocast("cuda", torch.bfloat16, autocast):
        runs = [(detections(model, "cuda"), losses_and_gradients(model, "cuda")) for _ in range(2)]
    assert_same_bytes(*runs)
    assert len(kernels) == (4 if name in ("faster", "mask") else 2)


@needs_gpu
@pytest.mark.parametrize("name", MODELS)
def test_on_a_gpu_each_call_of_a_detector_has_the_bits_of_torchvisions_cpu(monkeypatch, name):
    calls = []

    def recording(operator):
        function = getattr(samebits, operator)

        def record(*arguments, **options):
            calls.append((function, arguments, options, result := function(*arguments, **options)))
            return result

        monkeypatch.setitem(PUBLIC, operator, record)

    for operator in ("batched_nms", "box_iou", "roi_align", "multiscale_roi_align"):
        recording(operator)
    with patch_torchvision():
        detections(model := detector(name, "cuda"), "cuda"), losses_and_gradients(model, "cuda")
    assert len(calls) >= 4
    for function, arguments, options, result in calls:
        on_the_cpu = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, arguments)
        assert_same_bytes(as_numpy(result), as_numpy(function(*on_the_cpu, **options)))


def test_stored_references_follow_the_patch_and_its_undoing():
    before = detector("faster")
    with patch_torchvision():
        after = detector("faster")
        copies = copy.deepcopy(after), pickle.loads(pickle.dumps(after))
        stored = [model.rpn.box_similarity for model in (before, after, *copies)] + [imported_early]
        assert all(map(is_ours, stored))
    assert not any(map(is_ours, stored))


def test_patches_nest_and_undo_in_any_order():
    first, second = patch_torchvision(), patch_torchvision()
    first.undo()
    first.undo()
    assert is_ours()
    second.undo()
    with pytest.raises(KeyError), patch_torchvision():
        raise KeyError
    assert vars(ops.nms) == {}


def test_a_function_that_is_not_torchvisions_is_refused_and_nothing_is_patched(monkeypatch):
    monkeypatch.setattr(ops.poolers, "_multiscale_roi_align", lambda *_: None)
    with pytest.raises(RuntimeError, match="_multiscale_roi_align is not the function"):
        patch_torchvision()


def test_every_function_is_switched_with_its_keywords_and_defaults(kernels, real_device):
    boxes, scores, maps = (each.to(real_device) for each in (BOXES, SCORES, MAPS))
    torch.use_deterministic_algorithms(True)
    with patch_torchvision():
        ops.nms(boxes=boxes, scores=scores, iou_threshold=0.5)
        ops.batched_nms(boxes, scores, idxs=scores > 0, iou_threshold=0.5)
        ops.box_iou(tv_tensors.BoundingBoxes(boxes, format="XYWH", canvas_size=(9, 9)), boxes, fmt="xywh")
        ops.roi_align(maps, [boxes], output_size=2)
        ops.RoIAlign(2, 0.5, 2)(maps, [boxes])
        ops.MultiScaleRoIAlign(["a", "b"], 2, 2)({"a": maps, "b": maps[..., ::2, ::2]}, [boxes], [(120, 120)])
    assert kernels == {"nms": 2, "box_iou": 1, "roi_align": 3}


needs_rotated = pytest.mark.skipif(
    not hasattr(torch.ops.torchvision, "box_iou_rotated"), reason="this torchvision has no rotated IoU"
)
ROTATED = torch.from_numpy(clustered(Generator(5), 30).astype("f4"))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fmt", ROTATED_FORMATS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rotated_boxes_get_our_iou_as_float32(real_device, fmt, dtype):
    boxes = hard_boxes(Generator(5), 2, fmt, dtype)
    given = torch.from_numpy(boxes).to(real_device)
    with patch_torchvision():
        found = imported_early(boxes1=given[:9], boxes2=given, fmt=fmt)
    assert found.device == given.device
    assert_same_bytes(as_numpy(found), samebits.reference.box_iou(boxes[:9], boxes, fmt).astype("f4"))


@needs_rotated
@pytest.mark.parametrize("fmt", ROTATED_FORMATS)
@pytest.mark.parametrize(("rows", "dtype"), [(9, "f4"), (9, "f8"), (0, "f4")])
def test_ordinary_rotated_boxes_mean_what_they_mean_to_torchvision(fmt, rows, dtype):
    boxes = torch.from_numpy(in_format(ROTATED.double().numpy(), fmt, dtype))
    boxes = tv_tensors.BoundingBoxes(boxes, format=fmt.upper(), canvas_size=(9, 9))
    expected = ops.box_iou(boxes[:rows], boxes, fmt)
    with patch_torchvision():
        found = ops.box_iou(boxes[:rows], boxes, fmt)
    assert type(found) is type(expected)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("boxes", "fmt"),
    [
        (ROTATED[None], "cxcywhr"),
        (BOXES, "xywhr"),
        (ROTATED, "xyxyxyxy"),
        (torch.ones(0), "cxcywhr"),
        (ROTATED, "CXCYWHR"),
    ],
    ids=range(5),
)
def test_rotated_boxes_that_torchvision_refuses_are_refused(boxes, fmt):
    with pytest.raises((ValueError, RuntimeError)) as theirs:
        ops.box_iou(boxes, boxes, fmt)
    with patch_torchvision(), pytest.raises(theirs.type, match=re.escape(str(theirs.value))):
        ops.box_iou(boxes, boxes, fmt)


def test_a_rotated_iou_has_a_value_under_autograd_and_no_gradient():
    with patch_torchvision():
        found = ops.box_iou(ROTATED.clone().requires_grad_(), ROTATED, "xywhr")
        assert torch.equal(found, samebits.box_iou(ROTATED, ROTATED, "xywhr"))
        with pytest.raises(NotImplementedError, match="box_iou with fmt='xywhr'"):
            found.sum().backward()


def test_a_rotated_iou_compiles_and_exports_with_our_op():
    module, boxes = Calling(lambda boxes: ops.box_iou(boxes, boxes, "cxcywhr")), ROTATED.double()
    with patch_torchvision():
        program = torch.export.export(module, (boxes,))
        compiled = torch.compile(module, fullgraph=True, backend="aot_eager")(boxes)
    expected = samebits.box_iou(boxes, boxes, "cxcywhr").float()
    assert_same_bytes(as_numpy((compiled, program.module()(boxes))), as_numpy((expected, expected)))


def quantized(tensor):
    return torch.quantize_per_tensor(tensor, 1.0, 0, torch.quint8)


def with_another_mapper():
    pool = ops.MultiScaleRoIAlign(["a", "b"], 2, 2)
    pool.scales, pool.map_levels = [0.25, 0.125], ops.poolers.LevelMapper(0, 1, 20, 1)
    return pool({"a": MAPS, "b": MAPS[..., ::2, ::2]}, [BOXES], [(120, 120)])


UNCOVERED = {
    "quantized": lambda: ops.nms(quantized(BOXES), quantized(200 * SCORES), 0.5),
    "negative threshold": lambda: ops.nms(BOXES, SCORES, -1.0),
    "past our limits": lambda: ops.roi_align(MAPS, [BOXES[:1]], (1, 5000)),
    "another device": lambda: torch.tensor(ops.box_iou(BOXES.to("meta"), BOXES[:3].to("meta")).shape),
    "vmap": lambda: torch.vmap(ops.box_iou)(BOXES.reshape(2, 20, 4), BOXES.reshape(2, 20, 4)),
    "another mapper": with_another_mapper,
}


@pytest.mark.filterwarnings("ignore:.*quantize")
@pytest.mark.parametrize("name", UNCOVERED)
def test_what_we_do_not_cover_goes_to_torchvision(name):
    expected = as_numpy(UNCOVERED[name]())
    with patch_torchvision(), pytest.warns(UserWarning, match="samebits left .* to torchvision"):
        assert_same_bytes(as_numpy(UNCOVERED[name]()), expected)


def test_bad_input_has_torchvisions_error():
    with patch_torchvision(), pytest.raises(RuntimeError, match="same number of elements"):
        ops.nms(BOXES, SCORES[1:], 0.5)


def test_a_patched_model_can_be_scripted(kernels):
    model = detector("mask").eval()
    model.backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, 4, 1))
    model.rpn.anchor_generator = detection.anchor_utils.AnchorGenerator(((32,),), ((0.5, 1.0),))
    with patch_torchvision(), pytest.warns(UserWarning, match="outside samebits' promise"):
        scripted = torch.jit.script(model)
    with pytest.warns(UserWarning, match="always returns"), torch.no_grad():
        found = scripted(batch()[0])[1]
    assert not kernels
    assert_same_bytes(as_numpy(tuple(value for each in found for value in each.values())), detections(model))


def test_a_trace_that_is_not_for_onnx_holds_torchvisions_operator():
    with patch_torchvision(), pytest.warns(UserWarning, match="outside samebits' promise"):
        traced = torch.jit.trace(lambda boxes, scores: ops.nms(boxes, scores, 0.5), (BOXES, SCORES))
    assert "torchvision::nms" in str(traced.graph)


def test_compiled_code_follows_the_patch_and_its_undoing():
    compiled = torch.compile(lambda *boxes: ops.box_iou(*boxes), fullgraph=True, backend="eager")
    assert not is_ours(compiled)
    with patch_torchvision():
        assert is_ours(compiled)
    assert not is_ours(compiled)


def test_a_patched_pooler_exports_with_our_op():
    pool, inputs = (
        ops.MultiScaleRoIAlign(["a", "b"], 2, 2),
        ({"a": MAPS, "b": MAPS[..., ::2, ::2]}, [BOXES], [(120, 120)]),
    )
    expected = pool(*inputs)
    with patch_torchvision():
        program = torch.export.export(pool, inputs)
        assert torch.equal(torch.compile(pool, fullgraph=True, backend="eager")(*inputs), expected)
    assert "samebits.multiscale_roi_align" in str(program.graph)
    assert torch.equal(program.module()(*inputs), expected)


@pytest.mark.parametrize("boxes", [BOXES, list(BOXES), [torch.ones(3, 5)], [], BOXES.tolist()], ids=range(5))
def test_regions_that_torchvision_refuses_are_refused(boxes):
    with pytest.raises(Exception) as theirs:  # noqa: PT011
        ops.roi_align(MAPS, boxes, 2)
    with patch_torchvision(), pytest.raises(theirs.type, match=re.escape(str(theirs.value))):
        ops.roi_align(MAPS, boxes, 2)


@pytest.mark.filterwarnings("error")
def test_no_boxes_need_no_other_argument():
    with patch_torchvision():
        assert_same_bytes(as_numpy(ops.batched_nms(BOXES[:0], None, None, None)), np.int64([]))


def test_each_reason_to_fall_back_is_given_once(recwarn):
    with patch_torchvision():
        for side in (5000, 5001):
            ops.roi_align(MAPS, [BOXES[:1]], (1, side))
            ops.nms(BOXES, SCORES, -side)
            ops.nms(BOXES, SCORES, 0.5)
    assert [str(each.message).split(": ")[1] for each in recwarn] == [
        "output_size must be from 1 to 4,096 along each side, got (1, 5000)",
        "the threshold is negative",
    ]
    assert {each.filename for each in recwarn} == {__file__}


@pytest.mark.filterwarnings("error:samebits left")
def test_as_an_error_it_is_given_each_time():
    with patch_torchvision():
        for _ in range(2):
            with pytest.raises(UserWarning, match="negative"):
                ops.nms(BOXES, SCORES, -1)


AFTER_PATCHING = """
import contextlib, io, torch, torchvision, samebits.torch
from samebits.runtime import announcement
with contextlib.redirect_stderr(io.StringIO()) as said:
    samebits.torch.patch_torchvision()
    assert not torch.cuda.is_initialized()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.ones(1).to(device)
print(said.getvalue().count("is compiling"))
with contextlib.redirect_stderr(io.StringIO()) as said, announcement.announcing("missed"):
    for size in (2, 3000, 30_000):
        boxes = torch.rand(size, 4).cumsum(1) + 99 * torch.rand(size, 1)
        for x in (boxes, boxes.half(), boxes.to(device), boxes.half().to(device)):
            torchvision.ops.nms(x, x[:, 0], 0.5)
        torchvision.ops.batched_nms(boxes, boxes[:, 0], boxes[:, 1].long(), 0.5)
    maps, boxes = torch.ones(2, 64, 50, 50, requires_grad=True), boxes[:900].requires_grad_()
    torchvision.ops.roi_align(maps, [boxes, boxes], 7).sum().backward()
    torchvision.ops.box_iou(boxes, boxes).sum().backward()
print(repr(said.getvalue()))
"""


@pytest.mark.full
def test_patching_compiles_what_calls_need_and_says_so_only_then(tmp_path):
    caches = {"SAMEBITS_CACHE_DIR": tmp_path / "cpu", "TRITON_CACHE_DIR": tmp_path / "gpu"}
    assert run_python("-c", AFTER_PATCHING, **caches).split() == [str(1 + torch.cuda.is_available()), "''"]
    assert run_python("-c", AFTER_PATCHING, **caches).split() == ["0", "''"]
