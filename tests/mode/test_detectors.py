"""Whole detectors have the bytes that a GPU gave, in every way that they are run."""

import re
from pathlib import Path

import pytest
from PIL import Image

from benchmarks.detector_models import DETECTORS
from tests.devices import run_python
from tests.mode import fingerprints
from tests.mode.detectors import TRAINED

ROOT = Path(__file__).parents[2]
PACKAGES = sorted({each.package for each in DETECTORS.values()})


def checked(names, size, *flags):
    if not all(DETECTORS[name].is_installed for name in names if name != TRAINED):
        pytest.skip("its package is not installed")
    findings = fingerprints.run_detectors(names, size, *flags)
    assert list(findings) == names
    for name, found in findings.items():
        expected, near = fingerprints.saved()["detectors"][size][name], found["beside PyTorch"]
        assert len(found["digests"]) >= 3
        assert fingerprints.differing_ways(found["digests"], expected) == [], name
        # Dead activations would give the same bytes anywhere.
        assert near["distinct_scores"] >= max(0.9 * near["detections"], 10), name
        assert near["labels"] >= 3, name
        assert near["partnered"] >= 0.98 * near["detections"], name
        assert near["largest_shift"] < 0.25, name
        assert near["largest_score_gap"] < 2e-4, name
    return findings


@pytest.mark.parametrize("flags", [[], pytest.param(["--every-way"], marks=pytest.mark.full)])
@pytest.mark.parametrize("package", PACKAGES)
def test_small_detectors(package, flags):
    checked([name for name, each in DETECTORS.items() if each.package == package], "small", *flags)


@pytest.mark.full
@pytest.mark.parametrize("name", DETECTORS)
def test_full_detectors(name):
    checked([name], "full")


@pytest.mark.full
def test_trained_detr_finds_what_it_finds_in_plain_pytorch():
    spoon, cup, table = 50, 47, 67
    assert checked([TRAINED], "full")[TRAINED]["beside PyTorch"]["confident"] == [[cup, spoon, table]] * 2


@pytest.mark.full
def test_the_example_prints_the_hashes_in_the_docs(tmp_path):
    printed = run_python(ROOT / "examples" / "trained_detr.py", "-o", tmp_path / "found.png")
    page = (ROOT / "docs" / "models.md").read_text("utf-8")
    *lines, _ = printed.splitlines()
    assert len(lines) >= 5
    assert [line for line in lines if line not in page] == []
    left, top = map(int, re.search(r"cup .* \[(\d+), (\d+)", printed).groups())
    with Image.open(tmp_path / "found.png") as picture:
        assert picture.getpixel((left + 1, top + 50)) == (255, 234, 0)
