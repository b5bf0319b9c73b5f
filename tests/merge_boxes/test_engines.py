"""Each way through the back ends of `merge_boxes`, against the reference and against NMS."""

import numpy as np
import pytest

from samebits.core.chance import Chance
from samebits.core.generator import Generator
from samebits.ops.registry import RECORDS
from tests.devices import CPU, GPU, assert_same_bytes, needs_gpu
from tests.merge_boxes.test_contract import METHODS, checked
from tests.nms.gpu_paths import PATHS
from tests.nms.placements import PLACEMENTS
from tests.nms.ways import WAYS, take
from tests.records.soak import switched
from tests.soft_nms.test_engines import detections, hostile_call, squares


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("episode", range(6))
def test_hostile_calls_with_switches_thrown(fast_device, episode, dtype):
    with switched(RECORDS["merge_boxes"], episode), np.errstate(all="ignore"):
        for call in range(12):
            inputs, options = hostile_call("merge_boxes", Chance(episode, call, 300), dtype)
            checked(fast_device, *inputs, **options)


@pytest.mark.parametrize("budget", [(0, 0), (2, 10), (10**6, 0)])
@pytest.mark.parametrize("per_object", [6, 200])
def test_the_cpus_picks_and_its_index(tune, budget, per_object):
    tune("nms.cpu.engine", BUDGET=budget)
    checked(CPU, *detections(600, per_object), 0.6)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("metric", ["iou", "ios"])
def test_each_way_finds_the_first_suppressor(tune, way, metric):
    take(tune, way)
    boxes, scores = detections(900, 20)
    checked(CPU, Generator(1).spoiled(boxes, 200), scores, 0.3, metric=metric)


def test_labels_across_threads(tune, monkeypatch):
    tune("nms.cpu.backend", BOXES_PER_THREAD=20)
    monkeypatch.setattr("samebits.runtime.cpu.threads.get_num_threads", lambda: 3)
    checked(CPU, *detections(500, 50), 0.5, labels=Generator(1).integers(9, 500) ** 2 // 20)


@pytest.mark.parametrize("name", PLACEMENTS)
def test_placements(fast_device, tune, name):
    take(tune, "index")
    boxes, scores = detections(400, dtype="f8")
    checked(fast_device, PLACEMENTS[name](boxes), scores, 0.3, metric="ios")


def test_claims_across_several_stretches(tune):
    tune("nms.cuda.suppression", WARPS=1, SUPPRESSORS_PER_THREAD=1)
    result = checked(GPU, *detections(100, 2), 0.6, method="weighted")
    assert np.bincount(result.groups)[32:].max() > 1


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize("path", ["split tiles", "labels in segments", "one round in the tree"])
def test_claims_on_each_path_of_the_gpu(tune, path):
    for module, constants in PATHS[path].items():
        tune(module, **constants)
    checked(GPU, *detections(170, 20), 0.3, labels=np.arange(170) % 3)


@pytest.mark.parametrize("step", [0, 1, 5])
def test_it_keeps_what_nms_keeps_of_many(fast_device, step):
    arrays = squares(60_000, step), np.linspace(1, 0.01, 60_000, dtype="f4"), 0.5
    result = fast_device.call("merge_boxes", *arrays)
    assert_same_bytes(result.indices, CPU.nms(*arrays))
    assert_same_bytes(result.groups, np.arange(60_000) // {0: 60_000, 1: 2, 5: 1}[step])


@needs_gpu
@METHODS
@pytest.mark.parametrize("per_object", [2, 50_000])
@pytest.mark.parametrize("labels", [1, 80])
def test_large_inputs_have_the_cpus_bytes(method, per_object, labels):
    inputs = *detections(100_000, per_object), 0.5
    options = {"method": method, "labels": Generator(1).integers(labels, 100_000)}
    assert_same_bytes(
        GPU.call("merge_boxes", *inputs, **options), CPU.call("merge_boxes", *inputs, **options)
    )


@pytest.mark.full
@METHODS
def test_real_tiles(fast_device, outside_data, method):
    with np.load(outside_data / "workloads" / "detr_tiled.npz") as data:
        checked(
            fast_device,
            data["boxes"],
            data["scores"],
            0.5,
            labels=data["labels"],
            metric="ios",
            method=method,
        )
