"""The heads' shortcuts on both sides of each switch, and their promise never to wait for a GPU."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies as st

import samebits
from benchmarks.head_inputs import ranked_by_object
from samebits import reference
from samebits.core.generator import Generator
from samebits.ops.detect.samples import rotated_head
from samebits.runtime.replay import REPLAYS
from tests.devices import CPU, GPU, as_numpy, assert_same_bytes, needs_gpu

EVERY_CLASS = {"score_threshold": -0.9, "iou_threshold": 0.5, "multi_label": True}


def with_sizes(boxes, scores, sizes):
    options = {"max_detections": 100, "image_size": sizes, "min_size": 5, "sigmoid": True}
    return samebits.detect(boxes, scores, score_threshold=0.7, iou_threshold=0.5, **options)


def without_nms(boxes, logits, sizes):
    options = {"softmax": True, "background": -1, "classes": [0, 3, 4], "letterbox": (640, 640)}
    limits = {"score_threshold": 0.05, "iou_threshold": None, "max_detections": 100}
    return samebits.detect(boxes, logits, original_size=sizes, **limits, **options)


def ssd_with_its_priors(scores, deltas):
    anchors = samebits.multibox_prior(deltas.reshape(len(deltas), -1, 20, 25), (0.2, 0.3), (1, 2))
    return samebits.multibox_detection(scores, deltas, anchors, nms_topk=400)


CALLS = {
    "detect": (with_sizes, lambda draw: (*draw.head(3, 2000, 9), draw.uniform(300, 700, 3, 2))),
    "detect every class": (
        functools.partial(samebits.detect, **EVERY_CLASS, max_detections=300),
        lambda draw: draw.head(3, 5000, 9),
    ),
    "detect without NMS": (without_nms, lambda draw: (*draw.head(3, 2000, 9), draw.uniform(300, 700, 3, 2))),
    "detect rotated": (
        functools.partial(samebits.detect, **EVERY_CLASS, max_detections=300, fmt="cxcywhr"),
        lambda draw: rotated_head(draw, 3, 2000, 3),
    ),
    "multibox": (ssd_with_its_priors, lambda draw: draw.multibox_head(3, 5, 1500)[:2]),
    "proposal": (
        functools.partial(samebits.proposal, output_score=True),
        lambda draw: draw.proposal_head(3, 12, 20, 30),
    ),
    "decode_boxes": (
        functools.partial(samebits.decode_boxes, image_size=(90, 70)),
        lambda draw: (draw.uniform(-1, 1, 3, 99, 4), draw.detections(99)),
    ),
}
each_call = pytest.mark.parametrize(("function", "make_arrays"), CALLS.values(), ids=CALLS)


@each_call
@pytest.mark.parametrize("count", [2, 7])
def test_any_thread_count(monkeypatch, tune, function, make_arrays, count):
    arrays = make_arrays(Generator(1))
    monkeypatch.setattr("samebits.thread_limit._chosen", 1)
    expected = function(*arrays)
    monkeypatch.setattr("samebits.thread_limit._chosen", count)
    tune("detect.cpu.backend", SCORES_PER_THREAD=1)
    tune("multibox.cpu.backend", SCORES_PER_THREAD=1)
    tune("proposal.cpu.backend", ANCHORS_PER_THREAD=1)
    assert_same_bytes(function(*arrays), expected)


@settings(max_examples=60)
@given(
    per_object=st.sampled_from([2, 400, 5000]),
    limit=st.integers(1, 60),
    top_k=st.sampled_from([None, 100, 1000]),
    score_type=st.sampled_from(["f4", "f8"]),
    spread=st.sampled_from([0, 1e-13, 1e-5, 1, 1e30]),
)
def test_the_cpu_ranks_as_far_as_it_must(per_object, limit, top_k, score_type, spread):
    draw = Generator(limit)
    boxes = draw.detections(5000, per_object=per_object)
    scores = (1 + spread * draw.scores(5000, "f8")).astype(score_type)
    options = {"score_threshold": None, "iou_threshold": 0.3, "max_detections": limit, "pre_nms_top_k": top_k}
    found = samebits.detect(boxes[None], scores[None, :, None], **options)
    best = np.argsort(-scores, kind="stable")[:top_k]
    expected = best[samebits.nms(boxes[best], scores[best], 0.3)[:limit]]
    assert_same_bytes(found.indices[0, : found.counts[0]], expected)


@pytest.mark.parametrize("kind", ["plain", "a lucky sample", "ties", "saturated", "one NaN", "few pass"])
@pytest.mark.parametrize("sigmoid", [False, True])
@pytest.mark.parametrize("order", ["C", "F"])
def test_the_cpus_guess_at_the_cut_decides_nothing(kind, sigmoid, order):
    draw = Generator(7)
    boxes, scores = draw.head(1, 1024, 1)[0], draw.uniform(-9, 0, 1, 1024, 11).astype("f4")
    if kind == "a lucky sample":  # the best scores are just where it looks
        sampled = np.arange(20)
        scores[0, 2 * sampled, (sampled * 40_503 & 0xFFFF) * 11 >> 16] = 1 + sampled / 8
    scores = {"ties": scores.round(), "saturated": 5 * scores + 45}.get(kind, scores)
    scores[0, 1023, 10] = np.nan if kind == "one NaN" else -9
    threshold = (0.499 if sigmoid else -0.004) if kind == "few pass" else None
    options = {**EVERY_CLASS, "score_threshold": threshold, "iou_threshold": None, "sigmoid": sigmoid}
    assert_same_bytes(
        samebits.detect(boxes, scores.copy(order), max_detections=60, **options),
        reference.detect(boxes, scores, max_detections=60, **options),
    )


def test_labels_of_more_bits_than_a_radix_digit(fast_device):
    arrays, options = (
        Generator(2).head(1, 4, 5000),
        {**EVERY_CLASS, "max_detections": 900, "pre_nms_top_k": 1500},
    )
    assert_same_bytes(fast_device.call("detect", *arrays, **options), reference.detect(*arrays, **options))


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize(("score_type", "top_k"), [("f4", 10), ("f4", 150), ("f8", 70)])
@pytest.mark.parametrize("first", [{"FIRST_RUN": 4}, {"FIRST_RUN": 64, "MAX_ENTRIES_COUNTED": 100}])
@pytest.mark.parametrize("iou_threshold", [0.5, None])
def test_every_level_of_the_gpus_merge(tune, score_type, top_k, first, iou_threshold):
    tune("heads.cuda.selection", FAN_IN=4, MERGING_BLOCK=16, MAX_ENTRIES_AT_ONCE=64, **first)
    boxes, scores = Generator(3).head(2, 90, 3)
    scores[1, 7:] = -1
    options = {**EVERY_CLASS, "max_detections": 150, "pre_nms_top_k": top_k, "iou_threshold": iou_threshold}
    arrays = boxes, scores.astype(score_type)
    assert_same_bytes(GPU.call("detect", *arrays, **options), CPU.call("detect", *arrays, **options))


@needs_gpu
@pytest.mark.parametrize(
    "shape",
    [(2, 1024, 1), (2, 1025, 1), (3, 4096, 8), (3, 32_769, 1), (8, 8400, 80), (1, 20_000, 60), (3000, 9, 2)],
)
@pytest.mark.parametrize("score_type", ["f4", "f8"])
def test_large_heads(shape, score_type):
    boxes, scores = Generator(4).head(*shape)
    arrays = boxes, scores.astype(score_type)
    for threshold, top_k in ((None, 1), (None, 1000), (None, 40_000), (0.999, None), (0.9, 5000)):
        options = {
            **EVERY_CLASS,
            "score_threshold": threshold,
            "pre_nms_top_k": top_k,
            "max_detections": 2000,
        }
        for own in options, options | {"iou_threshold": None}:
            assert_same_bytes(GPU.call("detect", *arrays, **own), CPU.call("detect", *arrays, **own))


@needs_gpu
@pytest.mark.parametrize("name", [name for name in CALLS if name.startswith(("detect", "proposal"))])
def test_a_head_is_repeated_on_other_values(name):
    function, make_arrays = CALLS[name]
    REPLAYS.clear()
    for seed in range(3):
        arrays = make_arrays(Generator(seed))
        assert_same_bytes(GPU.call(function, *arrays), function(*arrays))
    assert [again is not None for again in REPLAYS.values()] == [True]


@needs_gpu
def test_but_not_with_options_that_the_host_reads_from_tensors():
    boxes, scores = Generator(1).head(2, 300, 3)
    for number in 0.2, 0.3, 0.7:
        for name, value in (
            ("iou_threshold", torch.tensor(number, dtype=torch.float64, device="cuda")),
            ("image_size", torch.tensor([100, 200 * number])),
            ("max_detections", 0),
        ):
            options = {**EVERY_CLASS, "max_detections": 50, name: value}
            found = samebits.detect(GPU.put(boxes), GPU.put(scores), **options)
            assert_same_bytes(
                as_numpy(found),
                samebits.detect(boxes, scores, **options | {name: torch.as_tensor(value).tolist()}),
            )


@pytest.mark.parametrize("limit", [5, 300])
def test_far_more_candidates_than_a_stretch_around_a_few_objects(fast_device, limit):
    boxes, scores = ranked_by_object(Generator(1), 30_000)
    found = fast_device.call(
        "detect",
        boxes[None],
        scores[None, :, None],
        score_threshold=None,
        iou_threshold=0.5,
        max_detections=limit,
    )
    assert_same_bytes(found.indices[0, : found.counts[0]], CPU.nms(boxes, scores, 0.5)[:limit])


@needs_gpu
@each_call
def test_no_call_waits_for_the_gpu(function, make_arrays):
    arrays = make_arrays(Generator(5))
    tensors = [GPU.put(array) for array in arrays]
    function(*tensors)  # compiling would outlast the delay
    delay = torch.cuda.Event()
    torch.cuda._sleep(1_000_000_000)
    delay.record()
    found = function(*tensors)
    assert not delay.query()
    assert_same_bytes(as_numpy(found), function(*arrays))


@needs_gpu
@each_call
def test_a_captured_graph_replays_with_new_data(function, make_arrays):
    tensors, graph = [GPU.put(array) for array in make_arrays(Generator(6))], torch.cuda.CUDAGraph()
    function(*tensors)
    with torch.cuda.graph(graph):
        found = function(*tensors)
    for seed, scale in enumerate((1, 0, 0.8, 5, 1)):  # which changes how many candidates there are
        arrays = [array * scale for array in make_arrays(Generator(seed))]
        for tensor, array in zip(tensors, arrays, strict=True):
            tensor.copy_(torch.from_numpy(array))
        graph.replay()
        assert_same_bytes(as_numpy(found), function(*arrays))
