"""The batched heads have the bytes of the loops that they stand for, also on ties, NaN and empty results."""

import contextlib
import importlib.util
import math
from unittest import mock

import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import rpn, transform
from torchvision.models.detection.image_list import ImageList

import samebits
from benchmarks.detector_models import DETECTORS
from samebits.torch.compiled import known_code, torchvision_heads, torchvision_parts
from samebits.torch.mode.context import watching
from tests.compiled.calls import Calling, in_mode, log, shuffled, values
from tests.devices import run_python
from tests.mode.results import as_bytes, moved

SIZES = [(40, 64), (64, 33), (50, 50)]
LEVELS = 60, 20, 4


def scores(*shape, seed):
    """With many ties. The last image has next to nothing."""
    x = (values(*shape, seed=seed) * 3).round() / 2
    x[-1] -= 30
    return x.masked_fill(values(*shape, seed=seed + 50) > 2.7, math.nan)


def codes(*shape, seed):
    x = values(*shape, seed=seed) * values(*shape, seed=seed + 1).round()
    return x.masked_fill(x > 4, math.nan).masked_fill(x < -4, -math.inf)


def boxes(*shape, seed):
    corners = (values(*shape, 2, seed=seed) * 15 + 20).round()
    return torch.cat([corners, corners + (values(*shape, 2, seed=seed + 1) * 20).abs().round()], -1)


def backbone():
    module = nn.Identity()
    module.out_channels = 32
    return module


def of_regions(counts):
    def build(seed):
        heads = detection.FasterRCNN(backbone(), 4, box_detections_per_img=60).roi_heads
        regions = [boxes(count, seed=seed + count) for count in counts]
        return heads, (
            scores(sum(counts), 4, seed=seed),
            codes(sum(counts), 16, seed=seed) * 5,
            regions,
            SIZES,
        )

    return build


def of_levels(kind):
    def build(seed):
        model = kind(backbone(), 3, topk_candidates=30, detections_per_img=40, score_thresh=0.5)
        outputs = {
            name: [make(3, count, width, seed=seed + count + width) for count in LEVELS]
            for name, make, width in [
                ("cls_logits", scores, 3),
                ("bbox_regression", codes, 4),
                ("bbox_ctrness", scores, 1),
            ]
        }
        return model, (outputs, [[boxes(count, seed=image) for count in LEVELS] for image in range(3)], SIZES)

    return build


def of_classes(seed):
    generator = detection.anchor_utils.DefaultBoxGenerator([[2]])
    model = detection.ssd.SSD(
        backbone(), generator, (64, 64), 4, head=nn.Identity(), topk_candidates=20, score_thresh=0.25
    )
    outputs = {"cls_logits": scores(3, 50, 4, seed=seed), "bbox_regression": codes(3, 50, 4, seed=seed) * 5}
    return model, (outputs, list(boxes(3, 50, seed=seed)), SIZES)


CASES = {
    "regions": of_regions([30, 30, 30]),
    "unequal regions": of_regions([30, 0, 17]),
    "FCOS": of_levels(detection.FCOS),
    "RetinaNet": of_levels(detection.RetinaNet),
    "SSD": of_classes,
}


def beside_the_loop(function, owner, make_inputs, device, is_captured):
    """Without a capture the same code runs in the mode, which spares the quick tier Dynamo's time."""
    model = Calling(lambda *_: None, owner=owner.eval()).to(device)
    fast, counts = samebits.torch.compile(model), []
    with log() as lines:
        for seed in range(4):
            inputs = moved(make_inputs(seed), device)
            with (
                contextlib.nullcontext()
                if is_captured
                else watching(lambda _, run, *arguments: run(*arguments))
            ):
                found = fast._run(function, owner, *inputs)
            assert as_bytes(found) == as_bytes(in_mode(function, owner, *inputs))
            counts += [len(each) for each in torch.utils._pytree.tree_leaves(found)]
    assert len(set(counts)) > 1
    assert [line.endswith("is captured") for line in lines] == [True] * is_captured


@pytest.mark.parametrize("is_captured", [False, pytest.param(True, marks=pytest.mark.full)])
@pytest.mark.parametrize("case", CASES)
def test_detections(real_device, case, is_captured):
    def function(owner, *inputs):
        return owner.postprocess_detections(*inputs)

    beside_the_loop(function, CASES[case](0)[0], lambda seed: CASES[case](seed)[1], real_device, is_captured)


class Given(nn.Module):
    def forward(self, maps):
        return [each[:, :1] for each in maps], [each[:, 1:].contiguous() for each in maps]


@pytest.mark.parametrize("is_captured", [False, pytest.param(True, marks=pytest.mark.full)])
def test_proposals(real_device, is_captured):
    def function(owner, images, maps):
        return owner(ImageList(images, SIZES), maps)

    def inputs(seed):
        sides = {"fine": 8, "coarse": 4}
        parts = {
            name: (scores(3, 1, side, side, seed=seed), codes(3, 4, side, side, seed=seed))
            for name, side in sides.items()
        }
        return torch.zeros(3, 3, 64, 64), {name: torch.cat(each, 1) for name, each in parts.items()}

    anchors = rpn.AnchorGenerator(((16,), (32,)), ((1.0,),) * 2)
    network = rpn.RegionProposalNetwork(
        anchors, Given(), 0.7, 0.3, 8, 0.5, {"testing": 30}, {"testing": 20}, 0.4, 0.5
    )
    anchors.set_cell_anchors(torch.float32, real_device)
    beside_the_loop(function, shuffled(network), inputs, real_device, is_captured)


