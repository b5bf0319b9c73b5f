"""The GPU's code paths against the CPU's bytes, on both sides of each switch."""

import importlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import samebits
from samebits.check.inputs import Generator
from samebits.cuda import box_table, ranking, suppression
from samebits.formulas.iou import IOU
from samebits.ops.options import KillTest, passing_keys
from tests.devices import CPU, GPU, assert_same_bytes, needs_gpu

gpu_nms = importlib.import_module("samebits.cuda.nms")


def detections(size, seed=1, labels=3, score_type="f4"):
    draw = Generator(seed)
    return draw.detections(size), draw.spoiled(draw.scores(size, score_type), 40), draw.integers(labels, size)


@pytest.mark.parametrize(
    "switches",
    [
        pytest.param([(ranking, "COUNTING_CHUNK", 64)], id="counting in chunks"),
        pytest.param([(ranking, "MOST_PAIRS_COUNTED", 0)], id="sorting"),
        pytest.param([(suppression, "MOST_BOXES_IN_SMALL_TILES", 0)], id="large tiles"),
        pytest.param(
            [
                (gpu_nms, "MOST_LABELLED_BOXES_IN_ONE_SEGMENT", 0),
                (ranking, "SPLITTING_BLOCK", 128),
                (ranking, "LABEL_BUCKET_BITS", 1),
            ],
            id="labels in segments",
        ),
    ],
)
@pytest.mark.parametrize(
    ("score_type", "options"), [("f4", {}), ("f8", {"score_threshold": -0.6, "max_output": 110})]
)
def test_each_path(monkeypatch, switches, score_type, options):
    for switch in switches:
        monkeypatch.setattr(*switch)
    arrays = detections(330, score_type=score_type)
    assert_same_bytes(GPU.batched_nms(*arrays, 0.5, **options), CPU.batched_nms(*arrays, 0.5, **options))


@pytest.mark.parametrize("most_pairs_counted", [0, 10**9])
def test_images_are_segments_with_padded_results(monkeypatch, most_pairs_counted):
    monkeypatch.setattr(ranking, "MOST_PAIRS_COUNTED", most_pairs_counted)
    size, limit = 150, 60
    boxes, scores, labels = map(np.stack, zip(*(detections(size, seed) for seed in range(3)), strict=True))
    scores[1], scores[2, 20:] = -1, -1  # the first image meets the limit, the second is empty
    with np.errstate(all="ignore"):
        table = ranking.rank_images(
            *map(GPU.put, (boxes, scores, labels)), False, passing_keys("", -1, "float32")
        )
        kept, counts = suppression.suppress(table, KillTest(IOU, 0.5), limit), box_table.kept_counts(table)
    for image, row in enumerate(kept.reshape(3, size).tolist()):
        expected = CPU.batched_nms(boxes[image], scores[image], labels[image], 0.5, score_threshold=-1)[
            :limit
        ].tolist()
        assert row == expected + [-1] * (size - len(expected))
        assert counts[image] == len(expected)
    assert counts[:2].tolist() == [limit, 0]


@needs_gpu
@pytest.mark.parametrize("size", [5000, 5001, 6000, 6001, 16_000, 16_001, 400_000])
@pytest.mark.parametrize("labels", [1, 80, 10**9])
def test_large_inputs(size, labels):
    arrays = detections(size, size, labels)
    for options in ({}, {"max_output": 300}, {"score_threshold": 0.5}, {"score_threshold": np.inf}):
        assert_same_bytes(GPU.batched_nms(*arrays, 0.5, **options), CPU.batched_nms(*arrays, 0.5, **options))
        assert_same_bytes(GPU.nms(*arrays[:2], 0.3, **options), CPU.nms(*arrays[:2], 0.3, **options))


@needs_gpu
def test_tiles_take_turns_safely_while_other_streams_crowd_the_device():
    inputs = [detections(size, size) for size in (700, 5000, 60_000)]
    expected = [GPU.put(CPU.nms(boxes, scores, 0.5)) for boxes, scores, _ in inputs]
    tensors = [(GPU.put(boxes), GPU.put(scores)) for boxes, scores, _ in inputs]
    noise, other = torch.ones(2048, 2048, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    for repeat in range(900):
        with torch.cuda.stream(other):
            noise @ noise
        assert torch.equal(samebits.nms(*tensors[repeat % 3], 0.5), expected[repeat % 3])


@needs_gpu
@pytest.mark.parametrize("size", [500, 20_000])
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
            suppression._suppress_tiles._variants.clear()
            assert list(pool.map(call, range(8))) == [CPU.nms(boxes, scores, 0.5).tolist()] * 8


@needs_gpu
def test_a_result_with_more_than_two_to_the_31_values():
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of GPU memory")
    boxes = Generator(1).detections(47_000)
    last_rows = samebits.box_iou(GPU.put(boxes), GPU.put(boxes))[-3:]
    assert_same_bytes(last_rows.cpu().numpy(), CPU.box_iou(boxes[-3:], boxes))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_work_runs_on_the_tensors_device():
    arrays = detections(500)
    kept = samebits.batched_nms(*(torch.from_numpy(array).cuda(1) for array in arrays), 0.5)
    assert (kept.device.index, torch.cuda.current_device()) == (1, 0)
    assert_same_bytes(kept.cpu().numpy(), CPU.batched_nms(*arrays, 0.5))
