"""The recipe of the docs, on what real models return and beside their own processors."""

import doctest
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks.detector_models import DETECTORS
from benchmarks.head_inputs import query_head
from tests.mode.results import as_bytes

PAGE = Path(__file__).parents[2] / "docs" / "frameworks.md"
SIZES = [(480, 640), (1333, 799), (37, 4001)]
transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def recipe():
    names = {}
    block = PAGE.read_text("utf-8").partition("## transformers")[2].split("```")[1]
    for example in doctest.DocTestParser().get_examples(block):
        exec(example.source, names)
    return names


def assert_as_theirs(recipe, name, processor, outputs, threshold, device):
    """Their exp is not ours, so scores alone may differ, by a few roundings."""
    moved = type(outputs)(logits=outputs.logits.to(device), pred_boxes=outputs.pred_boxes.to(device))
    for sizes in SIZES, torch.tensor(SIZES), None:
        found = recipe["post_process"](moved, threshold, sizes, recipe[name.replace("-", "_")])
        expected = processor.post_process_object_detection(outputs, threshold, sizes)
        for ours, theirs in zip(found, expected, strict=True):
            best_first = theirs["scores"].argsort(descending=True, stable=True)
            assert list(ours) == list(theirs)
            assert len(best_first) > 2
            for key in "boxes", "labels":
                assert as_bytes(ours[key]) == as_bytes(theirs[key][best_first])
            np.testing.assert_allclose(ours["scores"].cpu(), theirs["scores"][best_first], rtol=2e-6)


@pytest.mark.parametrize("threshold", [0, 0.3])
@pytest.mark.parametrize(("name", "shape"), [("DETR", (100, 92, True)), ("RT-DETR", (300, 80, False))])
def test_heads_of_full_size(recipe, real_device, name, shape, threshold):
    boxes, logits = map(torch.from_numpy, query_head(3, *shape))
    outputs = transformers.models.detr.modeling_detr.DetrObjectDetectionOutput(
        logits=logits, pred_boxes=boxes
    )
    processor = transformers.DetrImageProcessor() if name == "DETR" else transformers.RTDetrImageProcessor()
    assert_as_theirs(recipe, name, processor, outputs, threshold, real_device)


@pytest.mark.full
@pytest.mark.parametrize("name", ["DETR", "RT-DETR"])
def test_real_models(recipe, real_device, name):
    model = DETECTORS[name].model(True)
    with torch.no_grad():
        outputs = model.network(pixel_values=DETECTORS[name].images(True, 3))
    assert_as_theirs(recipe, name, model.processor, outputs, 0.1, real_device)