@pytest.mark.full
def test_padded_proposals_change_nothing_and_no_hook_sees_them(real_device, monkeypatch):
    monkeypatch.setattr(torchvision_parts, "PADS_ON", (real_device,))
    detector, seen = DETECTORS["Faster R-CNN"], []
    model, images = detector.model(True).to(real_device), detector.images(True, 2).to(real_device)
    model.rpn.nms_thresh, model.roi_heads.score_thresh, model.roi_heads.detections_per_img = 0.0, 0.0, 500
    model.rpn._post_nms_top_n["testing"] = 200
    fast, expected = samebits.torch.compile(model), as_bytes(in_mode(model, images))
    with mock.patch.object(torchvision_heads, "_trimmed", wraps=torchvision_heads._trimmed) as trimming:
        assert [as_bytes(fast(images)) for _ in range(4)] == [expected] * 4
    assert trimming.call_count == 4  # the detections alone
    model.roi_heads.box_head.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    assert as_bytes(fast(images)) == as_bytes(in_mode(model, images))
    assert seen[0] == seen[1] < 400


def test_the_transform(real_device):
    image, change = (
        values(3, 9, 9, device=real_device),
        transform.GeneralizedRCNNTransform(8, 8, [0.485, 0.456, 0.406], (0.229, 0.224, 3)),
    )
    found = codes(500, 4, seed=0).to(real_device) * 100
    fast = samebits.torch.compile(nn.Identity())

    def resize():
        return transform.resize_boxes(found, (800, 1066), (427, 641)), change.normalize(image)

    assert as_bytes(fast._run(resize)) == as_bytes(in_mode(resize))


def test_only_code_that_is_known_is_replaced(monkeypatch):
    groups = *torchvision_heads.groups(), *torchvision_parts.groups()
    assert [each.name for group in groups for each in group if not known_code.is_known(each)] == []
    monkeypatch.setattr(transform, "resize_boxes", lambda *_: "my own")
    assert (
        samebits.torch.compile(nn.Identity())._run(
            lambda: transform.resize_boxes(torch.ones(1, 4), (1, 1), (2, 2))
        )
        == "my own"
    )


SUPPRESSION = """
import itertools, torch, torchvision, samebits
from ultralytics import YOLO
from ultralytics.utils import nms
from tests.compiled.calls import in_mode, log
from tests.compiled.test_heads import boxes, scores
from tests.mode.results import as_bytes

device = "cuda" if torch.cuda.is_available() else "cpu"
fast = samebits.torch.compile(torch.nn.Identity())
settings = [{}, {"agnostic": True, "max_det": 7}, {"nc": 3, "max_nms": 40}]
with log() as lines:
    for options, seed in itertools.product(settings, range(3)):
        parts = boxes(3, 200, seed=seed) * 1.01, scores(3, 200, 5, seed=seed).sigmoid()
        rows = torch.cat(parts, 2).mT.to(device)
        call = lambda: nms.non_max_suppression(rows, 0.5, 0.3, **options)
        assert as_bytes(fast._run(call)) == as_bytes(in_mode(call))
print(*set(lines))
"""


SCALING = """
import itertools, torch, samebits
from ultralytics import YOLO
from ultralytics.utils import nms, ops
from samebits.torch.compiled import known_code, ultralytics_heads
from tests.compiled.calls import in_mode
from tests.compiled.test_heads import codes
from tests.mode.results import as_bytes

def scaled(rows, padded, image, options):
    rows = rows.clone()
    return ops.scale_boxes(padded, rows[:, :4], image, **options), rows

fast = samebits.torch.compile(torch.nn.Identity())
rows = (codes(500, 6, seed=0) * 300).to("cuda" if torch.cuda.is_available() else "cpu")
images = [(480, 640, 3), (427, 640, 3), (1081, 811, 3), (3, 5000), (33, 17), (640, 637)]
settings = [{}, {"padding": False}, {"xywh": True}]
for case in itertools.product([rows, rows[:0], rows.half()], [(480, 640), (640, 640)], images, settings):
    assert as_bytes(fast._run(scaled, *case)) == as_bytes(in_mode(scaled, *case)), case[1:]
print([each.name for group in ultralytics_heads.groups() for each in group if not known_code.is_known(each)])
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("script", "expected"),
    [(SUPPRESSION, "Ultralytics.detect is captured"), (SCALING, "[]")],
    ids=["suppression", "scaling"],
)
def test_ultralytics(tmp_path, script, expected):
    if not importlib.util.find_spec("ultralytics"):
        pytest.skip("Ultralytics is not installed")
    printed = run_python("-c", script, YOLO_OFFLINE="true", YOLO_CONFIG_DIR=tmp_path)
    assert printed.splitlines()[-1] == expected
