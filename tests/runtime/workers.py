"""Programs of `test_workers`, each of which prints whether many workers gave the bytes of one."""

import datetime
import hashlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import torch.distributed

import samebits
from samebits.core.generator import Generator

DETECT = {"score_threshold": 0.1, "iou_threshold": 0.5, "max_detections": 50}


def work(seed, device="cpu"):
    """Large enough for each operator to share its work among threads."""
    draw = Generator(seed % 4)

    def put(*arrays):
        return [torch.from_numpy(each).to(device) for each in arrays]

    boxes, scores, labels = put(draw.detections(12_000), draw.scores(12_000), draw.integers(50, 12_000))
    maps, regions = put(draw.uniform(-1, 1, 2, 32, 40, 50).astype("f4"), draw.regions(300, 2, 40, 50))
    pooled = samebits.roi_align(maps, regions, 7, 1.0, 2)
    results = (
        samebits.batched_nms(boxes, scores, labels, 0.5),
        matrix := samebits.box_iou(boxes[:200], boxes),
        samebits.reduce(matrix, 0),
        pooled,
        samebits.roi_align_backward(pooled, regions, maps.shape, 1.0, 2),  # autograd itself refuses a fork
        *samebits.detect(*put(*draw.head(4, 3000, 20)), **DETECT),
    )
    return hashlib.sha256(b"".join(each.cpu().numpy().tobytes() for each in results)).hexdigest()


def threads(device):
    """They begin together in a fresh process, so they also import and load the kernels together."""
    together = threading.Barrier(8)

    def run(seed):
        together.wait()
        with torch.cuda.stream(torch.cuda.Stream() if device == "cuda" else None):
            return work(seed, device)

    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(run, range(16)))
    samebits.set_num_threads(1)
    print(found == [work(seed) for seed in range(4)] * 4)


class Digests(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, seed):
        samebits.set_num_threads(3)
        return work(seed), os.getpid()


def loader(method):
    expected = [Digests()[seed][0] for seed in range(4)]
    found = list(
        torch.utils.data.DataLoader(
            Digests(), None, num_workers=2, multiprocessing_context=method, timeout=300
        )
    )
    print([digest for digest, _ in found] == expected, len({process for _, process in found} - {os.getpid()}))


def rank(device, number, store):
    """Each takes half of the batch. The halves, put together, must be the whole."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group(
        "gloo", f"file://{store}", datetime.timedelta(minutes=5), 2, int(number)
    )
    draw = Generator(1)
    arrays = *draw.head(4, 500, 5), draw.uniform(-1, 1, 4, 8, 40, 50).astype("f4")

    def results(part):
        boxes, scores, maps = (torch.from_numpy(each[part]).to(device) for each in arrays)
        found = samebits.detect(boxes, scores, **DETECT)
        pooled = samebits.roi_align(maps.requires_grad_(), list(found.boxes), 3, 0.1)
        return [each.detach().cpu() for each in (*found, pooled, *torch.autograd.grad(pooled, maps, pooled))]

    equal = []
    for half, whole in zip(
        results(np.s_[2 * int(number) : 2 * int(number) + 2]), results(np.s_[:]), strict=True
    ):
        halves = [torch.empty_like(half), torch.empty_like(half)]
        torch.distributed.all_gather(halves, half)
        equal.append(whole.any().item() and torch.cat(halves).numpy().tobytes() == whole.numpy().tobytes())
    torch.distributed.destroy_process_group()
    print(all(equal))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
