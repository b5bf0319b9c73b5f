"""Real `YOLO` objects under the patch: `predict`, `val`, `track` and `export`."""

import copy
import json
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

import samebits
from benchmarks.detector_weights import fill, images
from samebits.torch import ultralytics as ours
from tests.compiled.calls import in_mode
from tests.devices import run_python
from tests.frameworks.calls import greedy_on_true_overlaps, patch_ultralytics, ultralytics_nms, watching
from tests.mode.results import as_bytes

SIDE, KINDS = 96, ["11n", "11n-seg", "11n-pose", "11n-obb"]
PIXELS = (images(4, SIDE, SIDE) * 255).byte()
PHOTOS = list(PIXELS.flip(1).permute(0, 2, 3, 1).contiguous().numpy())  # in BGR


def kinds(names, quick=()):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.full) for name in names]


def build(kind, folder):
    """With three classes, and with statistics that let the photos through to the head."""
    ultralytics, tasks = map(pytest.importorskip, ("ultralytics", "ultralytics.nn.tasks"))
    path = folder / f"yolo{kind}.yaml"
    path.write_text(json.dumps(tasks.yaml_model_load(path.name) | {"nc": 3}))
    yolo = ultralytics.YOLO(path)
    fill(yolo.model)
    for module in yolo.model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        yolo.model.train()(PIXELS / 255)
    yolo.model.eval()
    yolo.overrides.update(imgsz=SIDE, verbose=False, project=folder, plots=False)
    return yolo


def tensors_of(results):
    parts = [part for each in results for part in (each.boxes, each.obb, each.masks, each.keypoints)]
    return [part.data for part in parts if part is not None]


def label_lines(result):
    """A model's best detections stand for the truth, so that its metrics are not all 0."""
    for found in result[:5].cpu():
        if found.obb is not None:
            label, numbers = found.obb.cls, found.obb.xyxyxyxyn.flatten()
        elif found.masks is not None:
            label, numbers = found.boxes.cls, found.boxes.xyxyn[0, [0, 1, 2, 1, 2, 3, 0, 3]]
        else:
            label, numbers = found.boxes.cls, found.boxes.xywhn[0]
        points = [] if found.keypoints is None else found.keypoints.xyn[0].clamp(0, 1).tolist()
        seen = [number for x, y in points for number in (x, y, 2)]
        yield " ".join(map(str, [int(label), *numbers.clamp(0, 1).tolist(), *seen]))


def dataset(results, folder):
    for name in "images", "labels":
        (folder / name).mkdir()
    for number, result in enumerate(results):
        Image.fromarray(result.orig_img[..., ::-1]).save(folder / "images" / f"{number}.png")
        (folder / "labels" / f"{number}.txt").write_text("\n".join(label_lines(result)))
    settings = {"path": str(folder), "train": "images", "val": "images", "nc": 3, "kpt_shape": [17, 3]}
    (folder / "data.yaml").write_text(json.dumps(settings))
    return folder / "data.yaml"


def validated(yolo, **options):
    """The metrics, and the detections that they come from."""
    suppress, seen = ultralytics_nms().non_max_suppression, []

    def noting(*arguments, **named):
        found = suppress(*arguments, **named)
        seen.extend(as_bytes(found) if named.get("multi_label") else [])  # the warm-up's are random
        return found

    with (
        mock.patch.object(ultralytics_nms(), "non_max_suppression", noting),
        mock.patch("ultralytics.data.utils.check_font"),  # which downloads one, also when offline
    ):
        return yolo.val(batch=2, workers=0, **options).results_dict, seen


@pytest.mark.parametrize("kind", kinds([*KINDS, "v10n"], quick=["11n"]))
def test_predict_and_val(kind, real_device, tmp_path):
    yolo, has_nms = build(kind, tmp_path), kind != "v10n"
    options = {"device": real_device} | ({} if has_nms else {"nms": False})
    with greedy_on_true_overlaps():
        results = yolo.predict(PHOTOS, **options)
        data = dataset(results, tmp_path)
        metrics, detections = validated(yolo, data=data, **options)
    with patch_ultralytics(), watching(ours, "detect") as detect:
        assert as_bytes(tensors_of(yolo.predict(PHOTOS, **options))) == as_bytes(tensors_of(results))
        assert detect.call_count == has_nms
        assert validated(yolo, data=data, **options) == (metrics, detections)
        assert sum(each.kwargs["multi_label"] for each in detect.call_args_list) == 2 * has_nms
    assert min(map(len, results)) > 5
    assert metrics["metrics/mAP50(B)"] > 0


