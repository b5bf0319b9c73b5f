"""What the public functions take, return and refuse."""

import math
import sys

import numpy as np
import pytest
import torch

import samebits
import samebits.torch
from samebits.runtime.backends import backends_of
from tests.devices import GPU, assert_same_bytes, needs_gpu, run_python

BOXES = np.float32([[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 30, 30]])
SCORES = np.float32([0.8, 0.9, 0.7])


def test_public_names():
    assert samebits.__all__ == [
        "Report",
        "batched_nms",
        "box_iou",
        "check_consistency",
        "decode_boxes",
        "detect",
        "get_num_threads",
        "merge_boxes",
        "multibox_detection",
        "multibox_prior",
        "multiscale_roi_align",
        "nms",
        "patch_pycocotools",
        "patch_sahi",
        "proposal",
        "reduce",
        "roi_align",
        "roi_align_backward",
        "roi_align_rotated",
        "set_num_threads",
        "soft_nms",
    ]
    assert samebits.torch.__all__ == [
        "MultiScaleRoIAlign",
        "RoIAlign",
        "check_model",
        "compile",
        "patch_sampling",
        "patch_torchvision",
        "patch_ultralytics",
        "reproducible",
    ]
    assert samebits.testing.__all__ == [
        "assert_consistent",
        "border_regions",
        "overflowing_boxes",
        "strided_view",
        "threshold_pairs",
        "tied_scores",
    ]


def test_importing_loads_no_compiler_and_numpy_input_loads_no_torch():
    program = """
import sys, samebits
print([name for name in ("torch", "triton", "numba") if name in sys.modules])
samebits.nms([[0, 0, 1, 1]], [1], 0.5)
samebits.roi_align([[[[1.0]]]], [[[0, 0, 1, 1]]], 1)
samebits.testing.assert_consistent(samebits.nms, samebits.testing.tied_scores(), op="nms")
print([name for name in ("torch", "triton") if name in sys.modules])
print(samebits.torch.RoIAlign.__name__, hasattr(samebits, "jax"))
"""
    assert run_python("-c", program).split() == ["[]", "[]", "RoIAlign", "False"]


def test_results_come_back_in_the_library_they_came_from():
    assert_same_bytes(samebits.nms(BOXES.tolist(), tuple(SCORES.tolist()), 0.5), np.int64([1, 2]))
    assert torch.equal(samebits.nms(BOXES, torch.from_numpy(SCORES), 0.5), torch.tensor([1, 2]))
    assert samebits.box_iou(torch.from_numpy(BOXES), BOXES.tolist()).dtype == torch.float64


