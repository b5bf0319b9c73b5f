"""Trains Mask R-CNN twice from one seed, and compares the weights bit for bit.

    python examples/repeatable_training.py            # with samebits. Exits with 1 if the two runs differ
    python examples/repeatable_training.py --compare  # beside torchvision's own operators, with timings

The weights start random and the images are synthetic, so nothing is downloaded.
"""

import contextlib
import hashlib
import os
import statistics
import time
from collections.abc import Callable
from typing import Annotated, NamedTuple

import torch
import typer
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import samebits.torch

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # deterministic mode asks for it


class Setup(NamedTuple):
    device: str
    steps: int
    backbone: str
    size: tuple[int, int]
    regions: int  # for each image


def new_model(setup: Setup) -> MaskRCNN:
    torch.manual_seed(0)
    backbone = resnet_fpn_backbone(
        backbone_name=setup.backbone, weights=None, norm_layer=torch.nn.BatchNorm2d, trainable_layers=5
    )
    limits = {"box_batch_size_per_image": setup.regions, "rpn_post_nms_top_n_test": 2 * setup.regions}
    sizes = {"min_size": setup.size[0], "max_size": setup.size[1]}
    return MaskRCNN(backbone, 91, box_score_thresh=0.001, **sizes, **limits).to(setup.device)


def new_batch(setup: Setup, seed: int) -> tuple[list[torch.Tensor], list[dict[str, torch.Tensor]]]:
    """Two images of noise, with eight bright rectangles each."""
    random, (height, width) = torch.Generator().manual_seed(seed), setup.size
    images, targets = [], []
    for _ in range(2):
        corners = torch.rand(8, 2, generator=random) * 0.6
        boxes = torch.cat([corners, corners + 0.05 + 0.3 * torch.rand(8, 2, generator=random)], 1)
        boxes = (boxes * torch.tensor([width, height, width, height])).round()
        masks = torch.zeros(8, height, width, dtype=torch.uint8)
        for mask, (left, top, right, bottom) in zip(masks, boxes.int().tolist(), strict=True):
            mask[top:bottom, left:right] = 1
        images.append(
            (torch.rand(3, height, width, generator=random) + masks.amax(0)).div(2).to(setup.device)
        )
        target = {"boxes": boxes, "masks": masks, "labels": torch.randint(1, 4, (8,), generator=random)}
        targets.append({name: value.to(setup.device) for name, value in target.items()})
    return images, targets


def seconds_of(work: Callable[[], object], device: str) -> float:
    torch.get_device_module(device).synchronize()
    start = time.perf_counter()
    work()
    torch.get_device_module(device).synchronize()
    return time.perf_counter() - start


def train(setup: Setup) -> tuple[str, list[float]]:
    """A hash of the final weights, and the time of each step."""
    model = new_model(setup)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9)

    def step() -> None:
        loss = sum(model(*batch).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    times = []
    for seed in range(setup.steps):
        batch = new_batch(setup, seed)
        times.append(seconds_of(step, setup.device))
    weights = torch.cat([each.flatten().float() for each in model.state_dict().values()]).cpu()
    if not weights.isfinite().all():
        raise RuntimeError("training diverged, so equal weights would prove nothing")
    return hashlib.sha256(weights.numpy()).hexdigest()[:16], times


def operators(patched: bool) -> contextlib.AbstractContextManager[object]:
    return samebits.torch.patch_torchvision() if patched else contextlib.nullcontext()


def train_twice(setup: Setup, patched: bool, deterministic: bool) -> bool:
    torch.use_deterministic_algorithms(deterministic)
    with operators(patched):
        first, _ = train(setup)  # which also compiles
        if setup.device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        second, times = train(setup)
    peak = (
        f", {torch.cuda.max_memory_allocated() / 2**20:,.0f} MiB at the peak"
        if setup.device == "cuda"
        else ""
    )
    print(
        f"{'samebits' if patched else 'torchvision'}{', deterministic mode' * deterministic}: "
        f"weights {first} and {second}, {'identical' if first == second else 'DIFFERENT'}; "
        f"{1000 * statistics.median(times):.1f} ms a step{peak}"
    )
    return first == second


@torch.inference_mode()
def time_inference(setup: Setup) -> None:
    """Turn by turn, so that both meet the same machine."""
    torch.use_deterministic_algorithms(False)
    model, (images, _) = new_model(setup).eval(), new_batch(setup, 0)
    times: dict[bool, list[float]] = {True: [], False: []}
    for patched in [True, False] * (1 + 2 * setup.steps):
        with operators(patched):
            times[patched].append(seconds_of(lambda: model(images), setup.device))
    ours, theirs = (1000 * statistics.median(each[1:]) for each in times.values())
    found = sum(len(each["boxes"]) for each in model(images))
    print(f"inference, {found} detections: {ours:.1f} ms with samebits, {theirs:.1f} ms with torchvision")


def main(
    compare: Annotated[
        bool, typer.Option("--compare", help="Also run the other modes, and inference.")
    ] = False,
    small: Annotated[bool, typer.Option("--small", help="A small model on small images, for a CPU.")] = False,
    steps: Annotated[int, typer.Option(min=1)] = 20,
) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    setup = Setup(device, steps, *(("resnet18", (64, 96), 16) if small else ("resnet50", (800, 1088), 512)))
    print(
        f"Mask R-CNN on {torch.cuda.get_device_name() if device == 'cuda' else device}, {steps} steps twice"
    )
    identical = train_twice(setup, patched=True, deterministic=True)
    if compare:
        train_twice(setup, patched=True, deterministic=False)
        train_twice(setup, patched=False, deterministic=False)
        time_inference(setup)
        train_twice(setup, patched=False, deterministic=True)
    raise typer.Exit(0 if identical else 1)


if __name__ == "__main__":
    typer.run(main)