@pytest.mark.parametrize("kind", kinds(KINDS))
def test_a_model_built_under_the_patch_in_half_precision_with_some_classes(kind, real_device, tmp_path):
    options = {"device": real_device, "quantize": 16, "classes": [0, 2], "agnostic_nms": True, "max_det": 9}
    with patch_ultralytics(), watching(ours, "detect") as detect:
        yolo = build(kind, tmp_path)
        found = tensors_of(yolo.predict(PHOTOS, **options))
    assert (detect.call_args.args[1].dtype == torch.float16) == (real_device == "cuda")  # as it chooses
    with greedy_on_true_overlaps():
        assert as_bytes(tensors_of(yolo.predict(PHOTOS, **options))) == as_bytes(found)
    assert len(found[0]) > 2


@pytest.mark.full
@pytest.mark.parametrize("kind", ["11n", "11n-obb"])
def test_compile_has_the_bytes_of_the_mode_on_a_cpu(kind, real_device, tmp_path):
    yolo = build(kind, tmp_path)
    fast = samebits.torch.compile(copy.deepcopy(yolo))
    with patch_ultralytics(), watching(ours, "detect") as detect:
        expected = as_bytes(tensors_of(in_mode(lambda: yolo.predict(PHOTOS, device="cpu"))))
        for _ in range(3):
            assert as_bytes(tensors_of(fast.predict(PHOTOS, device=real_device))) == expected
    assert detect.call_count == 4


@pytest.mark.full
@pytest.mark.parametrize("tracker", ["bytetrack", "botsort", "tracktrack"])
def test_track(tracker, tmp_path):
    """With its own features for re-identification, BoT-SORT asks for the anchors' indices."""
    pytest.importorskip("lap")
    utils, has_features = pytest.importorskip("ultralytics.utils"), tracker == "botsort"
    settings = utils.YAML.load(utils.ROOT / "cfg" / "trackers" / f"{tracker}.yaml")
    path = tmp_path / "tracker.yaml"
    utils.YAML.save(path, settings | {"with_reid": has_features, "model": "auto", "gmc_method": "none"})

    built, frames = build("11n", tmp_path), [np.roll(PHOTOS[0], step // 3, 1) for step in range(5)]

    def tracked():
        yolo = copy.deepcopy(built)
        return [yolo.track(frame, persist=True, tracker=path, device="cpu")[0] for frame in frames]

    expected = tracked()
    with patch_ultralytics(), watching(ours, "detect") as detect, watching(ours, "_unpadded") as lists:
        found = tracked()
    assert as_bytes(tensors_of(found)) == as_bytes(tensors_of(expected))
    assert detect.call_count >= 5
    assert found[2].boxes.is_track
    assert any(each.args[0].dtype == torch.int64 for each in lists.call_args_list) == has_features


@pytest.mark.full
@pytest.mark.parametrize(
    ("kind", "form", "nms"),
    [
        ("11n", "onnx", None),
        ("11n", "onnx", True),
        ("11n-obb", "onnx", True),
        ("11n-seg", "torchscript", True),
    ],
)
def test_export(kind, form, nms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yolo = build(kind, tmp_path)

    def exported():
        options = {"simplify": False} if form == "onnx" else {}
        loaded = type(yolo)(yolo.export(format=form, nms=nms, device="cpu", **options), task=yolo.task)
        return tensors_of(loaded.predict(PHOTOS[0], imgsz=SIDE, device="cpu", verbose=False))

    expected = exported()
    with patch_ultralytics(), watching(ours, "detect") as detect:
        assert as_bytes(exported()) == as_bytes(expected)
    assert len(expected[0]) > 5
    assert nms or detect.called


NOTHING_COMPILES_LATER = """
import samebits
from numba.core import event
from tests.frameworks.test_ultralytics_nms import CLASSES, head
from ultralytics.utils.nms import non_max_suppression

samebits.torch.patch_ultralytics()
with event.install_recorder("numba:compile") as compiled:
    for rows in head(1), head(1).half():
        for options in {}, {"multi_label": True, "classes": [1]}, {"rotated": True, "agnostic": True}:
            non_max_suppression(rows, nc=CLASSES, **options)
print(len(compiled.buffer))
"""


@pytest.mark.full
def test_patching_compiles_all_that_calls_on_a_cpu_need(tmp_path):
    ultralytics_nms()
    assert run_python("-c", NOTHING_COMPILES_LATER, SAMEBITS_CACHE_DIR=tmp_path).splitlines()[-1] == "0"
