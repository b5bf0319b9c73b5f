"""The GPU's code paths against the CPU's bytes, on both sides of each switch."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch

import samebits
from samebits.core.generator import Generator
from samebits.ops.nms.params import EVERY_KEY
from samebits.runtime.entry import EAGER
from tests.devices import CPU, GPU, assert_same_bytes, family_module, forget_plans, needs_gpu, run_python
from tests.nms.gpu_paths import PATHS, THROUGH_THE_TREE
from tests.nms.placements import PLACEMENTS


def detections(size, seed=1, labels=3, score_type="f4"):
    draw = Generator(seed)
    return draw.detections(size), draw.spoiled(draw.scores(size, score_type), 40), draw.integers(labels, size)


@pytest.fixture
def only_the_tree(tune):
    for module, constants in THROUGH_THE_TREE.items():
        tune(module, **constants)
    tune("nms.cuda.pruning", MAX_BOXES_LEFT=0, MIN_PROGRESS=0)


@pytest.mark.full_if_interpreted
@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    ("score_type", "options"), [("f4", {}), ("f8", {"score_threshold": -0.6, "max_output": 50})]
)
def test_each_path(tune, path, score_type, options):
    for module, constants in PATHS[path].items():
        tune(module, **constants)
    arrays = detections(170, score_type=score_type)
    assert_same_bytes(GPU.batched_nms(*arrays, 0.4, **options), CPU.batched_nms(*arrays, 0.4, **options))


@pytest.mark.full_if_interpreted
@pytest.mark.usefixtures("only_the_tree")
@pytest.mark.parametrize(
    ("dtype", "scale", "threshold", "metric"),
    [
        ("f4", 1, 0.3, "iou"),
        ("f4", 1, 0, "ios"),
        ("f4", 1e-22, 0.5, "iou"),
        ("f4", 3e17, 0.5, "ios"),
        ("f8", 1e150, 0.5, "iou"),
    ],
)
def test_the_tree_misses_nothing_at_any_scale(dtype, scale, threshold, metric):
    draw = Generator(5)
    boxes = draw.spoiled(((draw.detections(90, "f8") - 70) * scale).astype(dtype), 80)
    arguments = boxes, draw.scores(90), threshold
    assert_same_bytes(GPU.nms(*arguments, metric=metric), CPU.nms(*arguments, metric=metric))


@needs_gpu
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_nor_however_boxes_are_placed(placement):
    draw = Generator(5)
    arguments = PLACEMENTS[placement](draw.detections(60_000, "f8")), draw.scores(60_000), 0.3
    assert_same_bytes(GPU.nms(*arguments, metric="ios"), CPU.nms(*arguments, metric="ios"))


@pytest.mark.parametrize("offset", [-900, 2**18, 2**22, -(2**40)])
def test_the_trees_leaves_keep_groups_apart(offset):
    corners = Generator(7).uniform(0, 300, 200, 2) + np.resize([0, offset], 200)[:, None]
    boxes, scores = GPU.put(np.hstack([corners, corners + 10])), GPU.put(-np.arange(200.0))
    with GPU.quiet():
        table = family_module("nms.cuda.ranking").rank_all(boxes, scores, None, True, EVERY_KEY)
        groups = family_module("nms.cuda.tree").build(table).ranks.cpu().numpy() % 2
    assert np.count_nonzero(np.diff(groups)) == 1


@pytest.mark.usefixtures("only_the_tree")
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_tree_decides_pairs_on_the_threshold(dtype):
    draw = Generator(6)
    arguments = draw.threshold_pairs(60, 0.7, dtype), draw.scores(120), 0.7
    assert_same_bytes(GPU.nms(*arguments), CPU.nms(*arguments))


@pytest.mark.usefixtures("only_the_tree")
def test_the_tree_tells_labels_apart_whose_hashes_collide():
    factor = 0x61C8_8646_80B5_83EB  # of `hashed`, whose product's top bits are then all 0
    labels = ~np.array([pow(factor, -1, 2**64) * n % 2**64 for n in (1, 2, 1)], "u8").view("i8")
    boxes = np.tile(np.float32([0, 0, 5, 5]), (3, 1))
    assert GPU.batched_nms(boxes, np.float32([3, 2, 1]), labels, 0.5).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("options", "needs_tree"),
    [({"max_output": 5}, False), ({"score_threshold": 0.9}, False), ({"max_output": 45}, True)],
)
def test_the_best_boxes_are_tried_before_the_tree(tune, options, needs_tree):
    tune("nms.cuda.pruning", **THROUGH_THE_TREE["nms.cuda.pruning"])
    tune(
        "nms.cuda.backend",
        MAX_BOXES_WITHOUT_TREE=40,
        through_tree=(spy := mock.Mock(wraps=family_module("nms.cuda.pruning").through_tree)),
    )
    arguments = *detections(100)[:2], 0.5
    assert_same_bytes(GPU.nms(*arguments, **options), CPU.nms(*arguments, **options))
    assert spy.called == needs_tree


@pytest.mark.parametrize("size", [70, pytest.param(60_000, marks=needs_gpu)])
def test_a_chain_is_left_to_the_engine(tune, size):
    for module, constants in THROUGH_THE_TREE.items():
        tune(module, **constants)
    tune("nms.cuda.pruning", MAX_BOXES_LEFT=0)
    left = np.arange(size, dtype="f4")
    boxes = np.stack([left, 0 * left, left + 4, 0 * left + 4], 1)
    assert GPU.nms(boxes, -left, 0.5).tolist() == list(range(0, size, 2))


@needs_gpu
def test_a_chain_longer_than_the_device_has_programs_for():
    """There a part's frontier is old by the time that it is decided."""
    left = torch.arange(100_000.0, device="cuda")
    boxes = torch.stack([left, 0 * left, left + 4, 0 * left + 4], 1)
    for _ in range(10):
        assert torch.equal(samebits.nms(boxes, -left, 0.5), left[::2].long())