def test_empty_lists():
    assert_same_bytes(samebits.batched_nms([], [], [], 0.5), np.int64([]))
    assert samebits.box_iou([], BOXES).shape == (0, 3)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def unaligned(array):
    return np.frombuffer(bytearray(b"x" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "store",
    [
        read_only,
        unaligned,
        np.asfortranarray,
        lambda array: array[::-1].copy()[::-1],
        lambda array: array.astype(">f4"),
        lambda array: array.astype(">f8"),
        lambda array: torch.tensor(array, requires_grad=True),
        lambda array: torch.nn.Parameter(torch.tensor(array)),
        lambda array: torch.tensor(-1j * array).conj().imag,
    ],
)
def test_any_storage_gives_the_same_result(store):
    assert samebits.batched_nms(store(BOXES), store(SCORES), store(0 * SCORES), 0.5).tolist() == [1, 2]


def test_options_may_be_array_scalars():
    options = {"score_threshold": np.float32(0.75), "max_output": torch.tensor(5)}
    assert samebits.nms(BOXES, SCORES, torch.tensor(0.9), **options).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"boxes": np.zeros((3, 5))}, ValueError, r"boxes must have shape \(N, 4\), got \(3, 5\)"),
        ({"boxes": np.zeros((1, 3, 4))}, ValueError, r"boxes must have shape \(N, 4\), got \(1, 3, 4\)"),
        ({"boxes": np.zeros((3, 4), bool)}, TypeError, "boxes must hold .* got bool"),
        ({"boxes": None}, TypeError, "boxes must be a NumPy array.* got NoneType"),
        ({"boxes": [[0, 0, 1, 1], [0]]}, ValueError, "boxes must be a rectangular list"),
        ({"boxes": [["0", "0", "1", "1"]]}, TypeError, "boxes must hold .* got str"),
        ({"scores": np.zeros(4)}, ValueError, r"scores must have shape \(3,\).* got \(4,\)"),
        ({"scores": np.zeros((3, 1))}, ValueError, r"scores must have shape \(3,\).* got \(3, 1\)"),
        ({"scores": np.zeros(3, "c8")}, TypeError, "scores must hold .* got complex64"),
        ({"idxs": np.zeros(2)}, ValueError, r"idxs must have shape \(3,\).* got \(2,\)"),
        ({"iou_threshold": -0.1}, ValueError, "iou_threshold must be 0 or more, got -0.1"),
        ({"iou_threshold": math.nan}, ValueError, "iou_threshold must be a number, got nan"),
        ({"iou_threshold": "0.5"}, TypeError, "iou_threshold must be a real number, got str"),
        ({"iou_threshold": True}, TypeError, "iou_threshold must be a real number, got bool"),
        ({"score_threshold": math.nan}, ValueError, "score_threshold must be a number, got nan"),
        ({"metric": "giou"}, ValueError, "metric must be 'iou' or 'ios', got 'giou'"),
        ({"max_output": -1}, ValueError, "max_output must be 0 or more, got -1"),
        ({"max_output": 2.0}, TypeError, "max_output must be an integer, got float"),
    ],
)
def test_nms_refuses_alike_on_each_device(device, change, error, message):
    arguments = {"boxes": BOXES, "scores": SCORES, "idxs": np.zeros(3), "iou_threshold": 0.5, **change}
    moved = {name: device.put(a) if isinstance(a, np.ndarray) else a for name, a in arguments.items()}
    with pytest.raises(error, match=message):
        samebits.batched_nms(**moved)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((BOXES[0], BOXES), r"boxes1 must have shape \(\.\.\., N, 4\), got \(4,\)"),
        ((BOXES, BOXES, "yxyx"), "fmt must be .* got 'yxyx'"),
        ((np.zeros((2, 1, 4)), np.zeros((3, 1, 4))), r"must broadcast, got \(2, 1, 4\) and \(3, 1, 4\)"),
    ],
)
def test_box_iou_refuses_alike_on_each_device(device, arguments, message):
    with pytest.raises(ValueError, match=message):
        device.box_iou(*arguments)


@pytest.mark.parametrize(
    ("boxes", "error", "message"),
    [
        (np.ma.masked_array(BOXES), TypeError, "masked"),
        (torch.from_numpy(BOXES).to_sparse(), TypeError, "dense"),
        (torch.zeros(3, 4, device="meta"), ValueError, "CPU or a CUDA device, got meta"),
    ],
)
def test_arrays_without_plain_data_are_refused(boxes, error, message):
    with pytest.raises(error, match=message):
        samebits.nms(boxes, SCORES, 0.5)


def test_sizes_past_the_limits_are_refused_before_any_work():
    boxes = np.broadcast_to(BOXES[0], (2**24 + 1, 4))
    with pytest.raises(ValueError, match="at most 16,777,216 rows"):
        samebits.nms(boxes, boxes[:, 0], 0.5)
    with pytest.raises(ValueError, match="at most 34,359,738,368 pairs"):
        samebits.box_iou(boxes, boxes)


def test_mixed_devices_are_refused():
    with pytest.raises(ValueError, match="boxes and scores must be on the same device"):
        samebits.nms(GPU.put(BOXES), SCORES, 0.5)
    with pytest.raises(ValueError, match="boxes1 and boxes2 must be on the same device"):
        samebits.box_iou(torch.from_numpy(BOXES), GPU.put(BOXES))


def test_a_cuda_tensor_without_triton_names_the_extra(monkeypatch):
    arrays = GPU.put(BOXES), GPU.put(SCORES)
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.setattr("samebits.ops.nms.api.backend_for", backends_of("samebits.ops.nms"))
    with pytest.raises(ImportError, match=r"samebits\[cuda\]"):
        samebits.nms(*arrays, 0.5)


@needs_gpu
@pytest.mark.parametrize("mode", [torch.inference_mode, lambda: torch.autocast("cuda")])
def test_results_stay_on_the_gpu_in_any_torch_mode(mode):
    boxes, scores = GPU.put(BOXES), GPU.put(SCORES)
    with mode():
        kept, iou = samebits.nms(boxes, scores, 0.5), samebits.box_iou(boxes, boxes)
    assert (kept.device, kept.tolist()) == (boxes.device, [1, 2])
    assert (iou.device, iou.dtype) == (boxes.device, torch.float32)
