"""What the tests of several frameworks share."""

import contextlib
from unittest import mock

import pytest

import samebits


def watching(module, name):
    """Counts the calls of one of our operators, as a patch's module knows it."""
    return mock.patch.object(module, name, wraps=getattr(module, name))


def patch_ultralytics():
    pytest.importorskip("ultralytics")
    return samebits.torch.patch_ultralytics(warmup=False)


def ultralytics_nms():
    return pytest.importorskip("ultralytics.utils.nms")


@contextlib.contextmanager
def greedy_on_true_overlaps():
    """Ultralytics' own loop with another rotated NMS. Its corners say which way its angles turn."""
    corners_of = pytest.importorskip("ultralytics.utils.ops").xywhr2xyxyxyxy

    def suppress(boxes, scores, threshold, **_):
        corners = corners_of(boxes.cpu().double()).flatten(1)
        return samebits.nms(corners, scores.cpu(), threshold, fmt="xyxyxyxy").to(boxes.device)

    with (
        mock.patch.object(ultralytics_nms().TorchNMS, "fast_nms", suppress),
        mock.patch.object(ultralytics_nms(), "time", mock.Mock(time=float)),  # or compiling drops images
    ):
        yield