@needs_gpu
@pytest.mark.parametrize("size", [1025, 8192, 8193, 11_000, 11_001, 32_769, 50_000, 50_001, 1_000_000])
@pytest.mark.parametrize("labels", [1, 80, 10**9])
def test_large_inputs(size, labels):
    arrays = detections(size, size, labels)
    for options in ({}, {"max_output": 300}, {"score_threshold": 0.5}, {"score_threshold": np.inf}):
        assert_same_bytes(GPU.batched_nms(*arrays, 0.5, **options), CPU.batched_nms(*arrays, 0.5, **options))
        assert_same_bytes(GPU.nms(*arrays[:2], 0.3, **options), CPU.nms(*arrays[:2], 0.3, **options))


@needs_gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_shortcut_takes_any_size_and_strides(tune, dtype):
    tune("nms.cuda.backend", nms=mock.Mock(side_effect=AssertionError))
    for size, options in (1, {}), (700, {}), (33, {"max_output": 4, "score_threshold": 0, "metric": "ios"}):
        boxes, scores, labels = map(torch.from_numpy, detections(size))
        rows = torch.cat([boxes, scores[:, None]], 1).to(dtype)
        for put in torch.clone, lambda each: each.T.contiguous().T:
            found, due = (
                samebits.batched_nms(
                    put(each)[:, :4], put(each)[:, 4], labels.to(each.device), 0.5, **options
                )
                for each in (rows.cuda(), rows)
            )
            assert found.tolist() == due.tolist()
            assert found._base is None


