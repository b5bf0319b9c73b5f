"""Whole detectors under `compile` have the fingerprints of the mode, and are captured where it counts."""

import json

import pytest

from benchmarks.detector_models import DETECTORS
from tests.devices import GPU, run_python
from tests.mode import fingerprints
from tests.mode.detectors import TRAINED

# The transformers' post-processing picks boxes by a mask, and Ultralytics' `predict` is no tensor code.
WRAPPERS = "Transformer.call runs", "Yolo.call runs"


def check(name, size, *batches):
    if name != TRAINED and not DETECTORS[name].is_installed:
        pytest.skip("its package is not installed")
    found = json.loads(run_python("-m", "tests.compiled.detectors", name, size, *batches).splitlines()[-1])
    assert len(found["digests"]) >= 2 * len(batches)
    assert fingerprints.differing_ways(found["digests"], fingerprints.saved()["detectors"][size][name]) == []
    own = [line for line in found["captures"] if not line.startswith(WRAPPERS)]
    assert own
    assert [line for line in own if not line.endswith(" is captured")] == []
    # SSD makes its boxes on the host, and no CUDA graph can hold that.
    assert found["unrecorded"] == ["DefaultBoxGenerator.call"] * ("SSD" in name and GPU.is_real)


def test_a_small_detector():
    check("Faster R-CNN", "small", 2)


@pytest.mark.full
@pytest.mark.parametrize("name", DETECTORS)
def test_small_detectors(name):
    check(name, "small", 1, 2)


@pytest.mark.full
@pytest.mark.parametrize("name", ["Faster R-CNN", "FCOS", "RT-DETR", "YOLO11", TRAINED])
def test_full_detectors(name):
    check(name, "full", 1)


@pytest.mark.full
@pytest.mark.parametrize("name", ["Faster R-CNN", "DETR", "YOLO11"])
def test_an_evaluation_on_many_sizes_soon_stops_compiling(name):
    if not DETECTORS[name].is_installed:
        pytest.skip("its package is not installed")
    found = json.loads(run_python("-m", "tests.compiled.sizes", name).splitlines()[-1])
    assert (found["differing"], found["late"]) == ([], [])
    assert 1 < max(map(found["early"].count, found["early"])) <= 3