@needs_gpu
@pytest.mark.parametrize(
    "spoil",
    [
        lambda boxes, scores, labels: (boxes[:, :3], scores, labels, 0.5),
        lambda boxes, scores, labels: (boxes[None], scores, labels, 0.5),
        lambda boxes, scores, labels: (boxes, scores[1:], labels, 0.5),
        lambda boxes, scores, labels: (boxes, scores[:, None], labels, 0.5),
        lambda boxes, scores, labels: (boxes, scores, labels[1:], 0.5),
        lambda boxes, scores, labels: (boxes, scores.cpu(), labels, 0.5),
        lambda boxes, scores, labels: (boxes, scores, labels.cpu(), 0.5),
        lambda boxes, scores, labels: (boxes.to_sparse(), scores, labels, 0.5),
        lambda boxes, scores, labels: (boxes, scores.cfloat(), labels, 0.5),
        lambda boxes, scores, labels: (boxes, scores, labels, -0.5),
        lambda boxes, scores, labels: (boxes, scores, labels, float("nan")),
        lambda boxes, scores, labels: (boxes, scores, labels, True),
        lambda boxes, scores, labels: (boxes, scores._neg_view(), labels, 0.5),
        lambda boxes, scores, labels: (boxes, torch._efficientzerotensor(40, device="cuda"), labels, 0.5),
        lambda boxes, scores, labels: (boxes[:0], scores[:0], labels[:0], 0.5),
    ],
)
def test_and_leaves_unusual_or_wrong_calls_to_the_checks(spoil):
    def outcome(function):
        try:
            return function(*arguments).tolist()
        except (TypeError, ValueError) as error:
            return repr(error)

    arguments = spoil(*map(GPU.put, detections(40)))
    assert outcome(samebits.batched_nms) == outcome(EAGER["batched_nms"])


@needs_gpu
def test_tiles_wait_for_each_other_safely_while_other_streams_crowd_the_device():
    inputs = [detections(size, size) for size in (700, 5000, 40_000)]
    expected = [GPU.put(CPU.nms(boxes, scores, 0.5)) for boxes, scores, _ in inputs]
    tensors = [(GPU.put(boxes), GPU.put(scores)) for boxes, scores, _ in inputs]
    noise, other = torch.ones(2048, 2048, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    for repeat in range(900):
        with torch.cuda.stream(other):
            noise @ noise
        assert torch.equal(samebits.nms(*tensors[repeat % 3], 0.5), expected[repeat % 3])


@needs_gpu
@pytest.mark.parametrize("size", [500, 20_000, 60_000])
def test_work_is_ordered_on_the_current_stream(size):
    arrays = detections(size)
    ready = [GPU.put(array) for array in arrays]
    boxes = torch.zeros_like(ready[0])
    samebits.batched_nms(*ready, 0.5), samebits.box_iou(boxes[:9], boxes)  # compiling would outlast the delay
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        boxes.copy_(ready[0])  # work on any other stream would read zeros
        iou, kept = samebits.box_iou(boxes[:9], boxes), samebits.batched_nms(boxes, *ready[1:], 0.5)
    torch.cuda.synchronize()
    assert_same_bytes(kept.cpu().numpy(), CPU.batched_nms(*arrays, 0.5))
    assert_same_bytes(iou.cpu().numpy(), CPU.box_iou(arrays[0][:9], arrays[0]))


@needs_gpu
def test_threads_that_make_the_first_call_together():
    boxes, scores, _ = detections(300)
    tensors, start = (GPU.put(boxes), GPU.put(scores)), threading.Barrier(8)

    def call(_):
        start.wait()
        return samebits.nms(*tensors, 0.5).tolist()

    with ThreadPoolExecutor(8) as pool:
        for _ in range(10):
            family_module("nms.cuda.suppression").suppress_parts._variants.clear()
            forget_plans()
            assert list(pool.map(call, range(8))) == [CPU.nms(boxes, scores, 0.5).tolist()] * 8


@needs_gpu
def test_a_result_with_more_than_two_to_the_31_values():
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of GPU memory")
    boxes = Generator(1).detections(47_000)
    last_rows = samebits.box_iou(GPU.put(boxes), GPU.put(boxes))[-3:]
    assert_same_bytes(last_rows.cpu().numpy(), CPU.box_iou(boxes[-3:], boxes))


@needs_gpu
def test_kernels_need_no_c_compiler(tmp_path):
    call = "import samebits, torch; x = torch.ones(2, 4).cuda(); print(samebits.nms(x, x[:, 0], 0).tolist())"
    assert run_python("-c", call, CC="false", TRITON_CACHE_DIR=tmp_path) == "[0, 1]"


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_work_runs_on_the_tensors_device():
    arrays = detections(500)
    kept = samebits.batched_nms(*(torch.from_numpy(array).cuda(1) for array in arrays), 0.5)
    assert (kept.device.index, torch.cuda.current_device()) == (1, 0)
    assert_same_bytes(kept.cpu().numpy(), CPU.batched_nms(*arrays, 0.5))
